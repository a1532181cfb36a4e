package segment

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// journaled is an entry as a journal has it. Its position is its place in the journal, from one.
type journaled struct {
	Expected
	stores []byte // what applying it appends
}

// stager plays the engine's part for a log: it stages, applies, checkpoints and replays.
type stager struct {
	*harness
	journal []*journaled
	covered int          // by the last checkpoint
	tail    []*journaled // that was not applied by then
	waiting []*journaled
	index   uint64 // applied
	term    uint64
}

func (s *stager) newBatch() batch.Batch {
	value := make([]byte, 1+s.rng.IntN(700))
	for i := range value {
		value[i] = byte(s.rng.Uint32())
	}
	return batch.Build(nil, slices.Repeat([]record.Record{{Value: value}}, 1+s.rng.IntN(2)), batch.Options{})
}

// commit stages and journals some entries. With surprises, not all are stored as expected.
func (s *stager) commit(surprises bool) {
	entries := make([]Expected, 1+s.rng.IntN(3))
	for i := range entries {
		entries[i] = Expected{Index: s.index + uint64(len(s.waiting)+i+1), Term: s.term, Batches: s.newBatch(), Altered: s.rng.IntN(5) == 0}
		if s.rng.IntN(4) == 0 {
			entries[i].Batches = append(entries[i].Batches, s.newBatch()...)
		}
	}
	position := uint64(len(s.journal) + len(entries))
	if plan := s.log.Plan(Upcoming{Entries: entries, Position: position, Applied: s.index, Next: s.end, BytesMin: 1 + s.rng.IntN(100)}); plan != nil {
		check(s.t, plan.Write())
	}
	for _, x := range entries {
		e := &journaled{x, x.Batches}
		if surprises && s.rng.IntN(8) == 0 {
			e.stores = [][]byte{nil, s.newBatch()}[s.rng.IntN(2)]
		}
		s.journal, s.waiting = append(s.journal, e), append(s.waiting, e)
	}
}

func (s *stager) apply() {
	if len(s.waiting) == 0 {
		return
	}
	e := s.waiting[0]
	s.waiting, s.index = s.waiting[1:], e.Index
	s.log.Applying(e.Index, e.Term)
	defer s.log.Applied()
	for b := range batch.All(bytes.Clone(e.stores)) {
		check(s.t, s.log.Append(b, s.end, int32(e.Term), 0))
		b.SetBaseOffset(s.end)
		b.SetLeaderEpoch(int32(e.Term))
		s.batches, s.end = append(s.batches, b), b.NextOffset()
	}
}

// save checkpoints, and goes on to write between the capture and the release.
func (s *stager) save() {
	cp, err := s.log.Checkpoint()
	check(s.t, err)
	captured, covered, tail := s.clone(), len(s.journal), slices.Clone(s.waiting)
	s.commit(false)
	state, err := cp.Sync()
	check(s.t, err)
	s.saved, s.savedState, s.covered, s.tail = captured, state, covered, tail
	s.log.Release(uint64(covered))
	cp.Done(true)
}

// checkReferences restores an image of the disk, and loads what the journal refers to.
func (s *stager) checkReferences(disk *memfs.FS) *Log {
	l := New(disk, dir, s.pool)
	s.t.Cleanup(func() { _ = l.Close() })
	l.SetLimits(2000, 0)
	for i, e := range s.journal[s.covered:] {
		check(s.t, l.Hold(uint64(s.covered+i+1), e.Reference))
	}
	check(s.t, l.Restore(s.savedState))
	s.load(l)
	return l
}

func (s *stager) load(l *Log) {
	for _, e := range s.journal[s.covered:] {
		if got, err := l.Load(nil, e.Reference); e.Reference != nil && (err != nil || !bytes.Equal(got, e.Batches)) {
			s.t.Fatalf("the reference of entry %d gives %d bytes for %d, and %v", e.Index, len(got), len(e.Batches), err)
		}
	}
}

// crash replays up to the entry that was applied, as Raft would.
func (s *stager) crash() {
	applied := s.index
	check(s.t, s.log.Close())
	s.fs = s.fs.Image(memfs.Loss(s.rng.IntN(3)), s.rng.Uint64())
	s.log, s.model, s.waiting = s.checkReferences(s.fs), s.saved.clone(), slices.Clone(s.tail)
	for _, e := range s.journal[s.covered:] {
		s.waiting = append(slices.DeleteFunc(s.waiting, func(old *journaled) bool { return old.Index >= e.Index }), e)
	}
	for len(s.waiting) > 0 && s.waiting[0].Index <= applied {
		s.apply()
	}
	s.load(s.log)
}

func (s *stager) checkBatches() {
	var got []batch.Batch
	check(s.t, s.log.Scan(0, s.end, func(b batch.Batch) error {
		got = append(got, bytes.Clone(b))
		return nil
	}))
	if !slices.EqualFunc(got, s.batches, func(a, b batch.Batch) bool { return bytes.Equal(a, b) }) {
		s.t.Fatalf("the log has %d batches, which are not the model's %d", len(got), len(s.batches))
	}
}

