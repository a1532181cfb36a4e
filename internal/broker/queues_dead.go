package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
)

const (
	deadPageDefault = 100
	deadPageBytes   = 4 << 20
	// deadPlaceFormat writes where a page begins: a partition, an offset and a topic.
	deadPlaceFormat = "%d:%d:%s"
)

// DeadJobs returns up to limit dead records, or 100 if that is zero. after is empty, or the page before's Next.
// The records stay charged to the context's account, if it has one, until that is closed.
func (b *queueOps) DeadJobs(ctx context.Context, in QueueScope, after string, limit int) (page *DeadPage, err error) {
	var first Partition
	var from int64
	if after != "" {
		if _, err := fmt.Sscanf(after, deadPlaceFormat, &first.Index, &from, &first.Topic); err != nil || from < 0 {
			return nil, fault.New(fault.InvalidRequest, "%.300q does not name a page of dead records", after)
		}
	}
	if limit < 0 {
		return nil, fault.New(fault.InvalidRequest, "cannot list %d records", limit)
	}
	_, parts, err := b.partsInScope(ctx, in)
	if err != nil {
		return nil, err
	}
	i, found := slices.BinarySearchFunc(parts, first, func(part queuePart, p Partition) int {
		return cmp.Or(cmp.Compare(part.partition.Topic, p.Topic), cmp.Compare(part.partition.Index, p.Index))
	})
	if !found {
		from = 0
	}
	reservation := budget.ReservationFor(ctx)
	err = withRoom(ctx, &reservation, func() (err error) {
		page, err = b.deadPage(ctx, parts[i:], from, min(cmp.Or(limit, deadPageDefault), JobsMax), &reservation)
		return err
	})
	return page, err
}

func (b *queueOps) deadPage(ctx context.Context, parts []queuePart, from int64, limit int, reservation *budget.Reservation) (*DeadPage, error) {
	page, size := &DeadPage{}, 0
	for len(parts) > 0 {
		part, p := parts[0], parts[0].partition
		if len(page.Jobs) >= limit || size/copiesHeld >= deadPageBytes {
			page.Next = fmt.Sprintf(deadPlaceFormat, p.Index, from, p.Topic)
			break
		}
		req := &queue.ListDeadRequest{Queue: part.ref, From: from, MaxRecords: limit - len(page.Jobs)}
		got, err := askQueue(ctx, b, b.router, part.queueOn, p, queue.ListDead, req)
		if err != nil {
			return nil, err
		}
		for _, d := range got.Dead {
			size += footprint([]record.Record{d.Record}) + len(d.Reason)
			page.Jobs = append(page.Jobs, DeadJob{
				Topic: p.Topic, Record: d.Record, Attempts: int(d.Attempts),
				Cause: d.Cause.String(), Reason: d.Reason, Died: d.Time, Copied: d.Copied,
			})
		}
		if from = got.Next; from < 0 {
			parts, from = parts[1:], 0
		}
	}
	return page, fit(reservation, size)
}

// RetryDead gives dead records out again with all their attempts, and returns how many.
// With offsets it takes only those, of the one partition in scope.
func (b *queueOps) RetryDead(ctx context.Context, in QueueScope, offsets []int64) (int64, error) {
	return b.clearDead(ctx, in, offsets, false)
}

// DiscardDead is RetryDead, but forgets the records as if they had been accepted.
func (b *queueOps) DiscardDead(ctx context.Context, in QueueScope, offsets []int64) (int64, error) {
	return b.clearDead(ctx, in, offsets, true)
}

// CountDead returns how many records DiscardDead would forget.
func (b *queueOps) CountDead(ctx context.Context, in QueueScope, offsets []int64) (int64, error) {
	spans, err := b.deadSpans(ctx, in, offsets)
	if err != nil {
		return 0, err
	}
	var count atomic.Int64
	err = fanout.Each(ctx, spans, func(ctx context.Context, _ int, s deadSpan) error {
		if s.to < 0 {
			counted := b.countPart(ctx, s.queuePart)
			count.Add(counted.Dead)
			return counted.Err
		}
		page, err := askQueue(ctx, b, b.router, s.queueOn, s.partition, queue.ListDead, &queue.ListDeadRequest{Queue: s.ref, From: s.from, MaxRecords: 1})
		if err == nil && len(page.Dead) > 0 && page.Dead[0].Death.Offset == s.from {
			count.Add(1)
		}
		return err
	})
	return count.Load(), err
}

// deadSpan is one offset of a queue's partition, or all of them if to is -1.
type deadSpan struct {
	queuePart
	from, to int64
}

func (b *queueOps) deadSpans(ctx context.Context, in QueueScope, offsets []int64) (spans []deadSpan, err error) {
	_, parts, err := b.partsInScope(ctx, in)
	switch {
	case err != nil:
		return nil, err
	case len(offsets) > JobsMax:
		return nil, fault.New(fault.RequestTooLarge, "%d offsets are over the limit of %d for one call", len(offsets), JobsMax)
	case len(offsets) > 0 && len(parts) != 1:
		return nil, fault.New(fault.InvalidRequest, "an offset belongs to one partition, and this names %d", len(parts))
	}
	offsets = slices.Compact(slices.Sorted(slices.Values(offsets)))
	for _, part := range parts {
		if len(offsets) == 0 {
			spans = append(spans, deadSpan{part, 0, -1})
		}
		for _, offset := range offsets {
			if offset < 0 || offset+1 < 0 {
				return nil, fault.New(fault.InvalidRequest, "no record has the offset %d", offset)
			}
			spans = append(spans, deadSpan{part, offset, offset + 1})
		}
	}
	return spans, nil
}

func (b *queueOps) clearDead(ctx context.Context, in QueueScope, offsets []int64, discard bool) (int64, error) {
	spans, err := b.deadSpans(ctx, in, offsets)
	if err != nil {
		return 0, err
	}
	var count atomic.Int64
	giveUp := time.Now().Add(node.Patience)
	err = fanout.Each(ctx, spans, func(ctx context.Context, _ int, s deadSpan) error {
		for backoff := (retry.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}); ; {
			reply, err := askQueue(ctx, b, b.router, s.queueOn, s.partition, queue.RetryDead, &queue.RetryDeadRequest{Queue: s.ref, From: s.from, To: s.to, Discard: discard})
			if err != nil {
				return err
			}
			if count.Add(reply.Count); reply.Copying == 0 {
				return nil
			}
			if time.Now().After(giveUp) {
				return fault.New(fault.Busy, "%d dead record(s) of %s are still being copied to the dead-letter topic; try again", reply.Copying, s.partition)
			}
			if err := backoff.Wait(ctx); err != nil {
				return err
			}
		}
	})
	return count.Load(), err
}
