package single_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/single"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

func listFile(id shard.ID) string {
	return filepath.Join(shardtest.ListSpec(id).Path(shardtest.Dir), shardtest.ListFile)
}

// on returns a hook that calls do for one kind of step on the paths with a suffix.
func on(op memfs.Op, suffix string, do func() error) memfs.Hook {
	return func(s memfs.Step) error {
		if s.Op == op && strings.HasSuffix(s.Path, suffix) {
			return do()
		}
		return nil
	}
}

func churn(t *testing.T, h *shardtest.Harness, id shard.ID) {
	t.Helper()
	for i := range 4 * smallJournal / vfs.BlockBytes {
		add(t, h, id, fmt.Sprint(i))
	}
}

func TestAStoppedShardKeepsItsEntriesAndHoldsNobodyUp(t *testing.T) {
	h := lists(t, engine.Config{JournalBytesMax: smallJournal}, 2, 3)
	add(t, h, 2, "acknowledged")
	h.FS.SetHook(on(memfs.OpSync, listFile(2), func() error { return memfs.ErrInjected }))
	churn(t, h, 3)
	wantErr(t, try(h, 2, "refused"), fault.Storage)
	if s := h.Stats(); s.Stopped != 1 || s.MovedAsideBytes == 0 || h.Leader(2).Node != 0 {
		t.Fatalf("stats: %+v", s)
	}
	wantErr(t, h.Scrub(ctx), fault.Storage)
	h.Crash(memfs.DropUnsynced, 0)
	wantLines(t, h, 2, "acknowledged")
	must(t, h.Scrub(ctx))
	if journalHolds(h.FS, "acknowledged") {
		t.Fatal("a scrub left an entry that had been moved aside")
	}
}

func TestAHungCheckpointHoldsNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := lists(t, engine.Config{JournalBytesMax: smallJournal}, 2, 3)
		add(t, h, 2, "before")
		release := make(chan struct{})
		h.FS.SetHook(on(memfs.OpSync, listFile(2), func() error { <-release; return nil }))
		wantErr(t, h.Checkpoint(ctx, 2), fault.Busy)
		add(t, h, 2, "during")
		churn(t, h, 3)
		wantErr(t, try(h, 2, "refused"), fault.Busy)
		image := h.FS.Image(memfs.DropUnsynced, 0)

		close(release)
		time.Sleep(time.Second)
		add(t, h, 2, "after")
		h.Crash(memfs.DropUnsynced, 0)
		wantLines(t, h, 2, "before", "during", "after")
		h.Reopen(image)
		wantLines(t, h, 2, "before", "during")
	})
}

func TestAFullJournalHoldsWritersBackUntilACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := lists(t, engine.Config{JournalBytesMax: smallJournal, StuckAfter: time.Hour}, 2)
		release := make(chan struct{})
		h.FS.SetHook(on(memfs.OpSync, listFile(2), func() error { <-release; return nil }))
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var err error
		for err == nil {
			_, err = shardtest.Add.Call(short, h, 2, new("x"))
		}
		wantErr(t, err, context.DeadlineExceeded)
		if s := h.Stats(); s.Journal.LiveBytes > smallJournal+vfs.BlockBytes || s.Stalls != 1 { // One block is the idle mark.
			t.Errorf("stats: %+v", s)
		}
		close(release)
		churn(t, h, 2)
	})
}

func TestWritesResumeWhenAFullDiskHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := lists(t, engine.Config{}, 2)
		add(t, h, 2, "a")
		h.FS.SetLimit(1)
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := shardtest.Add.Call(short, h, 2, new("b"))
		wantErr(t, err, context.DeadlineExceeded)
		wantErr(t, try(h, 2, "refused"), fault.DiskFull)
		wantErr(t, h.Err(), fault.DiskFull)
		wantErr(t, h.Checkpoint(ctx), fault.DiskFull)
		wantLines(t, h, 2, "a")
		h.FS.SetLimit(1 << 30)
		time.Sleep(time.Second)
		add(t, h, 2, "c")
		h.Crash(memfs.TearUnsynced, 1)
		wantLines(t, h, 2, "a", "b", "c")
	})
}

func TestAFailedSyncStopsWritesAndNotReads(t *testing.T) {
	h := lists(t, engine.Config{}, 2)
	add(t, h, 2, "a")
	h.FS.SetHook(on(memfs.OpSync, ".wal", func() error { return memfs.ErrInjected }))
	wantErr(t, try(h, 2, "b"), fault.Storage)
	h.FS.SetHook(nil)
	wantErr(t, try(h, 2, "c"), fault.Storage)
	wantLines(t, h, 2, "a")
}