// TestHeldBytesSurviveEverything mixes staging with wrong forecasts, replaced entries, rolls,
// retention, compaction, checkpoints and crashes. Each reference must load after each step.
func TestHeldBytesSurviveEverything(t *testing.T) {
	var total PoolStats
	for seed := range uint64(20) {
		s := &stager{harness: newHarness(t, seed, tiny), term: 1}
		replace := func() {
			s.waiting, s.term = s.waiting[:s.rng.IntN(len(s.waiting)+1)], s.term+1
			s.commit(false)
		}
		steps := append(slices.Repeat([]func(){func() { s.commit(true) }, s.apply, s.apply, s.apply}, 4), replace, s.save, s.crash,
			func() { check(t, s.log.Roll()) }, func() { check(t, s.drop()) }, func() { check(t, s.rewrite()) })
		for range 120 {
			steps[s.rng.IntN(len(steps))]()
			s.checkBatches()
			check(t, s.checkReferences(s.fs.Image(memfs.TearUnsynced, seed)).Close())
		}

		// In the end the files hold the log and nothing else.
		for range 2 {
			for len(s.waiting) > 0 {
				s.apply()
			}
			cp, err := s.log.Checkpoint()
			check(t, err)
			_, err = cp.Sync()
			check(t, err)
			s.log.Release(uint64(len(s.journal)))
			cp.Done(true)
		}
		size := int64(0)
		check(t, vfs.Walk(s.fs, "data", func(path string, n int64) error {
			if path[len(path)-len(LogSuffix):] == LogSuffix {
				size += n
			}
			return nil
		}))
		if size != s.log.Size() {
			t.Fatalf("seed %d: the files have %d bytes, and the log %d", seed, size, s.log.Size())
		}
		stats := s.pool.Stats()
		total.AdoptedBytes, total.CopiedBytes = total.AdoptedBytes+stats.AdoptedBytes, total.CopiedBytes+stats.CopiedBytes
	}
	if total.CopiedBytes == 0 || total.AdoptedBytes < total.CopiedBytes {
		t.Errorf("the runs count %+v", total)
	}
}

func TestRightForecastsAreAllAdopted(t *testing.T) {
	s := &stager{harness: newHarness(t, 1, tiny), term: 1}
	for range 200 {
		[]func(){func() { s.commit(false) }, s.apply, s.apply, s.apply, s.save}[s.rng.IntN(5)]()
	}
	for len(s.waiting) > 0 {
		s.apply()
	}
	s.checkBatches()
	if got := s.pool.Stats(); got.AdoptedBytes != got.StagedBytes || got.StagedBytes < s.log.Size()/2 {
		t.Errorf("a log of %d bytes counts %+v", s.log.Size(), got)
	}
}

// Erasure succeeds once no checkpoint is needed, so it must hear of refused bytes that are still in a file.
func TestStagedBytesThatCannotBeRemovedAreReported(t *testing.T) {
	for stored, op := range []memfs.Op{memfs.OpRemove, memfs.OpTruncate} {
		s := &stager{harness: newHarness(t, 1, tiny), term: 1}
		s.log.SetLimits(1<<20, 0)
		for i := range stored + 1 {
			entries := []Expected{{Index: s.index + 1, Term: 1, Batches: s.newBatch()}}
			check(t, s.log.Plan(Upcoming{Entries: entries, Position: 1, Applied: s.index, Next: s.end, BytesMin: 1}).Write())
			if s.waiting = []*journaled{{Expected: entries[0]}}; i < stored {
				s.waiting[0].stores = entries[0].Batches
			}
			s.apply()
		}
		s.fs.SetHook(func(step memfs.Step) error {
			if step.Op == op {
				return errors.New("input/output error")
			}
			return nil
		})
		if s.log.Release(1); !s.log.NeedsCheckpoint() || !s.log.Droppable(0) {
			t.Errorf("a failure to %v goes unreported", op)
		}
		s.fs.SetHook(nil)
		s.log.Release(1)
		size := int64(0)
		check(t, vfs.Walk(s.fs, "data", func(_ string, n int64) error {
			size += n
			return nil
		}))
		if s.log.NeedsCheckpoint() || size != s.log.Size() {
			t.Errorf("after the next %v the files have %d bytes, and the log %d", op, size, s.log.Size())
		}
	}
}

func FuzzReference(f *testing.F) {
	s := &stager{harness: newHarness(f, 1, tiny), term: 1}
	for range 3 {
		s.commit(false)
	}
	for _, e := range s.journal {
		f.Add(e.Reference)
	}
	f.Fuzz(func(t *testing.T, reference []byte) {
		l := holding(s.fs, dir, [][]byte{reference})
		defer l.Close()
		data, err := l.Load(nil, reference)
		if err != nil && !errors.Is(err, fault.Damaged) {
			t.Fatal(err)
		}
		for b := range batch.All(data) {
			if _, bad := batch.Check(b); bad != nil && err == nil {
				t.Fatal(bad)
			}
		}
	})
}
