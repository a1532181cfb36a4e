package broker

import (
	"bytes"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Selection says which of a topic's records to read.
type Selection struct {
	Partitions []int32         // nil is all
	From, To   record.Position // half-open; unset are the earliest and the end
	Last       int64           // only the newest so many of what the rest selects; zero is all
	Key        []byte          // only records with this key; nil is any
	Follow     bool            // wait for more at the end, until To if that is set
	// Uncommitted includes the records of open and aborted transactions.
	Uncommitted bool
	// ValueContains keeps only the records whose value has these bytes, and WithoutID only those that have no ID.
	ValueContains []byte
	WithoutID     bool

	// Resume and Ends continue an earlier Reader: they are its Starts, moved past what
	// was received, and its Ends. They replace From and Last.
	Resume, Ends map[int32]int64
}

// searches reports whether the selection looks at what records hold.
func (sel *Selection) searches() bool {
	return sel.Key != nil || len(sel.ValueContains) > 0 || sel.WithoutID
}

func (sel *Selection) matches(rec *record.Record) bool {
	return (sel.Key == nil || rec.Key != nil && bytes.Equal(rec.Key, sel.Key)) &&
		(!sel.WithoutID || len(rec.ID) == 0) && bytes.Contains(rec.Value, sel.ValueContains)
}

// Reader is a Selection resolved to offsets.
type Reader struct {
	b     *partitionOps
	topic *meta.Topic
	sel   Selection
	spans []*span
	// counted is set if buffers are charged to an account, and so must be measured.
	counted bool
	// pauseAt, unless it is zero, is when a search ends with errPaused.
	pauseAt time.Time
}

// unbounded is the end of a span that is followed for ever.
const unbounded = -1

// span is what is left to read of one partition.
type span struct {
	p        Partition
	next, to int64
	// end is where the partition ended when it was selected, or to if that is less.
	end int64
	// fromStart is set until the first read of a reader that wants the earliest record there is.
	fromStart bool
	// notBefore and until stand in for positions at times that no record had reached.
	notBefore, until time.Time
	buffered         []record.Record
	spare            []record.Record // the last reply's, for the next to overwrite
	bytes            int             // the last reply's footprint
}

// Select resolves a selection. Records appended later are read only with Follow.
func (b *partitionOps) Select(ctx context.Context, t *meta.Topic, sel Selection) (*Reader, error) {
	if err := b.Authorize(ctx, acl.Read, acl.Topic(t.Name)); err != nil {
		return nil, err
	}
	if sel.Last < 0 {
		return nil, fault.New(fault.InvalidRequest, "last must not be negative, and is %d", sel.Last)
	}
	for _, pos := range []record.Position{sel.From, sel.To} {
		if pos.Kind == record.PositionOffset && pos.Value < 0 {
			return nil, fault.New(fault.InvalidRequest, "an offset must not be negative, and one is %d", pos.Value)
		}
	}
	r := &Reader{b: b, topic: t, sel: sel, counted: budget.Counts(ctx)}
	partitions := PartitionsOf(t)
	if sel.Partitions != nil {
		partitions = nil
		for _, index := range slices.Compact(slices.Sorted(slices.Values(sel.Partitions))) {
			p, err := PartitionOf(t, index)
			if err != nil {
				return nil, err
			}
			partitions = append(partitions, p)
		}
	}
	r.spans = make([]*span, len(partitions))
	err := fanout.Each(ctx, partitions, func(ctx context.Context, i int, p Partition) (err error) {
		r.spans[i], err = r.resolve(ctx, p)
		return err
	})
	if err == nil && sel.Last > 0 && len(sel.Resume) == 0 {
		err = r.keepLast(ctx)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Starts returns the offset at which each partition is read next. Do not call it during Batches.
func (r *Reader) Starts() map[int32]int64 {
	return maps.Collect(func(yield func(int32, int64) bool) {
		for _, s := range r.spans {
			yield(s.p.Index, s.next)
		}
	})
}

// Ends returns the offset at which reading stops, for the partitions that have one.
func (r *Reader) Ends() map[int32]int64 {
	ends := map[int32]int64{}
	for _, s := range r.spans {
		if s.to != unbounded {
			ends[s.p.Index] = s.to
		}
	}
	return ends
}

func locateRequest(pos record.Position, uncommitted bool) *partition.LocateRequest {
	req := &partition.LocateRequest{Landmark: partition.Earliest, Uncommitted: uncommitted}
	switch pos.Kind {
	case record.PositionLatest:
		req.Landmark = partition.Latest
	case record.PositionTime:
		req.Landmark, req.Time = partition.AtTime, time.Unix(0, pos.Value)
	}
	return req
}

func (r *Reader) resolve(ctx context.Context, p Partition) (*span, error) {
	sel := &r.sel
	from, err := r.locate(ctx, p, sel.From)
	if err != nil {
		return nil, err
	}
	s := &span{p: p, next: from.Offset, to: unbounded, end: from.Ends.End(!sel.Uncommitted)}
	resume, resuming := sel.Resume[p.Index]
	switch kind := sel.From.Kind; {
	case resuming:
		s.next = max(resume, 0)
	case len(sel.Resume) > 0: // The partition is newer than the reader.
		s.next, s.fromStart = from.Ends.Start, true
	case kind == record.PositionUnset || kind == record.PositionEarliest:
		s.fromStart = true
	case kind == record.PositionOffset && s.next > from.Ends.Next && len(r.spans) == 1:
		return nil, fault.New(fault.OffsetOutOfRange, "offset %d is past the end of %s, which is %d", s.next, p, from.Ends.High)
	case kind == record.PositionOffset:
		s.next = min(s.next, from.Ends.Next) // One offset cannot suit every partition of a topic.
	}
	if sel.From.Kind == record.PositionTime && (!from.Found || s.next <= from.Offset && resuming) {
		s.notBefore = time.Unix(0, sel.From.Value)
	}

	if to, ok := sel.Ends[p.Index]; ok {
		s.to = max(to, 0)
	} else if sel.To.Kind != record.PositionUnset {
		to, err := r.locate(ctx, p, sel.To)
		if err != nil {
			return nil, err
		}
		s.to = to.Offset
		if sel.To.Kind == record.PositionTime && !to.Found && sel.Follow {
			s.to, s.until = unbounded, time.Unix(0, sel.To.Value)
		}
	}
	if s.to != unbounded {
		s.end = min(s.end, s.to)
	}
	if !sel.Follow {
		s.to = s.end
	}
	return s, nil
}

// keepLast moves the spans' starts on, so that only the newest Last records remain.
func (r *Reader) keepLast(ctx context.Context) error {
	counts := make([]int64, len(r.spans))
	err := fanout.Each(ctx, r.spans, func(ctx context.Context, i int, s *span) (err error) {
		counts[i], err = r.narrow(ctx, s)
		return err
	})
	if err != nil {
		return err
	}
	surplus := -r.sel.Last
	for _, n := range counts {
		surplus += n
	}
	if surplus <= 0 {
		return nil
	}
	trial := make([]*span, len(r.spans))
	byIndex := map[int32]*span{}
	for i, s := range r.spans {
		trial[i], byIndex[s.p.Index] = new(*s), s
	}
	return r.merge(ctx, trial, func(records []record.Record) bool {
		for _, rec := range records[:min(int64(len(records)), surplus)] {
			s := byIndex[rec.Partition]
			s.next, s.fromStart = rec.Offset+1, false
			surplus--
		}
		return surplus > 0
	})
}

// narrow looks back from a span's end in growing steps until it has seen Last selected
// records, starts the span there, and returns how many it saw.
func (r *Reader) narrow(ctx context.Context, s *span) (seen int64, err error) {
	from := max(s.end, s.next)
	for step := r.sel.Last; seen < r.sel.Last && from > s.next; step = 2 * min(step, math.MaxInt64/2) {
		window := *s
		window.next, window.end = max(s.next, from-step), from
		from = window.next
		for window.next < window.end {
			records, err := r.fetch(ctx, &window, window.end, 0)
			if err != nil {
				return 0, err
			}
			if seen += int64(len(records)); r.paused() {
				return 0, errPaused
			}
		}
	}
	s.next = from
	return seen, nil
}

// filter drops, in place, the records that the selection does not want.
func (r *Reader) filter(s *span, records []record.Record) []record.Record {
	for !s.notBefore.IsZero() && len(records) > 0 {
		if records[0].Time.Before(s.notBefore) {
			records = records[1:]
		} else {
			s.notBefore = time.Time{}
		}
	}
	if !s.until.IsZero() {
		if i := slices.IndexFunc(records, func(rec record.Record) bool { return !rec.Time.Before(s.until) }); i >= 0 {
			s.to, records = records[i].Offset, records[:i]
		}
	}
	if r.sel.searches() {
		records = slices.DeleteFunc(records, func(rec record.Record) bool { return !r.sel.matches(&rec) })
	}
	return records
}
