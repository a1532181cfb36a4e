package segment

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestLogAgreesWithModel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := newHarness(t, seed, tiny)
			if seed%4 == 0 { // One large segment, whose indexes take several reads.
				h.log.SetLimits(1<<30, 0)
				h.writeMany(900)
			}
			for range 300 {
				check(t, h.step())
				h.compareSome()
				if h.rng.IntN(60) == 0 {
					check(t, h.open(h.fs.PowerCut(memfs.Loss(h.rng.IntN(3)), seed), tiny))
					check(t, h.compareAll())
				}
			}
			check(t, h.compareAll())
			if stats := h.pool.Stats(); stats.OpenFiles > tiny.OpenFilesMax || stats.PinnedFiles > 0 || stats.IndexesRebuilt > 0 {
				t.Fatalf("the pool ends with %+v", stats)
			}
		})
	}
}

// cutPowerEverywhere runs a workload, and at each I/O step restores what a power cut would leave.
func cutPowerEverywhere(t *testing.T, seed uint64, skip string) (sites []string, failure error) {
	h := newHarness(t, seed, tiny)
	h.fs.RecordSyncSites()
	h.fs.SkipSync(skip)
	h.fs.SetHook(func(step memfs.Step) error {
		for loss := range memfs.Loss(3) {
			if failure != nil || !step.Op.Mutates() {
				break
			}
			after := &harness{t: t, saved: h.saved, savedState: h.savedState}
			if failure = after.open(h.fs.Image(loss, uint64(h.fs.Steps())), tiny); failure == nil {
				failure = errors.Join(after.compareAll(), after.compareFiles())
			}
			if failure == nil && after.pool.Stats().IndexesRebuilt > 0 {
				failure = errors.New("an index was lost")
			}
		}
		return nil
	})
	for range 200 {
		check(t, h.step())
	}
	return h.fs.SyncSites(), failure
}

// compareFiles reports whether the directory holds exactly what a checkpoint lists.
func (h *harness) compareFiles() error {
	cp, err := h.log.Checkpoint()
	if err != nil {
		return err
	}
	var got, want []string
	for _, f := range cp.Files() {
		want = append(want, fmt.Sprint(dir, "/", f.Name, " ", f.Size))
	}
	_ = vfs.Walk(h.fs, dir, func(path string, size int64) error {
		got = append(got, fmt.Sprint(path, " ", size))
		return nil
	})
	if slices.Sort(want); !slices.Equal(got, want) {
		return fmt.Errorf("the directory has %v, and the checkpoint lists %v", got, want)
	}
	return nil
}

func TestPowerCutAtEveryStep(t *testing.T) {
	var sites []string
	for seed := range uint64(4) {
		var err error
		if sites, err = cutPowerEverywhere(t, seed, ""); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	if len(sites) == 0 {
		t.Fatal("nothing was synced")
	}
	for _, site := range sites {
		if _, err := cutPowerEverywhere(t, 0, site); err == nil {
			t.Errorf("nothing is lost without the sync at %s", site)
		}
	}
}

func TestFilesGoOnlyAfterADurableCheckpoint(t *testing.T) {
	h := newHarness(t, 1, tiny)
	h.writeMany(50)
	before, err := h.log.Checkpoint()
	check(t, err)
	if _, err := h.log.DropBefore(h.end); err != nil || h.log.Size() != 0 {
		t.Fatalf("%d bytes are left, %v", h.log.Size(), err)
	}
	_, err = before.Sync()
	check(t, err)
	before.Done(true)
	for _, durable := range []bool{false, true} {
		if names, _ := h.fs.List(dir); len(names) != len(before.Files()) || !h.log.NeedsCheckpoint() {
			t.Fatalf("files went early, leaving %v", names)
		}
		cp, err := h.log.Checkpoint()
		check(t, err)
		cp.Done(durable)
	}
	if names, _ := h.fs.List(dir); len(names) > 0 || h.log.NeedsCheckpoint() {
		t.Fatalf("%v stayed", names)
	}
}

func batchOf(size int) batch.Batch {
	return batch.Build(nil, []record.Record{{Value: make([]byte, size)}}, batch.Options{Now: time.Unix(1, 0)})
}

func TestSegmentsRollBySizeAndAge(t *testing.T) {
	h := newHarness(t, 1, tiny)
	b := batchOf(100)
	h.log.SetLimits(int64(3*len(b)), time.Minute)
	for offset, second := range []time.Duration{0, 1, 2, 3, 62, 63} {
		check(t, h.log.Append(b, int64(offset), 0, int64(second*time.Second)))
	}
	var bases []int64
	for _, s := range h.log.Segments() {
		bases = append(bases, s.Base)
	}
	if !slices.Equal(bases, []int64{0, 3, 5}) {
		t.Errorf("segments start at %v", bases)
	}
	if err := h.log.Append(b, 5, 0, 0); err == nil {
		t.Error("an offset was used twice")
	}
}

func TestManyPartitionsShareFewWritesAndEndWithNoBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions, rounds, budget = 200, 64, 200 * 16 << 10
		fs, pool := memfs.New(), NewPool(PoolOptions{BufferBytesMax: budget, OpenFilesMax: 50})
		defer pool.Close()
		logs := make([]*Log, partitions)
		for i := range logs {
			logs[i] = New(fs, fmt.Sprint("t-", i), pool)
			defer logs[i].Close()
		}
		b := batchOf(1000)
		for round := range rounds {
			for _, l := range logs {
				check(t, l.Append(b, int64(round), 0, 0))
			}
			if stats := pool.Stats(); stats.BufferBytes > budget+budget/4 || stats.OpenFiles > 50 {
				t.Fatalf("over a limit: %+v", stats)
			}
		}
		time.Sleep(time.Second)
		if stats := pool.Stats(); stats.BufferBytes != 0 || stats.Writes > partitions*rounds/6 {
			t.Fatalf("after %d appends: %+v", partitions*rounds, stats)
		}
	})
}

