package idstore

import (
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
)

// What a shard needs to forget IDs that it cannot name: it finds them by when they were committed.

// CommitTime returns when ID i of p was committed, or zero if it is not remembered.
// It may run beside any other method.
func (s *Store) CommitTime(p Prints, i int) (shard.Time, error) {
	at, _, err := s.Recall(p, i)
	return at, err
}

// Recall is CommitTime that also says whether the ID was forgotten. A merge may drop the trace
// of that, so replicas need not agree on it.
func (s *Store) Recall(p Prints, i int) (_ shard.Time, forgotten bool, _ error) {
	sc := scratches.Get().(*scratch)
	defer scratches.Put(sc)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, false, s.err
	}
	for age := range p.Width {
		f := p.At(i, age)
		sc.probes[0] = probe{f: f, mask: maskOf(f)}
		if err := s.probeLayers(sc.probes[:1], sc); err != nil {
			return 0, false, err
		}
		if at := sc.probes[0].found; at > s.mark {
			return at.time(), false, nil
		}
		forgotten = forgotten || sc.probes[0].found == tombstone
	}
	return 0, forgotten, nil
}

// Committed visits the unexpired IDs that were committed between two times, both included.
// It may visit one twice, or one that has since been forgotten or committed again. It may run
// beside any other method, and visit must not call the store.
func (s *Store) Committed(from, to shard.Time, visit func(Fingerprint)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	first, last := max(stampOf(from), s.mark+1), stampOf(to)
	visitAll := func(slots []slot) error {
		for _, slot := range slots {
			if slot.at >= first && slot.at <= last {
				visit(slot.f)
			}
		}
		return nil
	}
	if s.active != nil {
		_ = visitAll(s.active.slots)
	}
	for _, l := range s.layers[len(s.sealed()):] {
		_ = visitAll(l.table.slots)
	}
	runs := slices.DeleteFunc(slices.Clone(s.sealed()), func(l *layer) bool { return l.run.last < first || l.run.first > last })
	return s.readRuns(runs, visitAll)
}

// ForgetPrint makes the ID with a fingerprint unseen.
func (s *Store) ForgetPrint(f Fingerprint) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.put(f, tombstone)
}
