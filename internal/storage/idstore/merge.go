package idstore

import (
	"errors"
	"math"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
)

const (
	// runsTarget is how many runs a store keeps. Each costs the lookup of a duplicate
	// a cache miss, and having fewer costs more rewriting.
	runsTarget = 16
	// No merge makes a run of more than a runShare'th of the store, since its expired
	// IDs keep their space until the last of them expires.
	runShare  = 5
	inputsMax = 8
	// smallRuns runs that together hold at most smallEntries are merged whatever the
	// target, so that a quiet shard has few files.
	smallRuns    = 4
	smallEntries = 1 << 14
)

var errStopped = errors.New("the store is closing")

// pickMerge chooses adjacent runs to merge, given their sizes, or returns an empty range.
// It prefers runs of equal size, as each entry rewritten then gains the most, and then small ones.
func pickMerge(sizes []int) (from, to int) {
	total := 0
	for _, n := range sizes {
		total += n
	}
	limit, inputsMin := smallEntries, smallRuns
	if len(sizes) > runsTarget {
		limit, inputsMin = min(max(total/runShare, smallEntries), runEntriesMax), 2
	}
	best := math.Inf(1)
	for i := range sizes {
		sum, largest := 0, 0
		for j := i; j < min(i+inputsMax, len(sizes)) && sum+sizes[j] <= limit; j++ {
			sum, largest = sum+sizes[j], max(largest, sizes[j])
			score := float64(largest+1) / float64(sum+1) * math.Pow(float64(sum+1), 0.1)
			if j+1-i >= inputsMin && score < best {
				best, from, to = score, i, j+1
			}
		}
	}
	return from, to
}

// mergeLayers replaces layers[from:to] with one run, releasing s.mu meanwhile.
func (s *Store) mergeLayers(from, to int) error {
	inputs := slices.Clone(s.layers[from:to])
	m := merge{store: s, mark: s.mark, oldest: from == 0}
	var bound contents
	for _, l := range inputs {
		m.paths = append(m.paths, l.run.path)
		m.bytes += l.run.size()
		bound.entries += l.run.entries
		if l.run.last > m.mark {
			bound.cover(max(l.run.first, m.mark+1), l.run.last)
		}
	}
	r, err := s.createRun(bound, m.fill)
	// Expiry may have dropped inputs meanwhile. It drops the oldest first.
	from = slices.Index(s.layers, inputs[0])
	switch {
	case err == nil && from >= 0:
		s.retire(from, from+len(inputs), &layer{run: r, order: inputs[len(inputs)-1].order})
		s.dropExpired()
	case err == nil:
		s.discard(&layer{run: r})
	case from >= 0:
		return err
	}
	s.sweep()
	return nil
}

// merge is the work of one merge, which runs without the store's lock.
type merge struct {
	store  *Store
	paths  []string // oldest first
	bytes  int64
	mark   stamp
	oldest bool // nothing lies below the inputs, so tombstones can go
}

type mergeInput struct {
	*scanner
	pending []slot
}

func (m *merge) fill(w *runWriter) error {
	fs := m.store.env.FS
	// Leave what is left of a nearly full disk to the journal and to sealing.
	if space, err := fs.Space(m.store.dir); err == nil && space.TotalBytes > 0 && space.FreeBytes < 2*m.bytes {
		return fault.New(fault.DiskFull, "merging needs %d bytes free, and the disk has %d", 2*m.bytes, space.FreeBytes)
	}
	var inputs []mergeInput
	for _, path := range m.paths {
		file, err := openRunFile(fs, path)
		if err != nil {
			return err
		}
		defer file.file.Close()
		in := mergeInput{scanner: newScanner(&file)}
		if in.pending, err = in.next(); err != nil {
			return err
		}
		if in.pending != nil {
			inputs = append(inputs, in)
		}
	}
	var previous slot
	for len(inputs) > 0 {
		i := least(inputs)
		in := &inputs[i]
		s := in.pending[0]
		hidden := s.f == previous.f && previous.at != absent
		if !hidden && (s.at > m.mark || s.at == tombstone && !m.oldest) {
			w.add(s)
		}
		previous = s
		if in.pending = in.pending[1:]; len(in.pending) > 0 {
			continue
		}
		if m.store.closing.Load() {
			return errStopped
		}
		var err error
		if in.pending, err = in.next(); err != nil {
			return err
		}
		if in.pending == nil {
			inputs = slices.Delete(inputs, i, i+1)
		}
	}
	return nil
}

// least returns the input with the least next fingerprint, and of equals the newest.
func least(inputs []mergeInput) int {
	// Comparing only the high halves compiles to conditional moves, where
	// branches would be mispredicted for nearly every entry.
	best, bestHi := 0, uint64(math.MaxUint64)
	for i := range inputs {
		hi := inputs[i].pending[0].f.Hi
		if hi <= bestHi {
			best = i
		}
		bestHi = min(bestHi, hi)
	}
	for i := len(inputs) - 1; i >= 0; i-- {
		if f := inputs[i].pending[0].f; f.Hi == bestHi && f.Lo < inputs[best].pending[0].f.Lo {
			best = i
		}
	}
	return best
}
