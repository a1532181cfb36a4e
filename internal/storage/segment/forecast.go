package segment

import (
	"slices"

	"github.com/oncelog/oncelog/internal/storage/batch"
)

// A wrong forecast can end a segment early. So after one, staging pauses until the forecasts
// have been right for some bytes, and the pause doubles while they keep failing. Its bounds
// are multiples of the least that is staged.
const (
	pauseMin = 16
	pauseMax = 256
)

// Expected is what an entry that is not applied yet will probably append.
type Expected struct {
	Index, Term uint64
	Wall        int64
	// Batches take the next offsets, or with KeepsOffsets have their own. The term is their epoch.
	Batches      []byte
	KeepsOffsets bool
	// Next is the least that the next offset will be afterwards.
	Next int64
	// Altered says that only the sizes of the batches are known, and Unknown that nothing is.
	Altered, Unknown bool

	// Reference is set once the batches have been staged.
	Reference []byte
}

// forecast is what a log knows of the entries that are on their way to it.
type forecast struct {
	entries []*expectation // by index
	applied uint64

	applying *expectation
	ahead    []placement // those of applying's batches that Append has not come to
	bytes    int64       // appended by applying

	bytesMin         int64
	pause, pausedFor int64 // the length of the last pause, and what is left of it
	adopted          int64 // since then
}

type expectation struct {
	index, term uint64
	wall, next  int64
	unknown     bool
	batches     []placement
}

// placement is one expected batch. If it has been staged, hold is set.
type placement struct {
	size, offsets int64
	base          int64 // negative if it takes the next offset

	hold   *hold
	pos    int64
	header [batch.HeaderSize]byte
}

func newExpectation(x *Expected) *expectation {
	e := &expectation{index: x.Index, term: x.Term, wall: x.Wall, next: x.Next, unknown: x.Unknown}
	total := 0
	for b := range batch.All(x.Batches) {
		p := placement{size: int64(len(b)), offsets: int64(b.LastOffsetDelta()) + 1, base: -1}
		if x.KeepsOffsets {
			p.base = b.BaseOffset()
		}
		e.batches, total = append(e.batches, p), total+len(b)
	}
	e.unknown = e.unknown || total != len(x.Batches)
	return e
}

// forget drops the entries [i, j), which will not be applied as they were expected.
func (l *Log) forget(i, j int) {
	f := &l.forecast
	for _, e := range f.entries[i:j] {
		l.giveUp(e)
	}
	if i == 0 {
		clear(f.entries[:j])
		f.entries = f.entries[j:]
	} else {
		f.entries = slices.Delete(f.entries, i, j)
	}
}

// giveUp leaves an entry's staged batches unused, and reports whether it had any.
func (l *Log) giveUp(e *expectation) (had bool) {
	for i := range e.batches {
		if p := &e.batches[i]; p.hold != nil {
			if p.hold.durable {
				l.pool.copiedBytes.Add(p.size)
			}
			p.hold, had = nil, true
		}
	}
	return had
}

// before returns how many of the entries have an index below the one given.
func (f *forecast) before(index uint64) int {
	i, _ := slices.BinarySearchFunc(f.entries, index, func(e *expectation, index uint64) int { return int(int64(e.index - index)) })
	return i
}

// Applying says which entry the appends until Applied belong to.
func (l *Log) Applying(index, term uint64) {
	f := &l.forecast
	if f.applied = index; len(f.entries) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget(0, f.before(index))
	if len(f.entries) > 0 && f.entries[0].index == index {
		if e := f.entries[0]; e.term == term {
			f.applying, f.ahead, f.bytes = e, e.batches, 0
		} else {
			l.forget(0, len(f.entries))
		}
	}
}

// Applied follows Applying, and compares what happened with what was expected.
func (l *Log) Applied() {
	f := &l.forecast
	e := f.applying
	if e == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	expected := int64(0)
	for i := range e.batches {
		expected += e.batches[i].size
	}
	switch missed := l.giveUp(e); {
	case missed:
		// The later ones were placed behind this one, and would keep its bytes on the disk.
		for _, later := range f.entries {
			l.giveUp(later)
		}
		f.startPause()
	case e.unknown:
	case f.bytes != expected:
		f.pausedFor = f.pause
	default:
		f.pausedFor = max(f.pausedFor-f.bytes, 0)
	}
	l.forget(0, 1)
	f.applying, f.ahead = nil, nil
}

func (f *forecast) startPause() {
	if f.adopted >= pauseMax*f.bytesMin {
		f.pause = 0
	}
	f.pause = min(max(2*f.pause, pauseMin*f.bytesMin), pauseMax*f.bytesMin)
	f.pausedFor, f.adopted = f.pause, 0
}

// nextPlacement counts a batch that is being appended, and returns what was expected in its place, if anything.
func (f *forecast) nextPlacement(size int) (p *placement) {
	if f.bytes += int64(size); len(f.ahead) > 0 {
		p, f.ahead = &f.ahead[0], f.ahead[1:]
	}
	return p
}

// tip is where the next batch would go, if it fits there.
type tip struct {
	segment *segment // nil if it does not exist yet
	base    int64
	pos     int64 // zero if there is no active segment
	first   int64 // the time of the segment's first append
}

func (l *Log) tip() tip {
	if s := l.active(); s != nil {
		return tip{s, s.Base, s.End.Pos, s.FirstAppend}
	}
	return tip{}
}

// place returns where a batch goes when the log is at t, and whether it is there already, as
// staged tells. Append and Plan share it, so they agree as long as the forecast is right.
// Held bytes are never written over: a new segment starts instead.
func (l *Log) place(t tip, base, size, wall int64, staged func(s *segment, pos int64) bool) (_ tip, there bool) {
	fresh := tip{base: base, first: wall}
	if len(l.staged) > 0 {
		if t.segment != nil && staged(t.segment, t.pos) {
			return t, true
		}
		for _, s := range l.staged {
			if !s.unused() || s.Base != base {
				continue
			}
			if staged(s, 0) {
				return tip{s, base, 0, wall}, true
			}
			if s.holdOn(0, size) == nil {
				fresh.segment = s
			}
		}
	}
	if fresh.segment != nil || t.pos == 0 || t.pos+size > l.rollBytes || l.agedOut(t.first, wall) ||
		t.segment != nil && t.segment.holdOn(t.pos, t.pos+size) != nil {
		return fresh, false
	}
	return t, false
}

// startSegment returns an empty segment that is not in the log yet, with a name that no staged file has.
func (l *Log) startSegment(base int64) *segment {
	generation := uint64(0)
	if slices.ContainsFunc(l.staged, func(s *segment) bool { return s.Base == base }) {
		l.generation++
		generation = l.generation
	}
	return l.newSegment(newMeta(base, generation, l.pool.opts.MarkInterval))
}
