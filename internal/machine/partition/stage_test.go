package partition

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

// At this threshold, a reference keeps the sectors at a run's edges.
const (
	stageBytesMin = 16 << 10
	sectorBytes   = 512
)

// stagingRig is a rig that stages, and knows which records it should hold.
type stagingRig struct {
	*rig
	want []string // names, in order
}

func newStagingRig(t *testing.T, values settings.Values) *stagingRig {
	r := &stagingRig{rig: newRig(t, values)}
	r.Config.StageBytesMin = stageBytesMin
	r.Restart()
	return r
}

func (r *stagingRig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// large returns a batch that is staged, with a record for each name, which is also its ID.
func (r *stagingRig) large(from *batch.Producer, names ...string) batch.Batch {
	records := make([]record.Record, len(names))
	for i, name := range names {
		records[i] = record.Record{ID: name, Value: bytes.Repeat([]byte(name+";"), stageBytesMin/len(name))}
	}
	return r.kafkaBatch(records, from, 0)
}

func (r *stagingRig) store(names ...string) {
	r.t.Helper()
	for _, name := range names {
		_, err := r.produce(r.large(nil, name))
		r.ok(err)
		r.want = append(r.want, name)
	}
}

// together commits batches in one write of the journal.
func (r *stagingRig) together(batches ...batch.Batch) {
	var all []*pending
	for _, b := range batches {
		all = append(all, newPending())
		r.p().Produce(ctx, b, all[len(all)-1])
	}
	for _, w := range all {
		_, _ = r.wait(w) // The records that are stored tell more.
	}
}

func (r *stagingRig) stored() (names []string) {
	r.t.Helper()
	for from := r.p().Ends().Start; ; {
		reply, err := call(r.rig, Read, ReadRequest{From: from, To: -1})
		r.ok(err)
		if from = reply.Next; len(reply.Records) == 0 {
			return names
		}
		for _, got := range reply.Records {
			name, _, _ := strings.Cut(string(got.Value), ";")
			if strings.ReplaceAll(string(got.Value), name+";", "") != "" {
				r.t.Fatalf("the value of %s has changed", name)
			}
			names = append(names, name)
		}
	}
}

func (r *stagingRig) check() {
	r.t.Helper()
	if got := r.stored(); !slices.Equal(got, r.want) {
		r.t.Fatalf("the partition holds %q, want %q", got, r.want)
	}
}

// checkThroughCrashes also cuts the power twice, and then once more after a checkpoint.
func (r *stagingRig) checkThroughCrashes() {
	r.t.Helper()
	r.check()
	for seed, loss := range []memfs.Loss{memfs.TearUnsynced, memfs.DropUnsynced} {
		r.Crash(loss, uint64(seed))
		r.check()
	}
	r.ok(r.Checkpoint(ctx))
	r.Crash(memfs.DropUnsynced, 0)
	r.check()
}

// counting returns what the pool has counted since the call.
func (r *stagingRig) counting() func() segment.PoolStats {
	before := r.opts.Segments.Stats()
	return func() segment.PoolStats {
		s := r.opts.Segments.Stats()
		return segment.PoolStats{StagedBytes: s.StagedBytes - before.StagedBytes, AdoptedBytes: s.AdoptedBytes - before.AdoptedBytes,
			CopiedBytes: s.CopiedBytes - before.CopiedBytes, Writes: s.Writes - before.Writes}
	}
}

func (r *stagingRig) filesWith(text string) (paths []string) {
	r.ok(vfs.Walk(r.FS, shardtest.Dir, func(path string, _ int64) error {
		if data, _ := vfs.ReadFile(r.FS, path); bytes.Contains(data, []byte(text)) {
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

// beforeJournaling runs do once, between the staging of the next write and its journaling.
func (r *stagingRig) beforeJournaling(do func()) {
	var staged, done atomic.Bool
	r.FS.SetHook(func(s memfs.Step) error {
		if s.Op == memfs.OpSync && strings.HasSuffix(s.Path, segment.LogSuffix) {
			staged.Store(true)
		} else if s.Op == memfs.OpWrite && strings.HasSuffix(s.Path, ".wal") && staged.Load() && !done.Swap(true) {
			do()
		}
		return nil
	})
}

func TestLargeBatchesAreWrittenOnce(t *testing.T) {
	for name, values := range map[string]settings.Values{"one segment": nil, "rolling": {"segment.bytes": "50000"}} {
		t.Run(name, func(t *testing.T) {
			r := newStagingRig(t, values)
			r.store("a") // Neither its file nor its directory exists yet.
			r.Crash(memfs.DropUnsynced, 0)
			r.check()
			r.ok(r.Checkpoint(ctx)) // Restore would cut the file back to here.
			counted := r.counting()
			r.store("b", "c")
			r.together(r.large(nil, "d"), r.large(nil, "e"), r.large(nil, "f"))
			r.want = append(r.want, "d", "e", "f")

			got, journaled := counted(), int64(r.Stats().Journal.WrittenBytes)
			if got.StagedBytes < 10*stageBytesMin || got != (segment.PoolStats{StagedBytes: got.StagedBytes, AdoptedBytes: got.StagedBytes}) || journaled > got.StagedBytes/20 {
				t.Errorf("the segments count %+v, and the journal took %d bytes", got, journaled)
			}
			if live := r.Stats().Journal.LiveBytes; live < got.StagedBytes {
				t.Errorf("%d bytes count towards the journal's cap, and %d are staged", live, got.StagedBytes)
			}
			counted = r.counting()
			r.Crash(memfs.DropUnsynced, 0)
			if replayed := counted(); replayed.AdoptedBytes != got.StagedBytes || replayed.Writes > 0 {
				t.Errorf("a restart counts %+v", replayed)
			}
			r.checkThroughCrashes()
		})
	}
}

func TestStagingWaitsForTheFormatAndForSyncs(t *testing.T) {
	for name, change := range map[string]func(*engine.Config){
		"the first rules": func(c *engine.Config) { c.Rules = shard.Rules1 },
		"no syncs":        func(c *engine.Config) { c.SyncNever = true },
	} {
		t.Run(name, func(t *testing.T) {
			r := newStagingRig(t, nil)
			change(&r.Config)
			r.Restart()
			if r.store("a"); r.opts.Segments.Stats().StagedBytes > 0 {
				t.Error("a batch was staged")
			}
		})
	}
}

func TestReferencesOutliveAChangeToNoSyncs(t *testing.T) {
	r := newStagingRig(t, nil)
	r.store("a", "b")
	r.Config.SyncNever = true
	r.Crash(memfs.DropUnsynced, 0)
	r.check()
	_, err := r.produce(r.large(nil, "unsynced"))
	r.ok(err)
	r.Crash(memfs.DropUnsynced, 0)
	r.checkThroughCrashes()
}

func TestStagedBytesAreNotReadBeforeTheyAreApplied(t *testing.T) {
	r := newStagingRig(t, nil)
	r.store("a")
	var crashed *memfs.FS
	r.beforeJournaling(func() {
		crashed = r.FS.Image(memfs.KeepUnsynced, 0)
		if _, data, err := r.fetchAll(0, false); err != nil || bytes.Contains(data, []byte("b;b;")) || len(r.filesWith("b;b;")) != 1 {
			t.Errorf("a fetch gives %d bytes and %v", len(data), err)
		}
	})
	r.store("b")
	r.Reopen(crashed)
	r.want = r.want[:1]
	if r.check(); len(r.filesWith("b;b;")) > 0 {
		t.Error("a restart kept bytes that the journal does not refer to")
	}
}

// A disk that loses power while it writes a sector again may leave anything there.
func TestTheSectorsThatAreWrittenAgainAreAlsoInTheJournal(t *testing.T) {
	r := newStagingRig(t, nil)
	r.store("a")
	_, err := r.produce(r.kafkaBatch(values("small;"), nil, 0))
	r.ok(err)
	r.want = append(r.want, "small")
	r.store("b")
	size := r.p().Log().Size()
	first := int64(len(r.large(nil, "a")))
	path := r.filesWith(strings.Repeat("b;", 1000))[0]
	disk := r.FS.PowerCut(memfs.DropUnsynced, 0)
	f, err := disk.OpenFile(path, os.O_RDWR)
	r.ok(err)
	for _, pos := range []int64{first, size} {
		_, err = f.WriteAt(bytes.Repeat([]byte{0xff}, sectorBytes), pos/sectorBytes*sectorBytes)
		r.ok(err)
	}
	r.ok(f.Sync())
	r.Reopen(disk)
	r.checkThroughCrashes()
}

func TestAWrongForecastCostsOnlyACopy(t *testing.T) {
	producer := func(sequence int32) *batch.Producer { return &batch.Producer{ID: 5, Sequence: sequence} }
	for name, surprise := range map[string]func(r *stagingRig) (stored []string){
		"a refusal": func(r *stagingRig) []string {
			r.together(r.large(producer(0), "b"), r.large(producer(7), "refused"), r.large(producer(1), "c"))
			return []string{"b", "c"}
		},
		"a retry": func(r *stagingRig) []string {
			r.together(r.large(producer(0), "b"), r.large(producer(0), "b"), r.large(producer(1), "c"))
			return []string{"b", "c"}
		},
		"a duplicate": func(r *stagingRig) []string {
			r.together(r.large(nil, "b", "a", "c"), r.large(nil, "d"))
			return []string{"b", "c", "d"}
		},
		"a marker that is not written": func(r *stagingRig) []string {
			data, err := shard.Marshal(&Marker{Txn: Txn{ProducerID: 9, Number: 1}})
			r.ok(err)
			r.Replica(testSpec.ID).Propose(ctx, EndTxn.Code(), data, nil, shard.CompletionFunc(func(any, error) {}))
			r.together(r.large(nil, "b"))
			return []string{"b"}
		},
		"a roll": func(r *stagingRig) []string {
			r.beforeJournaling(func() { r.ok(r.p().Log().Roll()) })
			r.together(r.large(nil, "b"))
			return []string{"b"}
		},
	} {
		for _, crash := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", crash ", crash), func(t *testing.T) {
				r := newStagingRig(t, settings.Values{"dedup.window.ms": "1h"})
				r.store("a")
				counted := r.counting()
				r.want = append(r.want, surprise(r)...)
				if got := counted(); got.CopiedBytes == 0 || got.StagedBytes != got.AdoptedBytes+got.CopiedBytes {
					t.Fatalf("the segments count %+v", got)
				}
				if crash {
					r.checkThroughCrashes()
				}
				for i := range 16 { // The first pause.
					r.store(fmt.Sprint("later", i))
				}
				counted = r.counting()
				if r.store("last"); counted().AdoptedBytes == 0 {
					t.Error("staging has not resumed")
				}
				r.ok(r.Scrub(ctx))
				if files := r.filesWith("refused;"); len(files) > 0 {
					t.Errorf("%v still hold a refused batch", files)
				}
				r.checkThroughCrashes()
			})
		}
	}
}

func TestMarkersAndSmallBatchesAreForeseen(t *testing.T) {
	r := newStagingRig(t, nil)
	txn := Txn{ProducerID: 9, Number: 1}
	mustCall(r.rig, BeginTxn, txn)
	data, err := shard.Marshal(&Marker{Txn: txn})
	r.ok(err)
	r.p().Produce(ctx, r.large(&batch.Producer{ID: 9, Transactional: true}, "aborted"), newPending())
	r.Replica(testSpec.ID).Propose(ctx, EndTxn.Code(), data, nil, shard.CompletionFunc(func(any, error) {}))
	r.together(r.kafkaBatch(values("small;"), nil, 0), r.large(nil, "a"))
	r.want = []string{"small", "a"}
	if got := r.opts.Segments.Stats(); got.AdoptedBytes < 2*stageBytesMin || got.CopiedBytes > 0 {
		t.Errorf("the segments count %+v", got)
	}
	r.checkThroughCrashes()
}

func TestSteadyDuplicatesDoNotMakeManySegments(t *testing.T) {
	r := newStagingRig(t, settings.Values{"dedup.window.ms": "1h"})
	r.store("a")
	for i := range 40 {
		r.together(r.large(nil, fmt.Sprint("x", i), "a"))
		r.want = append(r.want, fmt.Sprint("x", i))
		r.store(fmt.Sprint("y", i))
	}
	if r.check(); len(r.p().Log().Segments()) > 2 {
		t.Errorf("the log has %d segments", len(r.p().Log().Segments()))
	}
}

func TestRefusedBytesAreErasedWithoutAnotherAppend(t *testing.T) {
	for _, first := range [][]string{nil, {"a"}} {
		r := newStagingRig(t, nil)
		r.store(first...)
		mustCall(r.rig, AcquireWriter, WriterRequest{Token: 1})
		if _, err := r.produce(r.large(nil, "refused")); fault.CodeOf(err) != fault.WriterFenced || r.opts.Segments.Stats().CopiedBytes == 0 {
			t.Fatalf("the append gave %v", err)
		}
		r.ok(r.Scrub(ctx))
		for range 2 {
			if files := r.filesWith("refused;"); len(files) > 0 {
				t.Errorf("%v still hold a refused batch", files)
			}
			r.Crash(memfs.DropUnsynced, 0)
		}
		r.check()
	}
}

func TestStagedBytesFillTheJournal(t *testing.T) {
	r := newStagingRig(t, nil)
	r.Config.JournalBytesMax = 256 << 10
	r.Restart()
	for i := range 40 {
		r.store(fmt.Sprint(i % 10))
	}
	if stats := r.Stats(); stats.Checkpoints == 0 || stats.Journal.WrittenBytes > 128<<10 {
		t.Errorf("the driver counts %+v", stats)
	}
	r.checkThroughCrashes()
}

// A checkpoint that finds no room leaves the references in the journal, which then moves them aside.
func TestReferencesThatAreMovedAsideStayHeld(t *testing.T) {
	r := newStagingRig(t, nil)
	r.Config.JournalBytesMax = 256 << 10
	r.Restart()
	r.FS.SetHook(func(s memfs.Step) error {
		if s.Op == memfs.OpCreate && strings.HasSuffix(s.Path, segment.SeekSuffix) {
			return vfs.ErrNoSpace
		}
		return nil
	})
	for i := 0; r.Stats().MovedAsideBytes == 0; i++ {
		if r.store(fmt.Sprint(i % 10)); i > 2000 {
			t.Fatal("nothing was moved aside")
		}
	}
	r.checkThroughCrashes()
}

func TestABatchThatCannotBeStagedIsJournaled(t *testing.T) {
	for _, op := range []memfs.Op{memfs.OpCreate, memfs.OpWrite} {
		r := newStagingRig(t, nil)
		var failed atomic.Bool
		r.FS.SetHook(func(s memfs.Step) error {
			if s.Op == op && strings.HasSuffix(s.Path, segment.LogSuffix) && !failed.Swap(true) {
				return vfs.ErrNoSpace
			}
			return nil
		})
		if r.store("a"); r.opts.Segments.Stats().StagedBytes > 0 {
			t.Errorf("a batch was staged in spite of a failed %s", op)
		}
		r.store(strings.Split("bcdefghijk", "")...)
		if got := r.opts.Segments.Stats(); got.StagedBytes == 0 || got.AdoptedBytes != got.StagedBytes {
			t.Errorf("after a failed %s the segments count %+v", op, got)
		}
		r.checkThroughCrashes()
	}
}

func TestAFullDiskTakesNoStagedBatchThatWasAcknowledged(t *testing.T) {
	for writes := range int64(3) {
		r := newStagingRig(t, nil)
		r.store("a", "b")
		size := r.p().Log().Size()
		var left atomic.Int64
		left.Store(writes)
		r.FS.SetHook(func(s memfs.Step) error {
			if s.Op == memfs.OpWrite && strings.HasSuffix(s.Path, segment.LogSuffix) && left.Add(-1) < 0 {
				return vfs.ErrNoSpace
			}
			return nil
		})
		for _, name := range strings.Split("cdefghijkl", "") {
			if _, err := r.produce(r.large(nil, name)); err != nil {
				break
			}
			r.want = append(r.want, name)
		}
		if len(r.want) == 12 || r.opts.Segments.Stats().AdoptedBytes < size {
			t.Fatalf("with room for %d writes, %q were stored", writes, r.want)
		}
		r.Crash(memfs.DropUnsynced, 0)
		if got := r.stored(); len(got) == len(r.want)+1 { // The journal may have the one that failed.
			r.want = append(r.want, got[len(r.want)])
		}
		r.checkThroughCrashes()
	}
}

// The journal may refer to a file that is no longer in the log.
func TestRetentionSparesAFileWhileTheJournalRefersToIt(t *testing.T) {
	r := newStagingRig(t, nil)
	r.store("a")
	_, err := r.p().Log().DropBefore(1)
	r.ok(err)
	cp, err := r.p().Log().Checkpoint()
	r.ok(err)
	cp.Done(true) // As for a checkpoint from before the reference.
	if len(r.filesWith(strings.Repeat("a;", 1000))) != 1 {
		t.Fatal("the only copy of a batch was deleted")
	}
	r.Crash(memfs.KeepUnsynced, 0)
	r.checkThroughCrashes()
}

func TestAFailedSyncOfStagedBytesStopsThePartition(t *testing.T) {
	for _, op := range []memfs.Op{memfs.OpSync, memfs.OpSyncDir} {
		r := newStagingRig(t, nil)
		r.FS.SetHook(func(s memfs.Step) error {
			if s.Op == op && strings.Contains(s.Path, "topics") {
				return memfs.ErrInjected
			}
			return nil
		})
		if _, err := r.produce(r.large(nil, "a")); fault.CodeOf(err) != fault.Storage {
			t.Errorf("after a failed %s the append gave %v", op, err)
		}
		r.want = []string{"a"} // The journal has it whole.
		r.Crash(memfs.DropUnsynced, 0)
		r.check()
	}
}

func TestRemovingAPartitionWaitsForItsStaging(t *testing.T) {
	r := newStagingRig(t, nil)
	var removing sync.WaitGroup
	var once sync.Once
	r.FS.SetHook(func(s memfs.Step) error {
		if s.Op == memfs.OpMkdir && strings.Contains(s.Path, "topics") {
			once.Do(func() {
				removing.Go(func() { r.ok(r.Remove(ctx, testSpec.ID)) })
				for r.Replica(testSpec.ID) != nil {
					runtime.Gosched()
				}
			})
		}
		return nil
	})
	_, _ = r.produce(r.large(nil, "a")) // It may or may not be applied first.
	removing.Wait()
	for range 2 {
		if files := r.filesWith(strings.Repeat("a;", 1000)); len(files) > 0 {
			t.Errorf("%v outlived their partition", files)
		}
		r.Crash(memfs.DropUnsynced, 0)
	}
}
