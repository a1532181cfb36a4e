package idstore

import (
	"runtime/debug"
	"slices"
	"sync"
)

// Verdict is what the store knows of one ID in a list.
type Verdict uint8

// The verdicts.
const (
	// Unseen is an ID that was never added, or has expired or been forgotten.
	Unseen Verdict = iota
	// Seen is an ID within its window.
	Seen
	// Repeat is an ID that is Unseen earlier in the same list.
	Repeat
)

// probesMax is how many IDs go through the layers together: enough to
// overlap their cache misses, and few enough to stay in the first cache.
const probesMax = 256

type probe struct {
	f     Fingerprint
	mask  mask
	found stamp
}

// scratch is a lookup's working memory, pooled so that an idle store holds none.
type scratch struct {
	probes  [probesMax]probe
	hits    [probesMax]uint16
	bucket  []byte
	firsts  []int32
	touched stamp
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Lookup returns a verdict for each ID of p, reusing buf's memory. It changes nothing.
// One call for a long list costs much less than a call for each ID.
func (s *Store) Lookup(p Prints, buf []Verdict) ([]Verdict, error) {
	verdicts := slices.Grow(buf[:0], p.Len())[:p.Len()]
	clear(verdicts)
	sc := scratches.Get().(*scratch)
	defer scratches.Put(sc)
	if err := s.lookup(p, verdicts, sc); err != nil {
		return nil, err
	}
	sc.markRepeats(p, verdicts)
	return verdicts, nil
}

func (s *Store) lookup(p Prints, verdicts []Verdict, sc *scratch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	for age := range p.Width {
		if !s.inUse(p.Generation - Generation(age)) {
			continue
		}
		for from := 0; from < len(verdicts); from += probesMax {
			probes := sc.probes[:min(probesMax, len(verdicts)-from)]
			for i := range probes {
				f := p.At(from+i, age)
				probes[i] = probe{f: f, mask: maskOf(f)}
			}
			if err := s.probeLayers(probes, sc); err != nil {
				return err
			}
			for i := range probes {
				if probes[i].found > s.mark {
					verdicts[from+i] = Seen
				}
			}
		}
	}
	return nil
}

func (s *Store) probeLayers(probes []probe, sc *scratch) error {
	if s.active != nil {
		s.active.probe(probes, sc)
	}
	for _, l := range slices.Backward(s.layers) {
		if l.run == nil {
			l.table.probe(probes, sc)
		} else if err := l.run.probe(probes, sc); err != nil {
			return err
		}
	}
	return nil
}

func (t *table) probe(probes []probe, sc *scratch) {
	// Go has no prefetch. This loop does that work: it has no branch to wait on.
	var touched stamp
	for i := range probes {
		home := scale(probes[i].f.Hi, t.homes)
		touched += t.slots[home].at + t.slots[home+2].at
	}
	sc.touched = touched
	for i := range probes {
		if p := &probes[i]; p.found == absent {
			p.found = t.get(p.f)
		}
	}
}

func (r *run) probe(probes []probe, sc *scratch) (err error) {
	defer r.catchFault(debug.SetPanicOnFault(true), &err)
	hits := sc.hits[:0]
	for i := range probes {
		if p := &probes[i]; p.mask.in(r.block(p.f)) {
			hits = append(hits, uint16(i))
		}
	}
	for _, i := range hits {
		if p := &probes[i]; p.found == absent {
			if p.found, err = r.get(p.f, &sc.bucket); err != nil {
				return err
			}
		}
	}
	return nil
}

// markRepeats turns all but the first Unseen verdict for each ID into Repeat.
func (sc *scratch) markRepeats(p Prints, verdicts []Verdict) {
	if len(verdicts) < 2 {
		return
	}
	size := 4 * len(verdicts)
	sc.firsts = slices.Grow(sc.firsts[:0], size)[:size]
	clear(sc.firsts)
	for i, v := range verdicts {
		if v != Unseen {
			continue
		}
		f := p.At(i, 0)
		at := scale(f.Lo, size)
		for sc.firsts[at] != 0 && p.At(int(sc.firsts[at]-1), 0) != f {
			if at++; at == size {
				at = 0
			}
		}
		if sc.firsts[at] != 0 {
			verdicts[i] = Repeat
		} else {
			sc.firsts[at] = int32(i + 1)
		}
	}
}
