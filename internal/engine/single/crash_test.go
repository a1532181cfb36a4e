package single_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/single"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

// write is one line that was proposed.
type write struct {
	id   shard.ID
	line string
}

// model is what a crash must leave: a prefix of writes that includes the durable ones.
type model struct {
	writes   []write
	durable  int
	exists   map[shard.ID]bool // false once removed; absent while it may be either
	scrubbed []string
}

// check compares a recovered store with m, and returns the model that holds from then on.
func (m model) check(s *single.Driver, fsys *memfs.FS) (model, error) {
	next := model{exists: map[shard.ID]bool{}}
	got := map[shard.ID][]string{}
	for _, r := range s.Replicas() {
		if err := r.Status().Err; err != nil {
			return next, err
		}
		got[r.Spec().ID], next.exists[r.Spec().ID] = r.Machine().(*shardtest.List).Lines(), true
	}
	for id, want := range m.exists {
		dir, _ := vfs.Exists(fsys, shardtest.ListSpec(id).Path(shardtest.Dir))
		if next.exists[id] != want || dir != want {
			return next, fmt.Errorf("shard %d exists: %v, its directory: %v, want %v", id, next.exists[id], dir, want)
		}
		next.exists[id] = want
	}
	for i, w := range m.writes {
		if !next.exists[w.id] {
			continue
		}
		if len(got[w.id]) == 0 {
			if i < m.durable {
				return next, fmt.Errorf("acknowledged write %d to shard %d is lost", i, w.id)
			}
			break
		}
		if got[w.id][0] != w.line {
			return next, fmt.Errorf("write %d to shard %d came back as %.20q", i, w.id, got[w.id][0])
		}
		got[w.id], next.writes = got[w.id][1:], append(next.writes, w)
	}
	for id, rest := range got {
		if len(rest) > 0 {
			return next, fmt.Errorf("shard %d has %.20q, which is not in a prefix of the writes", id, rest[0])
		}
	}
	next.durable = len(next.writes)
	return next, nil
}

func journalHolds(fsys vfs.FS, text string) (found bool) {
	_ = vfs.Walk(fsys, filepath.Join(shardtest.Dir, journal.DirName), func(path string, _ int64) error {
		data, _ := vfs.ReadFile(fsys, path)
		found = found || bytes.Contains(data, []byte(text))
		return nil
	})
	return found
}

// trial runs one story, and recovers from a crash before each of its steps.
type trial struct {
	cfg  engine.Config
	seed uint64

	mu      sync.Mutex
	model   model
	failure error
	crashes int
	sites   map[string]bool
}

func (tr *trial) change(f func(*model)) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	f(&tr.model)
}

func (tr *trial) crashAt(fsys *memfs.FS, step memfs.Step) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, loss := range []memfs.Loss{memfs.DropUnsynced, memfs.TearUnsynced, memfs.KeepUnsynced} {
		if tr.failure != nil {
			return
		}
		if err := tr.recover(fsys.Image(loss, tr.seed<<32+uint64(step.N)), tr.model, loss != memfs.DropUnsynced); err != nil {
			tr.failure = fmt.Errorf("%v before step %d (%s %s): %w", loss, step.N, step.Op, step.Path, err)
		}
	}
}

// recover opens an image. If again is set, it then loses power with and without a further write.
func (tr *trial) recover(image *memfs.FS, m model, again bool) error {
	tr.crashes++
	for _, text := range m.scrubbed {
		if journalHolds(image, text) {
			return errors.New("the journal holds a scrubbed entry")
		}
	}
	cfg := tr.cfg
	cfg.FS = image
	image.RecordSyncSites()
	s, err := single.Open(cfg)
	if err != nil {
		return err
	}
	defer s.Close()
	defer image.Halt()
	for _, site := range image.SyncSites() {
		tr.sites[site] = true
	}
	if m, err = m.check(s, image); err != nil || !again {
		return err
	}
	if err := tr.recover(image.Image(memfs.DropUnsynced, 0), m, false); err != nil {
		return fmt.Errorf("after a second crash: %w", err)
	}
	if err := s.Start(ctx, shardtest.ListSpec(9)); err != nil {
		return err
	}
	m.exists[9] = true
	if err := tr.recover(image.Image(memfs.DropUnsynced, 0), m, false); err != nil {
		return fmt.Errorf("after a further shard and a second crash: %w", err)
	}
	if err := try(s, 9, "again"); err != nil {
		return err
	}
	m.writes = append(m.writes, write{9, "again"})
	if !cfg.SyncNever {
		m.durable++
	}
	if err := tr.recover(image.Image(memfs.TearUnsynced, uint64(tr.crashes)), m, false); err != nil {
		return fmt.Errorf("after a further write and a second crash: %w", err)
	}
	return nil
}

