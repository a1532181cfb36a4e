package broker

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// unackedPage is how many of a cursor's holes are fetched at a time.
const unackedPage = 4096

func (b *groupOps) unacked(ctx context.Context, op acl.Operation, c Cursor, from int64, limit int) (*group.UnackedReply, error) {
	return askCursor(ctx, b, op, c, group.Unacked, &group.UnackedRequest{Cursor: c, From: from, Max: limit})
}

// eachUnacked passes on a cursor's unacknowledged ranges, a page at a time, while visit returns true.
func (b *groupOps) eachUnacked(ctx context.Context, op acl.Operation, c Cursor, from int64, visit func(*group.UnackedReply) (bool, error)) error {
	for from != math.MaxInt64 {
		page, err := b.unacked(ctx, op, c, from, unackedPage)
		if err != nil {
			return err
		}
		if more, err := visit(page); err != nil || !more {
			return err
		}
		from = page.Ranges[len(page.Ranges)-1].To
	}
	return nil
}

// ReadCursor returns records that a cursor has not acknowledged. It acknowledges none of them.
// From outside, a cursor that does not exist reads as one at the log start.
// The records stay charged to the context's account, if it has one, until that is closed.
func (b *groupOps) ReadCursor(ctx context.Context, c Cursor, req cursor.Request) (*cursor.Batch, error) {
	if req.MaxRecords < 0 {
		return nil, fault.New(fault.InvalidRequest, "cannot read %d records", req.MaxRecords)
	}
	ctx, stopTopic := b.WhileAllowed(ctx, acl.Read, acl.Topic(c.Partition.Topic))
	defer stopTopic()
	ctx, stopGroup := b.WhileAllowed(ctx, acl.Read, acl.Group(c.Name))
	defer stopGroup()
	deadline := time.Now().Add(min(req.Wait, cursor.WaitMax))
	reservation := budget.ReservationFor(ctx)
	for asked, epoch := req.From, uint64(0); ; {
		var batch *cursor.Batch
		err := withRoom(ctx, &reservation, func() (err error) {
			batch, err = b.readUnacked(ctx, c, req, &reservation)
			return err
		})
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		sought := req.From != asked && batch.Epoch != epoch
		if epoch = batch.Epoch; sought { // What the earlier rounds passed over may be unacknowledged again.
			reservation.Release()
			req.From = asked
			continue
		}
		if len(batch.Records) > 0 || batch.Missed > 0 {
			return batch, nil
		}
		reservation.Release()
		if req.From = batch.Next; batch.Next < batch.End {
			continue
		}
		wait := time.Until(deadline)
		if wait <= 0 {
			return batch, nil
		}
		// This only waits. The next round reads, since the cursor may change hands meanwhile.
		arrival := &partition.ReadRequest{From: req.From, To: -1, MaxRecords: 1, Uncommitted: req.Uncommitted, Wait: wait, SkipDeleted: true}
		watch := b.stopwatch(ctx)
		watch.Stop()
		_, err = ask(ctx, b.core, acl.Read, c.Partition, partition.Read, arrival)
		if watch.Resume(); err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
	}
}

