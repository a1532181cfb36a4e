package idstore

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// model is what the store must behave as: a plain map and a mark.
type model struct {
	committed map[int]shard.Time
	mark      shard.Time
}

func (m model) clone() model { return model{maps.Clone(m.committed), m.mark} }

func (m model) verdicts(ids []int) []Verdict {
	verdicts := make([]Verdict, len(ids))
	for i, id := range ids {
		if m.committed[id] > m.mark {
			verdicts[i] = Seen
		} else if slices.Contains(ids[:i], id) {
			verdicts[i] = Repeat
		}
	}
	return verdicts
}

// story is one run of the property test.
type story struct {
	model
	fs     *memfs.FS
	pool   *Pool
	store  *Store
	keys   Keys
	now    shard.Time
	window time.Duration

	saved      model // as of the last durable checkpoint
	savedState []byte
	begun      *shard.Checkpoint
	begunModel model
}

const storyIDs = 1500

func (s *story) expire() {
	s.mark = max(s.mark, s.now.Add(-s.window))
	s.store.Expire(s.now.Add(-s.window))
}

func drawIDs(t *rapid.T) []int {
	first, step := rapid.IntRange(0, storyIDs).Draw(t, "first"), rapid.IntRange(0, 50).Draw(t, "step")
	ids := make([]int, rapid.SampledFrom([]int{1, 5, 60, 300}).Draw(t, "count"))
	for i := range ids {
		ids[i] = (first + i*step) % storyIDs
	}
	return ids
}

func (s *story) add(t *rapid.T) {
	s.now = s.now.Add(time.Duration(rapid.IntRange(0, 300).Draw(t, "ms")) * time.Millisecond)
	s.expire()
	ids := drawIDs(t)
	want := s.verdicts(ids)
	if got := add(t, s.store, printsOf(s.keys, ids...), s.now); !slices.Equal(got, want) {
		t.Fatalf("verdicts are %v, want %v", got, want)
	}
	for i, id := range ids {
		if want[i] == Unseen {
			s.committed[id] = s.now
		}
	}
}

func (s *story) forget(t *rapid.T) {
	ids := drawIDs(t)
	p := printsOf(s.keys, ids...)
	for i, id := range ids {
		check(t, s.store.Forget(p, i))
		delete(s.committed, id)
	}
}

func (s *story) rotate(t *rapid.T) {
	if oldest := s.store.Stats().OldestKey; len(s.keys) == KeysMax {
		if oldest != 0 && oldest <= s.keys[KeysMax-1].Generation {
			t.Skip("every key is in use")
		}
		s.keys = s.keys[:KeysMax-1]
		// A restart would replay the journal up to here. This test has none.
		s.finishCheckpoint(t)
		s.saved, s.savedState = s.clone(), checkpoint(t, s.store)
	}
	next := s.keys[0].Generation + 1
	s.keys = append(Keys{{Generation: next, Secret: [16]byte{byte(next), 9}}}, s.keys...)
}

func (s *story) beginCheckpoint(t *rapid.T) {
	s.finishCheckpoint(t)
	var err error
	s.begun, err = s.store.Checkpoint()
	check(t, err)
	s.begunModel = s.clone()
}

func (s *story) finishCheckpoint(t *rapid.T) {
	if s.begun == nil {
		return
	}
	state, err := s.begun.Sync()
	check(t, err)
	for _, f := range s.begun.Files() {
		info, err := checkRun(s.fs, filepath.Join(s.store.env.Dir, f.Name), unpaced)
		if err != nil || info.Bytes != f.Size {
			t.Fatalf("listed file %v: %+v, %v", f, info, err)
		}
	}
	durable := rapid.IntRange(0, 4).Draw(t, "durable") > 0
	if durable {
		s.saved, s.savedState = s.begunModel, state
	}
	s.begun.Done(durable)
	s.begun = nil
}

func (s *story) powerCut(t *rapid.T) {
	loss := rapid.SampledFrom([]memfs.Loss{memfs.DropUnsynced, memfs.TearUnsynced}).Draw(t, "loss")
	s.fs = s.fs.PowerCut(loss, rapid.Uint64().Draw(t, "seed"))
	_ = s.store.Close() // Its files are gone.
	s.model, s.begun = s.saved.clone(), nil
	s.store = restored(t, memEnv(s.fs), s.pool, s.savedState)
}

func (s *story) compare(t *rapid.T) {
	ids := make([]int, storyIDs)
	for i := range ids {
		ids[i] = i
	}
	got, err := s.store.Lookup(printsOf(s.keys, ids...), nil)
	check(t, err)
	for id, verdict := range got {
		if want := s.committed[id] > s.mark; want != (verdict == Seen) {
			t.Fatalf("ID %d has verdict %d; committed at %d, mark %d", id, verdict, s.committed[id], s.mark)
		}
	}
}

func TestStoreMatchesAMap(t *testing.T) {
	var runsMost, covered int
	rapid.Check(t, func(t *rapid.T) {
		s := &story{model: model{committed: map[int]shard.Time{}}, fs: memfs.New(), keys: testKeys, now: epoch, window: time.Minute}
		s.pool = NewPool(rapid.SampledFrom([]int64{tinyBudget, 16 * tinyBudget}).Draw(t, "budget"))
		s.saved = s.clone()
		s.store = restored(t, memEnv(s.fs), s.pool, nil)
		defer func() {
			check(t, s.store.Close())
			if used := s.pool.UsedBytes(); used != 0 || s.pool.globalBytes.Load() != 0 {
				t.Fatalf("the pool still counts %d bytes", used)
			}
		}()
		t.Repeat(map[string]func(*rapid.T){
			"add": s.add, "add again": s.add, "add more": s.add,
			"forget": s.forget, "rotate": s.rotate, "compare": s.compare, "power cut": s.powerCut,
			"begin checkpoint": s.beginCheckpoint, "finish checkpoint": s.finishCheckpoint,
			"change window": func(t *rapid.T) {
				s.expire()
				s.window = rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, time.Minute, 100 * 24 * time.Hour}).Draw(t, "window")
			},
			"wait": func(t *rapid.T) {
				s.now = s.now.Add(rapid.SampledFrom([]time.Duration{time.Second, 40 * time.Second, 60 * 24 * time.Hour}).Draw(t, "wait"))
				s.expire()
			},
			"earlier mark": func(*rapid.T) { s.store.Expire(s.mark.Add(-time.Hour)) },
			"clear": func(t *rapid.T) {
				if rapid.IntRange(0, 3).Draw(t, "really") == 3 {
					check(t, s.store.Clear())
					clear(s.committed)
				}
			},
			"settle": func(*rapid.T) {
				runsMost = max(runsMost, s.store.Stats().Runs)
				if settle(s.store); s.store.global != nil {
					covered++
				}
			},
		})
		s.compare(t)
	})
	if runsMost < 2 || covered == 0 {
		t.Errorf("the stories reached only %d runs and %d global filters", runsMost, covered)
	}
}
