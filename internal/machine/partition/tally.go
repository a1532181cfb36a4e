package partition

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Tally counts the committed records in ranges, as Backlog does, but reads only so much of the log. It
// keeps what it has counted for the next call, and estimates the rest from its segments' totals.
var Tally = shard.DefineQuery[TallyRequest, TallyReply](&requests, 0x0268, "partition.Tally", (*Partition).Tally).Since(shard.Rules2)

const (
	// tallyStepBytes is about how much of a segment lies between two kept counts.
	tallyStepBytes = 256 << 10
	// readCostMin is the least that a read is charged, and readExcessMax how far the last may pass the budget.
	readCostMin, readExcessMax = 16 << 10, 1 << 20
	// tallyMarksMax is how many counts a partition keeps. Beyond it, those that the last call did not need go.
	tallyMarksMax = 8192
)

// TallyRequest lists the ranges to count, and about how many bytes may be read for them.
type TallyRequest struct {
	Spans     []Span `cbor:"1,keyasint,omitempty"`
	ReadBytes int64  `cbor:"2,keyasint,omitempty"`
}

// TallyReply has a count for each range.
type TallyReply struct {
	Records []int64 `cbor:"1,keyasint,omitempty"`
	Ends    Ends    `cbor:"2,keyasint"`
}

// tallies is what a replica has counted at one isolation level. It covers only offsets that a
// reader of that level sees, so it holds until a segment is rewritten.
type tallies struct {
	mu       sync.Mutex
	segments map[segmentName]*segmentTally
}

type segmentName struct {
	base       int64
	generation uint64
}

type segmentTally struct {
	marks     []tallyMark // rising, from the segment's base
	whole     tallyMark   // at the segment's end, once that was counted
	checkedTo int64       // how far hasAborts is known
	hasAborts bool
	needed    bool // the last call used marks
}

// tallyMark says how many records a segment has below an offset.
type tallyMark struct{ offset, records int64 }

// tallying is one call of Tally. After an error its counts mean nothing.
type tallying struct {
	ctx    context.Context
	p      *Partition
	view   view
	budget int64
	err    error

	uncommitted bool // the records of open and aborted transactions count
}

// Tally answers the Tally message from this replica.
func (p *Partition) Tally(ctx context.Context, req *TallyRequest) (*TallyReply, error) {
	return p.tally(ctx, req, false)
}

