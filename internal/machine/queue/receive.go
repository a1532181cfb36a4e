package queue

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

const (
	defaultReplyBytes = 1 << 20
	// giveBackTimeout bounds the return of records that no worker got. If it fails, their lease runs out.
	giveBackTimeout = 10 * time.Second
	// followsMax is how many takes of others a request that must not wait sees out, since they may leave it records.
	followsMax = 3
)

func replyBytes(asked int) int { return min(cmp.Or(max(asked, 0), defaultReplyBytes), ReceiveBytesMax) }

// wait returns once an outlook may have changed, or reports that the deadline has passed.
func (o *outlook) wait(ctx context.Context, deadline time.Time) (expired bool, err error) {
	left := time.Until(deadline)
	if left <= 0 {
		return true, nil
	}
	timer := time.NewTimer(min(left, o.lasts))
	defer timer.Stop()
	select {
	case <-o.changed:
	case <-timer.C:
	case <-ctx.Done():
	}
	return false, ctx.Err()
}

// Await answers the Await message.
func (l *Leader) Await(ctx context.Context, req *AwaitRequest) (*AwaitReply, error) {
	for deadline := time.Now().Add(req.Wait); ; {
		o, err := l.look(req.Queue, req.Policy, 1)
		if err != nil {
			return nil, err
		}
		if o.worthTaking() {
			return &AwaitReply{Ready: true}, nil
		}
		if expired, err := o.wait(ctx, deadline); expired || err != nil {
			return &AwaitReply{}, err
		}
	}
}

