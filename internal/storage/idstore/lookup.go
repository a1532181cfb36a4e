package idstore

import (
	"runtime/debug"
	"slices"
	"sync"

	"github.com/oncelog/oncelog/internal/shard"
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
	index int
}

// scratch is a lookup's working memory, pooled so that an idle store holds none.
type scratch struct {
	probes  [probesMax]probe
	bucket  []byte
	firsts  []int32
	touched stamp
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Lookup returns a verdict for each ID of p, reusing buf's memory. It changes nothing.
// One call for a long list costs much less than a call for each ID.
func (s *Store) Lookup(p Prints, buf []Verdict) ([]Verdict, error) {
	return s.LookupAt(p, 0, buf)
}

// LookupAt is Lookup as it would answer after Expire(mark), for a query outside Apply.
func (s *Store) LookupAt(p Prints, mark shard.Time, buf []Verdict) ([]Verdict, error) {
	verdicts := slices.Grow(buf[:0], p.Len())[:p.Len()]
	clear(verdicts)
	sc := scratches.Get().(*scratch)
	defer scratches.Put(sc)
	if err := s.lookup(p, markOf(mark), verdicts, sc); err != nil {
		return nil, err
	}
	sc.markRepeats(p, verdicts)
	return verdicts, nil
}

func (s *Store) lookup(p Prints, mark stamp, verdicts []Verdict, sc *scratch) error {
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
				probes[i] = probe{f: f, mask: maskOf(f), index: from + i}
			}
			if err := s.probeLayers(probes, sc); err != nil {
				return err
			}
			for i := range probes {
				if probes[i].found > max(s.mark, mark) {
					verdicts[probes[i].index] = Seen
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
	passed := 0
	if s.global != nil {
		passed = s.global.sift(probes, sc)
	}
	for _, l := range slices.Backward(s.layers) {
		var err error
		switch {
		case l.run == nil:
			l.table.probe(probes, sc)
		case s.global == nil || l.order > s.global.through:
			err = l.run.probe(probes, sc)
		case passed > 0:
			err = l.run.probe(probes[:passed], sc)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// touch brings the probes' blocks into the cache. Go has no prefetch, but in a loop
// this short the processor waits for many misses at once.
func (b filter) touch(probes []probe, sc *scratch) {
	var touched byte
	for i := range probes {
		touched += b[scale(probes[i].f.Hi, len(b)/blockBytes)*blockBytes]
	}
	sc.touched = stamp(touched)
}

// sift moves the open probes that pass the filter to the front, and counts them.
func (b filter) sift(probes []probe, sc *scratch) (passed int) {
	b.touch(probes, sc)
	for i := range probes {
		if p := &probes[i]; p.mask.in(b.block(p.f)) && p.found == absent {
			probes[passed], *p = *p, probes[passed]
			passed++
		}
	}
	return passed
}

func (t *table) probe(probes []probe, sc *scratch) {
	var touched stamp // as in filter.touch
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
	r.filter.touch(probes, sc)
	for i := range probes {
		if p := &probes[i]; p.mask.in(r.filter.block(p.f)) && p.found == absent {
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
