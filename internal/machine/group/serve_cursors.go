package group

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// settleRoundsMax bounds how many emptied holes in a row one acknowledgement closes.
const settleRoundsMax = 16

// withCursor checks that the caller may act on a cursor, and runs f under the lock.
// f is given nil if the cursor does not exist.
func (m *Machine) withCursor(c Cursor, f func(*position)) (*leaderState, error) {
	if err := CheckName(c.Name); err != nil {
		return nil, err
	}
	return m.asLeader(func(l *leaderState) error {
		if err := m.refuseQueue(l, c.Name); err != nil {
			return err
		}
		if n := l.memberCount(c.Name); n > 0 && c.Reader != 0 {
			return fault.New(fault.CursorFenced, "Kafka consumers have joined group %q, which takes the cursor from its reader", c.Name)
		} else if n > 0 {
			return hasMembers(c.Name, n)
		}
		p, err := m.state.cursor(c)
		if err != nil && !errors.Is(err, fault.NotFound) {
			return err
		}
		f(p)
		return nil
	})
}

func (m *Machine) open(ctx context.Context, req *OpenRequest) (*CursorState, error) {
	c := req.Cursor
	c.Reader, c.Epoch = 0, AnyEpoch
	var exists bool
	l, err := m.withCursor(c, func(p *position) { exists = p != nil })
	if err != nil {
		return nil, err
	}
	if exists {
		state, err := propose(ctx, m, placeOp, &placeCommand{Cursor: c, Action: placeOpen, Term: l.term})
		if !errors.Is(err, fault.NotFound) {
			return state, err
		}
	}
	return m.place(ctx, l, placeOpen, &SeekRequest{Cursor: c, Offset: req.Start, Clamp: true})
}

func (m *Machine) seek(ctx context.Context, req *SeekRequest) (*CursorState, error) {
	seek := *req
	seek.Cursor.Epoch = AnyEpoch // Or it would not be safe to repeat.
	l, err := m.withCursor(seek.Cursor, func(*position) {})
	if err != nil {
		return nil, err
	}
	return m.place(ctx, l, placeSeek, &seek)
}

// place writes a hold, checks the offset against what the partition then has, and stores it.
func (m *Machine) place(ctx context.Context, l *leaderState, action placement, req *SeekRequest) (state *CursorState, err error) {
	c := req.Cursor
	held := []Offset{{Partition: c.Partition, Offset: req.Offset}}
	err = m.withHolds(ctx, l, c.Name, held, func(ctx context.Context, extents []Extent) error {
		offset, err := req.Target(extents[0])
		if err != nil {
			return err
		}
		state, err = withRoom(ctx, m, c.Name, func() (*CursorState, error) {
			return propose(ctx, m, placeOp, &placeCommand{Cursor: c, Action: action, Offset: offset, Held: true, Term: l.term})
		})
		return err
	})
	return state, err
}

// Target returns where a seek leads in a partition, or why it cannot be made.
func (req *SeekRequest) Target(extent Extent) (int64, error) {
	if c := req.Cursor; req.Offset > extent.End || !req.Clamp && req.Offset < extent.DeletedEnd {
		return 0, fault.New(fault.OffsetOutOfRange, "cursor %q cannot go to offset %d: %s-%d runs from %d to %d",
			c.Name, req.Offset, c.Partition.Topic, c.Partition.Index, extent.Start, extent.End)
	}
	return max(req.Offset, extent.Start), nil
}

func (m *Machine) unacked(_ context.Context, req *UnackedRequest) (reply *UnackedReply, err error) {
	rules := m.env.Router.Rules()
	_, err = m.withCursor(req.Cursor, func(p *position) {
		if p != nil {
			reply = &UnackedReply{Epoch: p.epoch(rules), Offset: p.At.Offset, Ranges: p.unacked(req.From, min(max(req.Max, 1), unackedRangesMax))}
		}
	})
	if err == nil && reply == nil {
		err = noPosition(req.Cursor)
	}
	return reply, err
}

