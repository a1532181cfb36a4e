package single_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var ctx = context.Background()

const smallJournal = 64 << 10

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func lists(t testing.TB, cfg engine.Config, ids ...shard.ID) *shardtest.Harness {
	cfg.Factory, cfg.Appliers = shardtest.NewList, 4
	var specs []shard.Spec
	for _, id := range ids {
		specs = append(specs, shardtest.ListSpec(id))
	}
	return shardtest.NewWith(t, cfg, specs...)
}

func try(r shard.Router, id shard.ID, line string) error {
	_, err := shardtest.Add.Call(ctx, r, id, &line)
	return err
}

func add(t testing.TB, r shard.Router, id shard.ID, line string) *shardtest.Added {
	t.Helper()
	added, err := shardtest.Add.Call(ctx, r, id, &line)
	must(t, err)
	return added
}

func lines(t testing.TB, r shard.Router, id shard.ID) []string {
	t.Helper()
	got, err := shardtest.Lines.Call(ctx, r, id, &shard.None{})
	must(t, err)
	return *got
}

func wantLines(t testing.TB, r shard.Router, id shard.ID, want ...string) {
	t.Helper()
	if got := lines(t, r, id); !slices.Equal(got, want) {
		t.Fatalf("shard %d has %q, want %q", id, got, want)
	}
}

func TestAcknowledgedEntriesSurviveRestartsAndCrashes(t *testing.T) {
	h := lists(t, engine.Config{}, 2, 3)
	add(t, h, 2, "a")
	wantErr(t, try(h, 2, ""), fault.InvalidRecord)
	h.Restart()
	if live := h.Stats().Journal.LiveBytes; live != 0 {
		t.Fatalf("a clean restart replayed %d bytes", live)
	}
	add(t, h, 2, "b")
	add(t, h, 3, "c")
	h.Crash(memfs.DropUnsynced, 0)
	wantLines(t, h, 2, "a", "b")
	wantLines(t, h, 3, "c")
	must(t, h.Remove(ctx, 3))
	wantErr(t, try(h, 3, "d"), fault.UnknownShard)
	must(t, h.Close())
	wantErr(t, try(h, 2, "e"), fault.Closed)
}

func TestConcurrentWritersKeepTheirOrderInASmallJournal(t *testing.T) {
	for _, syncNever := range []bool{false, true} {
		h := lists(t, engine.Config{JournalBytesMax: smallJournal, SyncNever: syncNever}, 2, 3, 4)
		const writers, each = 9, 200
		var wg sync.WaitGroup
		for w := range writers {
			wg.Go(func() {
				r := h.Replica(shard.ID(2 + w%3))
				for i := range each {
					data, _ := shard.Marshal(fmt.Sprintf("%d %0300d", w, i))
					wg.Add(1)
					r.Propose(ctx, shardtest.Add.Code(), data[:2], data[2:], shard.CompletionFunc(func(_ any, err error) {
						if err != nil {
							t.Error(err)
						}
						wg.Done()
					}))
					[]func(){h.Dispatch, h.Commit}[(w+i)%2]()
					if live := h.Stats().Journal.LiveBytes; live > 2*smallJournal {
						t.Errorf("the journal has %d live bytes", live)
					}
				}
			})
		}
		wg.Wait()
		h.Crash(memfs.KeepUnsynced, 0)
		for w := range writers {
			got := slices.DeleteFunc(lines(t, h, shard.ID(2+w%3)), func(l string) bool { return !strings.HasPrefix(l, fmt.Sprint(w, " ")) })
			if len(got) != each || !slices.IsSorted(got) {
				t.Fatalf("writer %d has %d lines, sorted: %v", w, len(got), slices.IsSorted(got))
			}
		}
	}
}

func TestTheClockIgnoresStepsAndAddsDowntime(t *testing.T) {
	h := lists(t, engine.Config{}, 2)
	last := add(t, h, 2, "x").Clock
	moved := func(want time.Duration) {
		t.Helper()
		now := add(t, h, 2, "x").Clock
		if got := time.Duration(now - last); got != want {
			t.Fatalf("the clock moved by %v, want %v", got, want)
		}
		last = now
	}
	h.Clock.Step(time.Hour)
	h.Clock.Advance(time.Second)
	moved(time.Second)
	h.Clock.Advance(time.Minute)
	h.Crash(memfs.DropUnsynced, 0)
	moved(time.Minute)
	h.Clock.Step(-24 * time.Hour)
	h.Crash(memfs.DropUnsynced, 0)
	moved(0)
	h.Clock.Advance(time.Second)
	h.Restart()
	moved(time.Second)
}

func TestWritersShareCommitsOnOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	h := lists(t, engine.Config{}, 2)
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			for range 20 {
				if err := try(h, 2, "line"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if stats := h.Stats(); stats.Entries != 400 || stats.Journal.Commits > 200 {
		t.Fatalf("%d entries took %d commits", stats.Entries, stats.Journal.Commits)
	}
}

// The writer takes a large batch early, which makes room at the very moment that a proposer asks for it.
func TestAProposerThatNeverCommitsIsWokenForRoom(t *testing.T) {
	s, r := openSink(t, t.TempDir())
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	data, done := make([]byte, 1<<20), make(signal, 32)
	for range cap(done) {
		r.Propose(limited, 1, nil, data, done)
	}
	s.Commit()
	for range cap(done) {
		must(t, <-done)
	}
}