// readUnacked reads once from the cursor's next hole on, and drops what is acknowledged.
func (b *groupOps) readUnacked(ctx context.Context, c Cursor, req cursor.Request, reservation *budget.Reservation) (*cursor.Batch, error) {
	limit := unackedPage
	if req.MaxRecords > 0 {
		limit = min(limit, req.MaxRecords)
	}
	page, err := b.unacked(ctx, acl.Read, c, req.From, limit)
	absent := errors.Is(err, fault.NotFound)
	if absent {
		page = &group.UnackedReply{Ranges: []group.Range{{From: max(req.From, 0), To: math.MaxInt64}}}
		if b.router.Rules() >= shard.Rules2 {
			page.Epoch = group.UnbornEpoch
		}
	} else if err != nil {
		return nil, err
	}
	holes := page.Ranges
	read := &partition.ReadRequest{From: holes[0].From, To: spanOf(holes[len(holes)-1]).To, Uncommitted: req.Uncommitted, SkipDeleted: absent}
	if len(holes) == 1 {
		read.MaxRecords = req.MaxRecords
	}
	reply, err := ask(ctx, b.core, acl.Read, c.Partition, partition.Read, read)
	if errors.Is(err, fault.OffsetOutOfRange) {
		return b.missedBatch(ctx, c, page.Epoch, read.From, err)
	} else if err != nil {
		return nil, err
	}
	if err := fit(reservation, footprint(reply.Records)); err != nil {
		return nil, err
	}

	batch := &cursor.Batch{Epoch: uint64(page.Epoch), Next: reply.Next, End: reply.Ends.End(!req.Uncommitted)}
	if c.Reader != 0 && len(reply.Records) == 0 && read.From == page.Offset && reply.Next > read.From {
		// Markers have arrived since the last acknowledgement. Passing them leaves Kafka's tools no lag to show.
		if _, err := b.AckCursor(ctx, c, 0, nil, nil); err != nil {
			return nil, err
		}
	}
	batch.Records = slices.DeleteFunc(reply.Records, func(r record.Record) bool {
		for holes[0].To <= r.Offset {
			holes = holes[1:]
		}
		return r.Offset < holes[0].From
	})
	if n := req.MaxRecords; n > 0 && len(batch.Records) > n {
		batch.Records, batch.Next = batch.Records[:n], batch.Records[n].Offset
	}
	return batch, nil
}

// missedBatch says how much has been deleted from under a reader, or returns cause if nothing has.
func (b *groupOps) missedBatch(ctx context.Context, c Cursor, epoch group.Epoch, from int64, cause error) (*cursor.Batch, error) {
	ends, err := b.Tell(ctx, c.Partition)
	if err != nil {
		return nil, err
	}
	if ends.Missed(from) == 0 {
		return nil, cause
	}
	batch := &cursor.Batch{Epoch: uint64(epoch), Next: ends.Deleted, End: ends.Stable}
	return batch, b.eachUnacked(ctx, acl.Read, c, from, func(page *group.UnackedReply) (bool, error) {
		batch.Missed += offsetsBelow(page.Ranges, ends.Deleted)
		return page.Ranges[len(page.Ranges)-1].To < ends.Deleted, nil
	})
}

func offsetsBelow(ranges []group.Range, bound int64) (n int64) {
	for _, r := range ranges {
		n += max(0, min(r.To, bound)-r.From)
	}
	return n
}

func spanOf(r group.Range) partition.Span {
	if r.To == math.MaxInt64 {
		return partition.Span{From: r.From, To: -1}
	}
	return partition.Span{From: r.From, To: r.To}
}

// measure counts the committed records in some ranges.
func (b *groupOps) measure(ctx context.Context, p Partition, ranges []group.Range) (*partition.BacklogReply, error) {
	req := &partition.BacklogRequest{Spans: make([]partition.Span, len(ranges))}
	for i, r := range ranges {
		req.Spans[i] = spanOf(r)
	}
	return ask(ctx, b.core, acl.Describe, p, partition.Backlog, req)
}

// CursorBacklog measures exactly what a cursor has not acknowledged.
func (b *groupOps) CursorBacklog(ctx context.Context, c Cursor) (total cursor.Backlog, err error) {
	err = b.eachUnacked(ctx, acl.Describe, c, 0, func(page *group.UnackedReply) (bool, error) {
		total.Position = page.Offset
		return true, b.addBacklog(ctx, &total, c.Partition, page.Ranges)
	})
	return total, err
}

func (b *groupOps) addBacklog(ctx context.Context, total *cursor.Backlog, p Partition, ranges []group.Range) error {
	held, err := b.measure(ctx, p, ranges)
	if err == nil {
		total.Records += held.Records
		total.Bytes += held.Bytes
		total.Missed += offsetsBelow(ranges, held.Ends.Deleted)
	}
	return err
}
