package idstore

import (
	"errors"
)

const (
	// gateEntriesPerBlock is a full gate's load: 10 bits an ID, which passes about one
	// absent ID in 70. A new gate is half full, and passes one in 2,000.
	gateEntriesPerBlock = 25
	// gateBytesMax bounds a node's gates, at some 400 million IDs. A store
	// that gets none probes each run's own filter.
	gateBytesMax = 1 << 30
	// gateStep is how many IDs are added to a gate in use for each hold of the store's lock.
	gateStep = 16384
)

// gate is one Bloom filter, in memory only, over all but the newest of a large store's runs.
// A new ID then costs one cache miss, where the runs' own filters cost one each. It is
// extended in the background, and built afresh when it is full or far too large.
type gate struct {
	filter
	room    int    // entries that it can still take
	through uint64 // it holds every layer whose order is at most this
}

func gateBytes(entries int) int { return (2*entries/gateEntriesPerBlock + 1) * blockBytes }

func (s *Store) sealed() []*layer { return s.layers[:len(s.layers)-s.frozen] }

// gated counts the oldest layers, which the gate holds.
func (s *Store) gated() (n int) {
	for s.gate != nil && n < len(s.layers) && s.layers[n].order <= s.gate.through {
		n++
	}
	return n
}

func entriesIn(runs []*layer) (entries int) {
	for _, l := range runs {
		entries += l.run.entries
	}
	return entries
}

// gateTask returns the work that the gate needs, or nil.
func (s *Store) gateTask() func() error {
	entries, ungated := entriesIn(s.sealed()), s.sealed()[s.gated():]
	switch {
	case len(ungated) == 0:
	case s.gate != nil && entriesIn(ungated) <= s.gate.room:
		return s.extendGate
	// The filters of a store of a few tables stay in the processor's cache.
	case entries > 2*s.pool.slotsMax && s.pool.gateBytes.Load()+int64(gateBytes(entries)) <= gateBytesMax:
		return s.buildGate
	case s.gate != nil:
		return func() error { s.setGate(nil); return nil }
	}
	return nil
}

// buildGate fills a new gate that no lookup can see yet, while the old one serves.
func (s *Store) buildGate() error {
	runs := s.sealed()
	g := &gate{room: entriesIn(runs), through: runs[len(runs)-1].order}
	if g.filter = allocate(gateBytes(g.room)); g.filter == nil {
		return errors.New("no memory for a filter")
	}
	s.pool.gateBytes.Add(int64(len(g.filter)))
	err := s.readRuns(runs, func(slots []slot) error {
		g.add(slots)
		return nil
	})
	if err != nil {
		s.freeGate(g)
		return err
	}
	s.setGate(g)
	s.shrinkGate()
	return nil
}

// extendGate adds the runs sealed since the gate was last brought up to date.
func (s *Store) extendGate() error {
	g, runs := s.gate, s.sealed()[s.gated():]
	through := runs[len(runs)-1].order
	g.room -= entriesIn(runs)
	err := s.readRuns(runs, func(slots []slot) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.gate != g {
			return errStopped
		}
		g.add(slots)
		return nil
	})
	if err == nil {
		g.through = through
	}
	return err
}

func (g *gate) add(slots []slot) {
	for _, slot := range slots {
		m := maskOf(slot.f)
		m.set(g.block(slot.f))
	}
}

// readRuns passes the entries of runs to visit, about gateStep at a time, releasing s.mu
// meanwhile. It opens them first, so a merge or expiry cannot take them away.
func (s *Store) readRuns(runs []*layer, visit func([]slot) error) error {
	var files []*runFile
	for _, l := range runs {
		file, err := openRunFile(s.env.FS, l.run.path)
		if err != nil {
			return err
		}
		defer file.file.Close()
		files = append(files, &file)
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	var step []slot
	for _, file := range files {
		for sc, more := newScanner(file), true; more; {
			slots, err := sc.next()
			if err != nil {
				return err
			}
			step, more = append(step, slots...), slots != nil
			if more && len(step) < gateStep {
				continue
			}
			if s.closing.Load() {
				return errStopped
			}
			if err := visit(step); err != nil {
				return err
			}
			step = step[:0]
		}
	}
	return nil
}

// shrinkGate drops a gate that expiry has left far too large.
func (s *Store) shrinkGate() {
	if s.gate != nil && len(s.gate.filter) > 2*gateBytes(entriesIn(s.sealed())) {
		s.setGate(nil)
	}
}

func (s *Store) setGate(g *gate) {
	if s.gate != nil {
		s.freeGate(s.gate)
	}
	s.gate = g
}

func (s *Store) freeGate(g *gate) {
	s.pool.gateBytes.Add(-int64(len(g.filter)))
	if err := unmap(g.filter); err != nil {
		s.warn("could not release a filter", err)
	}
}
