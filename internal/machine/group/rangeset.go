package group

import (
	"errors"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/oncelog/oncelog/internal/base/codec"
)

const chunkRangesMax = 256

// rangeSet is a sorted set of ranges that neither overlap nor touch. It is kept in chunks
// that a snapshot shares, so a snapshot of a million ranges copies a few thousand pointers,
// and a later change copies only the chunk that it falls in. The zero value is empty.
type rangeSet struct {
	chunks  []*chunk // none is empty
	count   int      // ranges
	covered int64    // offsets
	version uint64   // chunks of an earlier version are shared, and so read-only
}

type chunk struct {
	version uint64
	ranges  []Range
}

// snapshot returns a set that later changes to s do not affect, nor the reverse.
func (s *rangeSet) snapshot() rangeSet {
	s.version++
	c := *s
	c.chunks = slices.Clone(s.chunks)
	return c
}

// locate finds the first range that ends at or past offset. With none, ci is len(s.chunks).
func (s *rangeSet) locate(offset int64) (ci, ri int) {
	ci = sort.Search(len(s.chunks), func(i int) bool {
		ranges := s.chunks[i].ranges
		return ranges[len(ranges)-1].To >= offset
	})
	if ci < len(s.chunks) {
		ranges := s.chunks[ci].ranges
		ri = sort.Search(len(ranges), func(i int) bool { return ranges[i].To >= offset })
	}
	return ci, ri
}

func (s *rangeSet) writable(ci int) *chunk {
	if c := s.chunks[ci]; c.version != s.version {
		s.chunks[ci] = &chunk{version: s.version, ranges: slices.Clone(c.ranges)}
	}
	return s.chunks[ci]
}

// take removes the ranges that overlap or touch r, and returns their union with it.
func (s *rangeSet) take(r Range) Range {
	ci, ri := s.locate(r.From)
	for ci < len(s.chunks) && s.chunks[ci].ranges[ri].From <= r.To {
		c, end := s.writable(ci), ri
		for ; end < len(c.ranges) && c.ranges[end].From <= r.To; end++ {
			old := c.ranges[end]
			r.From, r.To = min(r.From, old.From), max(r.To, old.To)
			s.count--
			s.covered -= old.To - old.From
		}
		c.ranges = slices.Delete(c.ranges, ri, end)
		if len(c.ranges) == 0 {
			s.chunks = slices.Delete(s.chunks, ci, ci+1)
		} else {
			if len(c.ranges) < cap(c.ranges)/4 {
				c.ranges = slices.Clone(c.ranges)
			}
			ci++
		}
		ri = 0
	}
	return r
}

// add puts a range that is not empty into the set.
func (s *rangeSet) add(r Range) {
	r = s.take(r)
	s.count++
	s.covered += r.To - r.From
	ci, ri := s.locate(r.From)
	if ci == len(s.chunks) {
		if ci == 0 || len(s.chunks[ci-1].ranges) == chunkRangesMax {
			s.chunks = append(s.chunks, &chunk{version: s.version, ranges: []Range{r}})
			return
		}
		ci--
		ri = len(s.chunks[ci].ranges)
	}
	c := s.writable(ci)
	c.ranges = slices.Insert(c.ranges, ri, r)
	if len(c.ranges) > chunkRangesMax {
		half := len(c.ranges) / 2
		s.chunks = slices.Insert(s.chunks, ci+1, &chunk{version: s.version, ranges: slices.Clone(c.ranges[half:])})
		c.ranges = slices.Clone(c.ranges[:half])
	}
}

// dropThrough removes the ranges that begin at or below offset, and returns
// the first offset at or past it that they did not cover.
func (s *rangeSet) dropThrough(offset int64) int64 {
	return s.take(Range{From: math.MinInt64, To: offset}).To
}

// skip returns the first offset at or past offset that is not in the set.
func (s *rangeSet) skip(offset int64) int64 {
	if ci, ri := s.locate(offset); ci < len(s.chunks) && s.chunks[ci].ranges[ri].From <= offset {
		return s.chunks[ci].ranges[ri].To
	}
	return offset
}

// endBefore returns the end of the last range that ends at or below offset.
func (s *rangeSet) endBefore(offset int64) (end int64, ok bool) {
	switch ci, ri := s.locate(offset + 1); {
	case ri > 0:
		return s.chunks[ci].ranges[ri-1].To, true
	case ci > 0:
		ranges := s.chunks[ci-1].ranges
		return ranges[len(ranges)-1].To, true
	}
	return 0, false
}

// from yields, in order, the ranges that end at or past offset.
func (s *rangeSet) from(offset int64) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		for ci, ri := s.locate(offset); ci < len(s.chunks); ci, ri = ci+1, 0 {
			for _, r := range s.chunks[ci].ranges[ri:] {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// encode writes each range as two varints: its distance from the one before, and its length.
func (s *rangeSet) encode() []byte {
	if s.count == 0 {
		return nil
	}
	out := make([]byte, 0, 2*s.count)
	var last int64
	for r := range s.from(0) {
		out = codec.AppendUints(out, uint64(r.From-last), uint64(r.To-r.From))
		last = r.To
	}
	return out
}

var errRanges = errors.New("malformed list of acknowledged ranges")

func decodeRanges(data []byte) (rangeSet, error) {
	var s rangeSet
	var last int64
	for d := (codec.Decoder{Data: data}); len(d.Data) > 0; {
		var bounds [2]int64
		for i := range bounds {
			step := d.Uint()
			if d.Err() != nil || step > uint64(math.MaxInt64-last) || step == 0 && (i == 1 || s.count > 0) {
				return rangeSet{}, errRanges
			}
			last += int64(step)
			bounds[i] = last
		}
		s.add(Range{From: bounds[0], To: bounds[1]})
	}
	return s, nil
}
