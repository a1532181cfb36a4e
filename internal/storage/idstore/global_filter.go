package idstore

import (
	"errors"
)

const (
	// globalEntriesPerBlock is a full global filter's load: 10 bits an ID, which passes about one
	// absent ID in 70. A new global filter is half full, and passes one in 2,000.
	globalEntriesPerBlock = 25
	// globalBytesMax bounds a node's global filters, at some 400 million IDs. A store
	// that gets none probes each run's own filter.
	globalBytesMax = 1 << 30
	// globalStep is how many IDs are added to a global filter in use for each hold of the store's lock.
	globalStep = 16384
)

// globalFilter is one Bloom filter, in memory only, over all but the newest of a large store's runs.
// A new ID then costs one cache miss, where the runs' own filters cost one each. It is
// extended in the background, and built afresh when it is full or far too large.
type globalFilter struct {
	filter
	room    int    // entries that it can still take
	through uint64 // it holds every layer whose order is at most this
}

func globalBytes(entries int) int { return (2*entries/globalEntriesPerBlock + 1) * blockBytes }

func (s *Store) sealed() []*layer { return s.layers[:len(s.layers)-s.frozen] }

// covered counts the oldest layers, which the global filter holds.
func (s *Store) covered() (n int) {
	for s.global != nil && n < len(s.layers) && s.layers[n].order <= s.global.through {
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

// globalFilterTask returns the work that the global filter needs, or nil.
func (s *Store) globalFilterTask() func() error {
	entries, uncovered := entriesIn(s.sealed()), s.sealed()[s.covered():]
	switch {
	case len(uncovered) == 0:
	case s.global != nil && entriesIn(uncovered) <= s.global.room:
		return s.extendGlobal
	// The filters of a store of a few tables stay in the processor's cache.
	case entries > 2*s.pool.slotsMax && s.pool.globalBytes.Load()+int64(globalBytes(entries)) <= globalBytesMax:
		return s.buildGlobal
	case s.global != nil:
		return func() error { s.setGlobal(nil); return nil }
	}
	return nil
}

// buildGlobal fills a new global filter that no lookup can see yet, while the old one serves.
func (s *Store) buildGlobal() error {
	runs := s.sealed()
	g := &globalFilter{room: entriesIn(runs), through: runs[len(runs)-1].order}
	if g.filter = allocate(globalBytes(g.room)); g.filter == nil {
		return errors.New("no memory for a filter")
	}
	s.pool.globalBytes.Add(int64(len(g.filter)))
	err := s.readRuns(runs, func(slots []slot) error {
		g.add(slots)
		return nil
	})
	if err != nil {
		s.freeGlobal(g)
		return err
	}
	s.setGlobal(g)
	s.shrinkGlobal()
	return nil
}

// extendGlobal adds the runs sealed since the global filter was last brought up to date.
func (s *Store) extendGlobal() error {
	g, runs := s.global, s.sealed()[s.covered():]
	through := runs[len(runs)-1].order
	g.room -= entriesIn(runs)
	err := s.readRuns(runs, func(slots []slot) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.global != g {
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

func (g *globalFilter) add(slots []slot) {
	for _, slot := range slots {
		m := maskOf(slot.f)
		m.set(g.block(slot.f))
	}
}

// readRuns passes the entries of runs to visit, about globalStep at a time, releasing s.mu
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
			if more && len(step) < globalStep {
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

// shrinkGlobal drops a global filter that expiry has left far too large.
func (s *Store) shrinkGlobal() {
	if s.global != nil && len(s.global.filter) > 2*globalBytes(entriesIn(s.sealed())) {
		s.setGlobal(nil)
	}
}

func (s *Store) setGlobal(g *globalFilter) {
	if s.global != nil {
		s.freeGlobal(s.global)
	}
	s.global = g
}

func (s *Store) freeGlobal(g *globalFilter) {
	s.pool.globalBytes.Add(-int64(len(g.filter)))
	if err := unmap(g.filter); err != nil {
		s.warn("could not release a filter", err)
	}
}