func (m *Machine) ack(ctx context.Context, req *AckRequest) (*CursorState, error) {
	ranges, err := req.ranges()
	if err != nil {
		return nil, err
	}
	var probes []int64
	l, err := m.withCursor(req.Cursor, func(p *position) {
		m.stats.Acks++
		if p != nil {
			probes = p.holeStarts(ranges)
		}
	})
	if err != nil {
		return nil, err
	}
	empty, extent, err := m.emptyRanges(ctx, req.Cursor, probes)
	if err != nil {
		return nil, err
	}
	if n := len(ranges); n > 0 && ranges[n-1].To > extent.End {
		return nil, fault.New(fault.OffsetOutOfRange, "offset %d cannot be acknowledged: %s-%d ends at %d",
			ranges[n-1].To-1, req.Cursor.Partition.Topic, req.Cursor.Partition.Index, extent.End)
	}
	if probes == nil {
		if _, err := m.place(ctx, l, placeKeep, &SeekRequest{Cursor: req.Cursor, Clamp: true}); err != nil {
			return nil, err
		}
		return m.ack(ctx, req)
	}
	state, err := propose(ctx, m, ackOp, &ackCommand{Cursor: req.Cursor, Ranges: append(ranges, empty...), Txn: req.Txn})
	if err != nil || req.Txn != nil {
		return state, err
	}
	known := slices.Contains(probes, state.Offset) || slices.ContainsFunc(empty, func(l Range) bool { return l.To == state.Offset })
	if known {
		return state, nil
	}
	return m.settle(ctx, req.Cursor, state), nil
}

// settle moves a cursor that has jumped to an older hole past any that compaction has emptied.
// The acknowledgement is durable already, so a failure only leaves the rest to the next one.
func (m *Machine) settle(ctx context.Context, c Cursor, state *CursorState) *CursorState {
	for range settleRoundsMax {
		empty, _, err := m.emptyRanges(ctx, c, []int64{state.Offset})
		if err != nil || len(empty) == 0 {
			break
		}
		moved, err := propose(ctx, m, ackOp, &ackCommand{Cursor: c, Ranges: empty})
		if err != nil {
			break
		}
		state = moved
	}
	return state
}

// ranges returns what a request acknowledges, ascending and merged.
func (req *AckRequest) ranges() ([]Range, error) {
	if len(req.Offsets) > AckOffsetsMax {
		return nil, fault.New(fault.RequestTooLarge, "one call may acknowledge at most %d single offsets, not %d", AckOffsetsMax, len(req.Offsets))
	}
	var ranges []Range
	if req.Before > 0 {
		ranges = append(ranges, Range{From: 0, To: req.Before})
	}
	for _, offset := range slices.Sorted(slices.Values(req.Offsets)) {
		switch n := len(ranges); {
		case offset < 0 || offset == math.MaxInt64:
			return nil, fault.New(fault.OffsetOutOfRange, "no record has offset %d", offset)
		case n > 0 && offset <= ranges[n-1].To:
			ranges[n-1].To = max(ranges[n-1].To, offset+1)
		default:
			ranges = append(ranges, Range{From: offset, To: offset + 1})
		}
	}
	return ranges, nil
}

// holeStarts returns, ascending, where the first hole and those on either side
// of some ascending ranges will start once the ranges are acknowledged.
func (p *position) holeStarts(ranges []Range) []int64 {
	first := p.acked.skip(max(p.At.Offset, 0))
	if len(ranges) > 0 && ranges[0].From <= first {
		first = p.acked.skip(max(first, ranges[0].To))
	}
	starts := []int64{first}
	add := func(offset int64) {
		if offset > starts[len(starts)-1] {
			starts = append(starts, offset)
		}
	}
	for _, r := range ranges {
		if end, ok := p.acked.endBefore(r.From); ok && end < r.From {
			add(end)
		}
		add(p.acked.skip(r.To))
	}
	return starts
}

// emptyRanges returns the stretches that start at some ascending offsets and need no
// acknowledgement: markers, aborted records and gaps. Deleted records are not among
// them, because a reader has to be told that it missed those.
func (m *Machine) emptyRanges(ctx context.Context, c Cursor, starts []int64) (empty []Range, extent Extent, err error) {
	next, extent, err := m.cfg.Partitions.NextData(ctx, c.Partition.Shard, starts)
	if err != nil {
		return nil, extent, err
	}
	for i, from := range starts {
		if to := min(next[i], extent.End); from >= extent.DeletedEnd && from < to {
			empty = append(empty, Range{From: from, To: to})
		}
	}
	return empty, extent, nil
}