// Receive answers the Receive message.
func (l *Leader) Receive(ctx context.Context, asked *ReceiveRequest) (*ReceiveReply, error) {
	if asked.MaxRecords < 1 || asked.Lease < 0 || asked.Lease > DelayMax {
		return nil, fault.New(fault.InvalidRequest, "ask for at least one record, with a lease between zero and %v", DelayMax)
	}
	req, deadline := *asked, time.Now().Add(asked.Wait)
	req.MaxRecords, req.MaxBytes = min(req.MaxRecords, ReceiveRecordsMax), replyBytes(req.MaxBytes)
	var r reader
	for misses, follows := 0, 0; ; {
		p, o, err := l.propose(ctx, &req, &r, misses)
		if err != nil {
			return nil, err
		}
		if p != nil {
			reply, err := l.finish(ctx, &req, p, &r)
			if err != nil || len(reply.Ranges) > 0 {
				return reply, err
			}
			misses++
			continue
		}
		expired, err := o.wait(ctx, deadline)
		switch {
		case err != nil:
			return nil, err
		case !expired:
		case o.last == nil || follows == followsMax:
			return &ReceiveReply{}, nil
		default:
			select {
			case <-o.last.done:
				follows++
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
}

// finish waits for a take, and reads what it has leased.
func (l *Leader) finish(ctx context.Context, req *ReceiveRequest, p *plan, r *reader) (*ReceiveReply, error) {
	l.log.Commit()
	select {
	case <-p.done:
	case <-ctx.Done():
		go func() { // It ends with the term at the latest, when proposals fail.
			if <-p.done; p.err == nil {
				l.giveBack(ctx, req.Queue, returning(p.taken))
			}
		}()
		return nil, ctx.Err()
	}
	if p.err != nil || len(p.taken.Ranges) == 0 {
		return &ReceiveReply{}, p.err
	}
	if r.uncommitted != p.taken.Uncommitted {
		*r = reader{l: l, uncommitted: p.taken.Uncommitted}
	}
	reply, undelivered, err := r.deliver(req, p.taken)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		l.giveBack(ctx, req.Queue, returning(p.taken))
		return nil, err
	}
	l.giveBack(ctx, req.Queue, undelivered)
	o, err := l.look(req.Queue, Policy{}, 1)
	reply.More = err == nil && o.worthTaking()
	return reply, nil
}

func returning(t *taken) (acks []Ack) {
	for _, r := range t.Ranges {
		acks = AppendAck(acks, Ack{From: r.From, To: r.To, Action: Return, Lease: t.Lease})
	}
	return acks
}

func (l *Leader) giveBack(ctx context.Context, ref Ref, acks []Ack) {
	if len(acks) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveBackTimeout)
	defer cancel()
	_, _ = l.Settle(ctx, &SettleRequest{Queue: ref, Acks: acks})
}

// deliver reads leased records. It also returns what to do with those that do not fit, or that the log no longer has.
func (r *reader) deliver(req *ReceiveRequest, t *taken) (reply *ReceiveReply, undelivered []Ack, err error) {
	count := 0
	for _, run := range t.Ranges {
		count += int(run.To - run.From)
	}
	offsets, attempts := make([]int64, 0, count), make([]int32, 0, count)
	for _, run := range t.Ranges {
		for offset := run.From; offset < run.To; offset++ {
			offsets, attempts = append(offsets, offset), append(attempts, run.Attempt)
		}
	}
	if reply = new(ReceiveReply); !req.Batches {
		reply.Records = make([]record.Record, 0, count)
	}
	var (
		batches     []*stored
		bytes, next int
	)
	leave := func(offset int64, action Action) {
		undelivered = AppendAck(undelivered, Ack{From: offset, To: offset + 1, Action: action, Lease: t.Lease})
	}
	err = r.each(offsets, !req.Batches, func(i int, in *stored, rec *record.Record) bool {
		size, isNew := 0, len(batches) == 0 || in != nil && in.BaseOffset() != batches[len(batches)-1].BaseOffset()
		switch {
		case in == nil:
			leave(offsets[i], Gap)
			next++
			return true
		case !req.Batches:
			size = sizeOf(rec)
		case isNew:
			size = in.Size()
		}
		if bytes > 0 && size > 0 && bytes+size > req.MaxBytes {
			return false
		}
		if !req.Batches {
			reply.Records = append(reply.Records, *rec)
		} else if isNew {
			batches = append(batches, in)
		}
		reply.Ranges, bytes, next = appendOffset(reply.Ranges, offsets[i], attempts[i]), bytes+size, next+1
		return true
	})
	for _, offset := range offsets[next:] {
		leave(offset, Return)
	}
	if err != nil || len(reply.Ranges) == 0 {
		return reply, undelivered, err
	}
	reply.Lease, reply.Duration = t.Lease, t.Length
	if req.Batches {
		reply.Batches, err = joinBatches(batches, reply.Ranges)
		bytes = len(reply.Batches)
	} else {
		detach(reply.Records)
	}
	r.l.log.Sent(bytes)
	return reply, undelivered, err
}

// joinBatches copies batches. One that has few of the leased records is cut down to those, unless that means compressing it again.
func joinBatches(batches []*stored, ranges []Range) (data []byte, err error) {
	const cutBytesMin = 4 << 10
	parts := make([][]byte, len(batches))
	for i, in := range batches {
		for ranges[0].To <= in.BaseOffset() {
			ranges = ranges[1:]
		}
		var wanted int64
		for _, run := range ranges {
			if run.From >= in.NextOffset() {
				break
			}
			wanted += min(run.To, in.NextOffset()) - max(run.From, in.BaseOffset())
		}
		if parts[i] = in.Batch; in.Codec() != batch.None || in.Size() < cutBytesMin || 2*wanted > int64(in.Count()) {
			continue
		}
		rest := ranges
		parts[i], err = batch.Filter(nil, in.Batch, func(rec *batch.Record) bool {
			for len(rest) > 0 && rest[0].To <= rec.Offset {
				rest = rest[1:]
			}
			return len(rest) > 0 && rest[0].From <= rec.Offset
		})
		if err != nil {
			return nil, err
		}
	}
	return slices.Concat(parts...), nil
}