func runTrial(t *testing.T, syncNever bool, seed uint64, skipSite string) *trial {
	fsys := memfs.New()
	must(t, vfs.MkdirAllSynced(fsys, shardtest.Dir))
	fsys.RecordSyncSites()
	fsys.SkipSync(skipSite)
	tr := &trial{seed: seed, model: model{exists: map[shard.ID]bool{}}, sites: map[string]bool{}}
	tr.cfg = engine.Config{FS: fsys, Dir: shardtest.Dir, Factory: shardtest.NewList, JournalBytesMax: smallJournal, SyncNever: syncNever}
	fsys.SetHook(func(step memfs.Step) error {
		if step.Op.Mutates() {
			tr.crashAt(fsys, step)
		}
		return nil
	})
	s, err := single.Open(tr.cfg)
	must(t, err)

	allDurable := func() { tr.change(func(m *model) { m.durable = len(m.writes) }) }
	start := func(ids ...shard.ID) {
		for _, id := range ids {
			must(t, s.Start(ctx, shardtest.ListSpec(id)))
			tr.change(func(m *model) { m.exists[id] = true })
		}
	}
	count := uint64(0)
	put := func(n int, ids ...shard.ID) (line string) {
		for i := range n {
			count++
			line = fmt.Sprintf("line %d ", count) + strings.Repeat("x", int((count*count+seed)*977%3000))
			tr.change(func(m *model) { m.writes = append(m.writes, write{ids[i%len(ids)], line}) })
			add(t, s, ids[i%len(ids)], line)
			if !syncNever {
				allDurable()
			}
		}
		return line
	}

	start(2, 3)
	put(3, 2, 3)
	must(t, s.Checkpoint(ctx, 2))
	allDurable()
	start(4)
	put(24, 2, 3, 4)
	tr.change(func(m *model) { delete(m.exists, 3) })
	must(t, s.Remove(ctx, 3))
	tr.change(func(m *model) { m.exists[3] = false })
	allDurable()
	secret := put(2, 2, 4)
	must(t, s.Scrub(ctx))
	tr.change(func(m *model) { m.scrubbed = []string{secret} })
	put(2, 4)
	// A shard with a long name soon fills the checkpoint log, which is then rewritten.
	must(t, s.Start(ctx, shard.Spec{ID: 5, Dir: "lists/5", Name: strings.Repeat("n", 9000)}))
	for range 4 {
		must(t, s.Checkpoint(ctx, 5))
	}
	start(6)
	put(2, 6, 2)
	must(t, s.Close())
	allDurable()
	tr.crashAt(fsys, memfs.Step{})
	for _, site := range fsys.SyncSites() {
		tr.sites[site] = true
	}
	return tr
}

// ONCELOG_CRASH_SEEDS sets how many seeds to try.
func TestAPowerCutAtAnyStepLosesNothingAcknowledged(t *testing.T) {
	seeds, _ := strconv.Atoi(os.Getenv("ONCELOG_CRASH_SEEDS"))
	for seed := range uint64(max(seeds, 1)) {
		for _, syncNever := range []bool{false, true} {
			tr := runTrial(t, syncNever, seed, "")
			if tr.failure != nil || tr.crashes < 300 {
				t.Fatalf("seed %d, sync never %v, %d crashes: %v", seed, syncNever, tr.crashes, tr.failure)
			}
		}
	}
}

func TestEverySyncIsNeeded(t *testing.T) {
	whole := runTrial(t, false, 0, "")
	must(t, whole.failure)
	sites := whole.sites
	maps.DeleteFunc(sites, func(site string, _ bool) bool { return strings.HasPrefix(site, "shardtest/") })
	// The witness's syncs protect no data. The journal's own tests show what needs them.
	maps.DeleteFunc(sites, func(site string, _ bool) bool { return strings.HasPrefix(site, "journal/witness.go") })
	if len(sites) != 10 {
		t.Errorf("the story reaches %d of the 10 syncs: %v", len(sites), sites)
	}
	for _, site := range slices.Sorted(maps.Keys(sites)) {
		if tr := runTrial(t, false, 0, site); tr.failure == nil {
			t.Errorf("nothing was lost without the sync at %s", site)
		} else {
			t.Logf("without %s: %v", site, tr.failure)
		}
	}
}

// The store may refuse anything once a step has failed, but what it acknowledges must
// survive being reopened on the same page cache, and a power cut after that.
func TestAFailedStepIsNeverAcknowledged(t *testing.T) {
	for n := 1; ; n++ {
		fsys := memfs.New()
		must(t, vfs.MkdirAllSynced(fsys, shardtest.Dir))
		before := fsys.Steps()
		fsys.SetHook(memfs.FailAt(before+n, memfs.ErrInjected))
		tr := &trial{sites: map[string]bool{}}
		tr.cfg = engine.Config{FS: fsys, Dir: shardtest.Dir, Factory: shardtest.NewList, JournalBytesMax: smallJournal}
		m := model{exists: map[shard.ID]bool{}}
		if s, err := single.Open(tr.cfg); err == nil {
			if s.Start(ctx, shardtest.ListSpec(2)) == nil {
				m.exists[2] = true
			}
			for i := 0; i < 14 && m.exists[2]; i++ {
				m.writes = append(m.writes, write{2, fmt.Sprint("line ", i)})
				if try(s, 2, m.writes[i].line) != nil {
					break
				}
				m.durable++
			}
			_ = s.Close()
		}
		if fsys.Steps() < before+n {
			return
		}
		if err := tr.recover(fsys.Image(memfs.KeepUnsynced, 0), m, true); err != nil {
			t.Fatalf("after step %d failed: %v", n, err)
		}
	}
}