func (p *Partition) tally(ctx context.Context, req *TallyRequest, uncommitted bool) (*TallyReply, error) {
	all := &p.tallies
	if uncommitted {
		all = &p.uncommittedTallies
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	t := &tallying{ctx: ctx, p: p, view: p.show(), budget: req.ReadBytes, uncommitted: uncommitted}
	ends, segments := t.view.Ends, p.log.Segments()
	t.view.Ends.Start = 0 // A segment is counted from its base, even if the log starts later.
	kept := all.of(segments)

	counts := map[Span]int64{}
	for _, span := range req.Spans {
		counts[span] = 0
	}
	// The shortest lags come first, since an estimate would be most wrong for them.
	for _, span := range slices.SortedFunc(maps.Keys(counts), func(a, b Span) int { return cmp.Compare(b.From, a.From) }) {
		from, to := max(span.From, ends.Start), ends.End(!uncommitted)
		if span.To >= 0 {
			to = min(to, span.To)
		}
		i, _ := slices.BinarySearchFunc(segments, from+1, func(s segment.Info, end int64) int { return cmp.Compare(s.End, end) })
		for ; i < len(segments) && segments[i].Base < to; i++ {
			s := &segments[i]
			counts[span] += t.count(s, kept[i], max(from, s.Base), min(to, s.End))
		}
	}
	reply := &TallyReply{Ends: ends}
	for _, span := range req.Spans {
		reply.Records = append(reply.Records, counts[span])
	}
	return reply, t.err
}

// of returns a tally for each segment, and drops what is no longer worth keeping.
func (all *tallies) of(segments []segment.Info) []*segmentTally {
	kept, byName, marks := make([]*segmentTally, len(segments)), map[segmentName]*segmentTally{}, 0
	for i, s := range segments {
		name := segmentName{s.Base, s.Generation}
		if kept[i] = all.segments[name]; kept[i] == nil {
			kept[i] = &segmentTally{marks: []tallyMark{{offset: s.Base}}, checkedTo: s.Base}
		}
		byName[name], marks = kept[i], marks+len(kept[i].marks)
	}
	for _, k := range kept {
		if marks > tallyMarksMax && !k.needed {
			k.marks = slices.Clone(k.marks[:1])
		}
		k.needed = false
	}
	all.segments = byName
	return kept
}

// count counts [from, to) of one segment.
func (t *tallying) count(s *segment.Info, k *segmentTally, from, to int64) int64 {
	if from >= to || !t.view.Compacted && from >= t.view.DenseFrom {
		return max(0, to-from)
	}
	if from > s.Base || to < s.End {
		// Reading the range itself leaves nothing for the next call, so it is only for when that is much cheaper.
		if to-from <= stepOffsets(s) || to-from < (from-k.marks[len(k.marks)-1].offset)/2 {
			if records, ok := t.read(from, to); ok {
				return records
			}
		}
	}
	return max(0, t.below(s, k, to)-t.below(s, k, from))
}

// stepOffsets returns how many of a segment's offsets take tallyStepBytes, on average.
func stepOffsets(s *segment.Info) int64 {
	return max(1, int64(float64(s.End-s.Base)*min(1, tallyStepBytes/float64(max(s.Bytes, 1)))))
}

// below counts a segment's records below an offset, which is at most the end that their readers see.
func (t *tallying) below(s *segment.Info, k *segmentTally, offset int64) int64 {
	switch {
	case offset == s.Base:
		return 0
	case offset == k.whole.offset:
		return k.whole.records
	case offset == s.End && (t.uncommitted || !t.hasAborts(s, k)):
		return s.Records
	}
	k.needed = true
	for step := stepOffsets(s); step > 0 && t.budget > 0; {
		last := k.marks[len(k.marks)-1]
		if offset-last.offset <= step {
			break
		}
		if records, ok := t.read(last.offset, last.offset+step); ok {
			k.marks = append(k.marks, tallyMark{last.offset + step, last.records + records})
		} else {
			step /= 2
		}
	}
	i, _ := slices.BinarySearchFunc(k.marks, offset+1, func(m tallyMark, past int64) int { return cmp.Compare(m.offset, past) })
	before, after := k.marks[i-1], tallyMark{s.End, s.Records}
	if records, ok := t.read(before.offset, offset); ok {
		if offset == s.End {
			k.whole = tallyMark{offset, before.records + records}
		}
		return before.records + records
	}
	if i < len(k.marks) {
		after = k.marks[i]
	}
	share := min(1, float64(after.records-before.records)/float64(after.offset-before.offset))
	return before.records + int64(math.Round(share*float64(offset-before.offset)))
}

// hasAborts reports whether an aborted transaction reaches into a segment that is stable to its end.
func (t *tallying) hasAborts(s *segment.Info, k *segmentTally) bool {
	if !k.hasAborts && k.checkedTo < s.End && t.err == nil {
		aborted, err := t.p.log.Aborted(k.checkedTo, s.End)
		if t.err = err; err == nil {
			k.checkedTo, k.hasAborts = s.End, len(aborted) > 0
		}
	}
	return k.hasAborts
}

// read counts a range from its batches, if the budget allows.
func (t *tallying) read(from, to int64) (records int64, ok bool) {
	sparseTo := to
	if !t.view.Compacted {
		sparseTo = min(to, t.view.DenseFrom)
	}
	if from >= sparseTo {
		return to - from, true
	}
	if t.budget <= 0 || t.err != nil {
		return 0, false
	}
	bytes, err := t.p.bytesBetween(from, sparseTo)
	if t.err = err; err != nil || bytes > t.budget+readExcessMax {
		return 0, false
	}
	t.budget -= max(bytes, readCostMin)
	counted, err := t.p.skipForward(t.ctx, &t.view, from, to, math.MaxInt64, !t.uncommitted)
	t.err = err
	return counted.Skipped, err == nil
}