func TestDamageToTheLastWriteIsReportedOnceTheJournalHasIdled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := lists(t, engine.Config{}, 2)
		add(t, h, 2, "last")
		time.Sleep(time.Second)
		cfg := h.Config
		cfg.FS = h.FS.Image(memfs.KeepUnsynced, 0)
		dir := filepath.Join(shardtest.Dir, journal.DirName)
		names, err := cfg.FS.List(dir)
		must(t, err)
		data, err := vfs.ReadFile(cfg.FS, filepath.Join(dir, names[0]))
		must(t, err)
		data[50] ^= 1
		must(t, vfs.WriteFile(cfg.FS, filepath.Join(dir, names[0]), data))
		_, inspected := engine.Inspect(cfg.FS, cfg.Dir)
		wantErr(t, inspected, fault.Damaged)
		_, err = single.Open(cfg)
		if wantErr(t, err, fault.Damaged); !strings.Contains(err.Error(), names[0]+" is damaged at byte 0") {
			t.Fatal(err)
		}
	})
}

func TestOldEntriesAreOverwrittenInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := lists(t, engine.Config{ScrubEvery: 90 * time.Second}, 2)
		add(t, h, 2, "private")
		if !journalHolds(h.FS, "private") {
			t.Fatal("the test cannot see entries")
		}
		time.Sleep(91 * time.Second)
		if journalHolds(h.FS.Image(memfs.DropUnsynced, 0), "private") {
			t.Fatal("the entry outlived ScrubEvery")
		}
		steps := h.FS.Steps()
		if time.Sleep(10 * time.Minute); h.FS.Steps() != steps {
			t.Fatal("an idle store went on writing")
		}
	})
}

func TestAThousandShardsStartWithOneSync(t *testing.T) {
	h := lists(t, engine.Config{})
	var specs []shard.Spec
	for id := range shard.ID(1000) {
		specs = append(specs, shardtest.ListSpec(id+2))
	}
	var syncs atomic.Int32
	h.FS.SetHook(on(memfs.OpSync, "", func() error { syncs.Add(1); return nil }))
	must(t, h.Start(ctx, specs...))
	if n := syncs.Load(); n != 1 {
		t.Fatalf("%d syncs", n)
	}
	h.Crash(memfs.DropUnsynced, 0)
	if n := len(h.Replicas()); n != 1000 {
		t.Fatalf("%d shards came back", n)
	}
}

func TestADirectoryBelongsToOneShard(t *testing.T) {
	h := lists(t, engine.Config{}, 2)
	add(t, h, 2, "old")
	heir := shard.Spec{ID: 3, Dir: shardtest.ListSpec(2).Dir}
	wantErr(t, h.Start(ctx, heir), fault.Busy)
	must(t, h.Remove(ctx, 2))
	must(t, h.Start(ctx, heir))
	add(t, h, 3, "new")
	h.Crash(memfs.TearUnsynced, 1)
	wantLines(t, h, 3, "new")
	for _, dir := range []string{"..", "/x", ".", "a/..", "journal", "a/../journal/b"} {
		wantErr(t, h.Start(ctx, shard.Spec{ID: 4, Dir: dir}), fault.InvalidRequest)
	}
}

func TestACutUnderLoadIsOneMomentOfAllShards(t *testing.T) {
	h := lists(t, engine.Config{JournalBytesMax: smallJournal}, 2, 3)
	var stop atomic.Bool
	done := make(chan error)
	go func() {
		var err error
		for i := 0; err == nil && !stop.Load(); i++ {
			err = try(h, shard.ID(2+i%2), "x")
		}
		done <- err
	}()
	for i := range 20 {
		links := fmt.Sprint("links", i)
		cut, err := h.Cut(ctx, links)
		must(t, err)
		copied := memfs.New()
		for _, s := range cut.Shards {
			dir, file := s.Saved.Spec.Path(shardtest.Dir), s.Files[0]
			must(t, copied.MkdirAll(dir))
			must(t, memfs.CopyFile(copied, filepath.Join(dir, file.Name), h.FS, filepath.Join(s.Saved.Spec.Path(links), file.Name), file.Size))
		}
		must(t, engine.WriteCut(copied, shardtest.Dir, cut))
		restored := lists(t, engine.Config{FS: copied})
		if lead := len(lines(t, restored, 2)) - len(lines(t, restored, 3)); lead != 0 && lead != 1 {
			t.Errorf("shard 2 is %d lines ahead of shard 3", lead)
		}
	}
	stop.Store(true)
	must(t, <-done)
}
