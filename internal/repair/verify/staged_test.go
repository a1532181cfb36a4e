package verify_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// stagingStore is a node that stages every append, with a deduplicating topic of two partitions.
type stagingStore struct {
	*brokertest.Broker
	t  *testing.T
	fs *memfs.FS
}

func openStaging(t *testing.T, fs *memfs.FS, dir string) stagingStore {
	b := must(brokertest.Open(brokertest.Config{FS: fs, Dir: dir, Tune: func(c *engine.Config) { c.StageBytesMin = 1 }}))
	t.Cleanup(func() { _ = b.Close() }) // It fails if a partition has stopped.
	return stagingStore{b, t, fs}
}

func (s stagingStore) append(index int32, i int) record.Result {
	p := must(s.Partition(s.t.Context(), "t", index))
	return must(s.Append(s.t.Context(), p, &partition.AppendRequest{Records: []record.Record{event(i)}}))[0]
}

func (s stagingStore) ids(index int32) (ids []string, err error) {
	p := must(s.Partition(s.t.Context(), "t", index))
	for req := (partition.ReadRequest{To: -1}); ; {
		reply, err := partition.Read.Call(s.t.Context(), s.Driver(), p.Shard, &req)
		if err != nil || len(reply.Records) == 0 {
			return ids, err
		}
		for _, r := range reply.Records {
			ids = append(ids, strings.TrimPrefix(r.ID, "id-"))
		}
		req.From = reply.Next
	}
}

func (s stagingStore) want(index int32, want string) {
	s.t.Helper()
	if got, err := s.ids(index); err != nil || !slices.Equal(got, strings.Fields(want)) {
		s.t.Errorf("partition %d has %v and %v, want %s", index, got, err, want)
	}
}

// killedWhileStaged has events 0 to 5 in partition 0 and 10 to 15 in partition 1. A checkpoint covers two of each.
func killedWhileStaged(t *testing.T) (stagingStore, *memfs.FS) {
	fs := memfs.New()
	s := openStaging(t, fs, "data")
	_, _, err := s.CreateTopic(t.Context(), broker.NewTopic{Name: "t", Partitions: 2, Replicas: 1,
		Settings: settings.Values{"dedup.window.ms": "1h", "dedup.routing": "any"}})
	check(err)
	for i := range 6 {
		s.append(0, i)
		if s.append(1, 10+i); i == 1 {
			check(s.Driver().Checkpoint(t.Context()))
		}
	}
	if stats := s.SegmentStats(); stats.AdoptedBytes < 12*400 {
		t.Fatalf("the segments count %+v", stats)
	}
	return s, fs.Image(memfs.KeepUnsynced, 0)
}

func TestDamageToStagedBatches(t *testing.T) {
	const all0, all1 = "0 1 2 3 4 5", "10 11 12 13 14 15"
	for name, c := range map[string]struct {
		damage        func(fs *memfs.FS)
		findings      int
		first, second string
	}{
		"none":             {func(*memfs.FS) {}, 0, all0, all1},
		"a staged batch":   {func(fs *memfs.FS) { flipBit(t, fs, "data/topics", segment.LogSuffix, "event-0004", 0) }, 1, "0 1 2 3", all1},
		"an earlier batch": {func(fs *memfs.FS) { flipBit(t, fs, "data/topics", segment.LogSuffix, "event-0000", 0) }, 1, "1 2 3 4 5", all1},
		"the whole file":   {func(fs *memfs.FS) { check(fs.Remove(fmt.Sprintf("data/topics/t-0/%020d.log", 0))) }, 2, "", all1},
	} {
		t.Run(name, func(t *testing.T) {
			_, fs := killedWhileStaged(t)
			c.damage(fs)
			if c.findings > 0 { // The damage stops one partition, and is never served.
				s := openStaging(t, fs.Image(memfs.KeepUnsynced, 0), "data")
				if _, err := s.ids(0); !errors.Is(err, fault.Damaged) {
					t.Errorf("reading the damaged partition gave %v", err)
				}
				s.want(1, all1)
			}
			for _, repair := range []bool{false, true} {
				report := must(verify.Run(fs, "data", verify.Options{Repair: repair}))
				if len(report.Findings) != c.findings || report.Repaired != (repair && c.findings > 0) {
					t.Fatalf("verify reports %+v", report)
				}
				if f := report.Findings; name == "a staged batch" && (!strings.HasSuffix(f[0].Path, segment.LogSuffix) || f[0].Loss == "" || repair == (f[0].Aside == "")) {
					t.Errorf("verify finds %+v", f[0])
				}
			}
			fs = fs.Image(memfs.DropUnsynced, 0)
			if report := must(verify.Run(fs, "data", verify.Options{})); len(report.Findings) > 0 {
				t.Fatalf("after the repair, verify finds %+v", report.Findings[0])
			}
			s := openStaging(t, fs, "data")
			s.want(0, c.first)
			s.want(1, c.second)
			for i := range 6 {
				if lost := !slices.Contains(strings.Fields(c.first), fmt.Sprint(i)); lost && s.append(0, i).Duplicate {
					t.Errorf("event %d was lost, and cannot be sent again", i)
				}
			}
		})
	}
}

func TestSalvagingAJournalKeepsTheStagedBatchesBeforeTheDamage(t *testing.T) {
	s, _ := killedWhileStaged(t)
	ctx := t.Context()
	_, _, err := s.CreateTopic(ctx, broker.NewTopic{Name: "damaged-here", Partitions: 1, Replicas: 1})
	check(err)
	s.append(0, 6)
	fs := s.fs.Image(memfs.KeepUnsynced, 0)
	flipBit(t, fs, "data/journal", ".wal", "damaged-here", 0)
	if report := must(verify.Run(fs, "data", verify.Options{Repair: true})); len(report.Findings) != 1 || !report.Repaired {
		t.Fatalf("verify reports %+v", report)
	}
	for range 2 { // The references are in the checkpoints' tails, and stay held.
		repaired := openStaging(t, fs, "data")
		repaired.want(0, "0 1 2 3 4 5")
		repaired.want(1, "10 11 12 13 14 15")
		fs = fs.Image(memfs.DropUnsynced, 0)
	}
}

func TestABackupHasTheStagedBatchesThatWereStoredAndNoOthers(t *testing.T) {
	s, _ := killedWhileStaged(t)
	ctx := t.Context()
	p := must(s.Partition(ctx, "t", 0))
	if _, err := s.Append(ctx, p, &partition.AppendRequest{HasExpect: true, Expect: 99, Records: []record.Record{event(9)}}); err == nil || s.SegmentStats().CopiedBytes == 0 {
		t.Fatalf("an append that should be staged and refused gave %v", err)
	}
	must(backup.Store(ctx, s.fs, "backup", s.Backup))
	if report := must(verify.Run(s.fs, "backup", verify.Options{})); len(report.Findings) > 0 {
		t.Fatalf("verify finds %+v", report.Findings[0])
	}
	check(vfs.Walk(s.fs, "backup", func(path string, _ int64) error {
		if strings.Contains(string(must(vfs.ReadFile(s.fs, path))), "event-0009") {
			t.Errorf("%s has a refused record", path)
		}
		return nil
	}))
	must(backup.Restore(s.fs, "backup", "restored", noPace))
	restored := openStaging(t, s.fs, "restored")
	restored.want(0, "0 1 2 3 4 5")
	restored.want(1, "10 11 12 13 14 15")
}