func TestASpanOutlivesItsSegment(t *testing.T) {
	h := newHarness(t, 1, PoolOptions{})
	check(t, h.append(batchOf(100<<10)))
	span, err := h.log.Read(Range{To: h.end, AtLeastOne: true})
	check(t, err)
	want := h.batches[0]
	_, err = h.log.DropBefore(h.end)
	check(t, errors.Join(err, h.checkpoint(), h.log.Close()))
	if got, err := span.AppendTo(nil); err != nil || span.Parts[0].File == nil || !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
	if span.Release(); h.pool.Stats().OpenFiles != 0 {
		t.Errorf("the pool ends with %+v", h.pool.Stats())
	}
}

func TestAFullDiskCanBeRetriedAndAFailedSyncCannot(t *testing.T) {
	h := newHarness(t, 1, tiny)
	check(t, h.append(batchOf(10)))
	syncWith := func(op memfs.Op, failure error) error {
		h.fs.SetHook(func(step memfs.Step) error {
			if step.Op == op {
				return failure
			}
			return nil
		})
		cp, err := h.log.Checkpoint()
		if err == nil {
			_, err = cp.Sync()
		}
		return err
	}
	if err := syncWith(memfs.OpWrite, vfs.ErrNoSpace); fault.CodeOf(err) != fault.DiskFull {
		t.Fatalf("a full disk gave %v", err)
	}
	check(t, h.compareAll())
	for _, failure := range []error{vfs.ErrNoSpace, nil} {
		if err := syncWith(memfs.OpSync, failure); fault.CodeOf(err) != fault.Storage {
			t.Fatalf("after a failed sync: %v", err)
		}
	}
}

func TestReadersRunBesideEverything(t *testing.T) {
	opts := tiny
	opts.FlushAfter = time.Millisecond
	h := newHarness(t, 1, opts)
	var end atomic.Int64
	var stop atomic.Bool
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop.Store(true)
	for _, back := range []int64{5, 200} {
		readers.Go(func() {
			for !stop.Load() {
				r := Range{From: max(end.Load()-back, 0), To: end.Load(), MaxBytes: 3000, Aborted: true}
				span, err := h.log.Read(r)
				if err == nil {
					_, err = span.AppendTo(nil)
					span.Release()
				}
				if err == nil {
					_, _, err = h.log.MaxTime(r.From, r.To)
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 3000 {
		check(t, h.step())
		end.Store(h.end)
	}
	check(t, h.compareAll())
}

func TestARewriteThatOutlivesItsLogLeavesTheDirectoryAlone(t *testing.T) {
	h := newHarness(t, 1, tiny)
	h.writeMany(3)
	check(t, h.log.Roll())
	w, err := h.log.Rewrite(h.log.Segments())
	check(t, err)
	check(t, w.Append(h.batches[0]))
	check(t, h.log.Close())

	steps := h.fs.Steps()
	if _, err := w.Commit(); err == nil {
		t.Error("it was committed")
	}
	w.Discard()
	if n := h.fs.Steps() - steps; n > 0 {
		t.Errorf("it made %d changes to a directory that may be a new topic's", n)
	}
}
