package queue

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
)

// refs returns the queues for which wanted holds, by name.
func (l *Leader) refs(wanted func(*queue) bool) (refs []Ref) {
	l.state.mu.Lock()
	defer l.state.mu.Unlock()
	for _, q := range l.state.sorted() {
		if wanted(q) {
			refs = append(refs, q.Ref)
		}
	}
	return refs
}

// Queues returns every queue, in order of name.
func (l *Leader) Queues() []Ref { return l.refs(func(*queue) bool { return true }) }

// Describe answers the Describe message.
func (l *Leader) Describe(ctx context.Context, req *DescribeRequest) (*[]Stats, error) {
	var all []Stats
	for _, ref := range l.refs(func(q *queue) bool { return req.Queue == Ref{} || q.Ref == req.Queue }) {
		switch stats, err := l.describe(ctx, ref); {
		case err == nil:
			all = append(all, stats)
		case !errors.Is(err, fault.UnknownQueue):
			return nil, err
		}
	}
	return &all, nil
}

func (l *Leader) describe(ctx context.Context, ref Ref) (s Stats, err error) {
	if err := l.catchUp(ctx, ref); err != nil && !errors.Is(err, fault.DiskFull) {
		return s, err
	}
	r, frontier := reader{l: l}, int64(0)
	err = l.with(ref, func(q *queue, d *desk) {
		count := func(set stages) int64 { return int64(q.count(set)) }
		s = Stats{Queue: ref, Start: max(q.first(unsettled), q.Floor), Waiting: count(1<<ready | 1<<behind), Behind: count(1 << behind),
			InFlight: count(inFlight), Retrying: count(1 << waiting), Dead: count(anyDead), Uncopied: count(uncopied),
			Paused: q.paused(), Full: q.room() == 0, Missed: q.Missed, CopyFailure: d.copyFailure}
		if q.Overtaken != 0 {
			s.Overtaken = time.Unix(0, q.Overtaken)
		}
		r.uncommitted, frontier = q.Policy.Uncommitted, q.Frontier
	})
	if err != nil {
		return s, err
	}
	s.End = max(l.log.Ends().end(r.uncommitted), frontier)
	unseen, err := l.log.Count(ctx, frontier, s.End, r.uncommitted)
	if s.Waiting += unseen; err != nil {
		return s, err
	}
	if s.Waiting+s.InFlight+s.Retrying == 0 {
		s.Start = s.End
	}
	// Damage is left for a worker to meet, since the counts are of use without this.
	if in, _ := r.next(s.Start, s.End); in != nil {
		if records, _ := r.records(in, s.Start); len(records) > 0 {
			s.Oldest = records[0].Time
		}
	}
	return s, nil
}

// ListDead answers the ListDead message. It forgets the records that compaction has removed.
func (l *Leader) ListDead(ctx context.Context, req *ListDeadRequest) (*DeadPage, error) {
	const defaultPageRecords = 1000
	if err := l.catchUp(ctx, req.Queue); err != nil {
		return nil, err
	}
	limit, set := min(cmp.Or(max(req.MaxRecords, 0), defaultPageRecords), ReceiveRecordsMax), anyDead
	if req.Due {
		set = 1 << dead
	}
	var (
		listed  []Dead
		offsets []int64
	)
	// A record that died stays listed whatever the queue's isolation has become.
	page, r := &DeadPage{Next: -1}, reader{l: l, uncommitted: true}
	err := l.with(req.Queue, func(q *queue, _ *desk) {
		for s := range q.items.each(max(req.From, 0), never, set) {
			if len(listed) == limit {
				page.Next = s.offset
				break
			}
			offsets, listed = append(offsets, s.offset), append(listed, Dead{Death: Death{Offset: s.offset, Lease: s.lease},
				Attempts: s.attempts, Cause: s.cause, Reason: q.reasons[s.offset], Time: time.Unix(0, s.at), Copied: s.stage == copied})
		}
	})
	if err != nil {
		return nil, err
	}
	var (
		records  []record.Record
		vanished []span
	)
	room := replyBytes(req.MaxBytes)
	err = r.each(offsets, true, func(i int, _ *stored, rec *record.Record) bool {
		if rec == nil {
			vanished = appendSpan(vanished, offsets[i], offsets[i]+1)
			return true
		}
		if room -= sizeOf(rec); room < 0 && len(records) > 0 {
			page.Next = offsets[i]
			return false
		}
		records, page.Dead = append(records, *rec), append(page.Dead, listed[i])
		return true
	})
	if err == nil && len(vanished) > 0 {
		_, err = call(ctx, l, ReviveEntry, &reviveCommand{Queue: req.Queue, Spans: vanished, Discard: true})
	}
	detach(records)
	for i, rec := range records {
		page.Dead[i].Record = rec
	}
	return page, err
}

// WithDueLetters returns the queues that have dead records without copies, or leases whose end may make some.
func (l *Leader) WithDueLetters() []Ref {
	now := l.log.Self.Now()
	return l.refs(func(q *queue) bool { return q.count(1<<dead) > 0 || q.hasLapses(now, l.by.Reign) })
}

// NoteCopyFailure keeps why a queue's dead records cannot be copied, for Describe. Empty text clears it.
func (l *Leader) NoteCopyFailure(ref Ref, text string) {
	_ = l.with(ref, func(_ *queue, d *desk) { d.copyFailure = text }) // Without the queue there is nothing to describe.
}
