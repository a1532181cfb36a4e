package queue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// check refuses a request that is wrong whatever the queue holds.
func (r *SettleRequest) check() error {
	invalid := func(format string, args ...any) error { return fault.New(fault.InvalidRequest, format, args...) }
	if r.Rest != 0 && (r.Owner == "" || r.Rest != Release && r.Rest != Return) || r.Owner != "" && r.Txn != nil {
		return invalid("only an owner's records can be released together, and only receipts be settled in a transaction")
	}
	var records, end int64
	for i := range r.Acks {
		switch a := &r.Acks[i]; {
		case a.From < 0 || a.To <= a.From:
			return invalid("offsets %d to %d are no range of records", a.From, a.To-1)
		case a.Action > Return || r.Txn != nil && a.Action != Accept:
			return invalid("action %d cannot settle a record here", a.Action)
		case a.Delay < 0 || a.Delay > DelayMax:
			return invalid("a lease or a wait of %v is not between zero and %v", a.Delay, DelayMax)
		case r.Owner != "" && a.From < end:
			return invalid("the acknowledged ranges overlap or do not rise, at offset %d", a.From)
		case r.Owner != "":
			end = a.To
		case a.To-a.From > SettleRecordsMax-records:
			return fault.New(fault.RequestTooLarge, "a request can settle at most %d records of a partition", SettleRecordsMax)
		default:
			records += a.To - a.From
		}
	}
	return nil
}

// act does what a worker asks with a record that it holds.
func (q *queue) act(e *shard.Entry, s slot, a *Ack) {
	l, now := q.leases[s.lease], int64(e.Clock)
	if a.Action == Extend {
		q.setDeadline(l, s, now+int64(cmp.Or(a.Delay, l.Length)))
		return
	}
	q.leave(l, s, max(a.Action, Accept))
	switch a.Action {
	case Gap, Accept:
		q.move(s, gone)
	case Release:
		q.fail(e, s, Released, a.Reason, now, cmp.Or(a.Delay, q.Policy.backoff(s.attempts)))
	case Reject:
		q.fail(e, s, Rejected, a.Reason, 0, 0)
	case Return:
		if s.attempts--; s.offset < q.Floor {
			q.lose(s)
		} else {
			q.offer(s, 0)
		}
	}
}

// under returns the item at an offset if a lease has it in flight.
func (q *queue) under(name Lease, offset int64) slot {
	if l := q.leases[name.Number]; l != nil && name.Epoch == q.Epoch {
		return q.holding(l, offset)
	}
	return slot{}
}

// recall says why a lease does not hold a record. With Settled, it also says how that was done.
func (q *queue) recall(name Lease, offset int64) (why Why, how Action) {
	if name.Epoch != q.Epoch {
		if name.Epoch == q.Born {
			return Expired, 0
		}
		return Unknown, 0
	}
	switch how, ok := q.history.noted(name.Number, offset); {
	case ok && how == lapsed:
		return Expired, 0
	case ok:
		return Settled, how
	case name.Number > max(q.history.horizon, q.Epoch) && name.Number <= q.LastLease && offset < q.Frontier && q.items.find(offset).item == nil:
		return Settled, Accept
	}
	return Unknown, 0
}

func (q *queue) settleByLease(e *shard.Entry, acks []Ack) *SettleReply {
	reply := new(SettleReply)
	for i := range acks {
		a := &acks[i]
		for offset := a.From; offset < a.To; offset++ {
			why := InTxn
			switch s := q.under(a.Lease, offset); {
			case s.item == nil:
				var how Action
				if why, how = q.recall(a.Lease, offset); why == Settled && how == max(a.Action, Accept) {
					continue
				}
			case s.stage == leased || a.Action == Extend && s.at > int64(e.Clock):
				q.act(e, s, a)
				continue
			}
			reply.Refused = append(reply.Refused, Refusal{Ack: i, Offset: offset, Why: why})
		}
	}
	return reply
}

func (q *queue) settleByOwner(e *shard.Entry, owner string, acks []Ack, rest Action) (refusal error) {
	if refusal = q.checkOwner(owner, acks); refusal == nil {
		for i := range acks {
			for s := range q.items.each(acks[i].From, acks[i].To, 1<<leased) {
				q.act(e, s, &acks[i])
			}
		}
	}
	if rest != 0 {
		for _, l := range q.leasesWhere(func(l *lease) bool { return l.Owner == owner }) {
			for _, offset := range l.offsets {
				if s := q.holding(l, offset); s.item != nil && s.stage == leased {
					q.act(e, s, &Ack{Action: rest})
				}
			}
		}
	}
	return refusal
}

// checkOwner refuses ranges in which a record from the queue's start on is not an owner's.
func (q *queue) checkOwner(owner string, acks []Ack) (refusal error) {
	refuse := func(a *Ack) error {
		return fault.New(fault.LeaseLost, "member %q does not hold all of offsets %d to %d in %s: a lease has ended, or they were settled before",
			owner, a.From, a.To-1, q.Ref)
	}
	start := int64(-1)
	for i := range acks {
		a, held := &acks[i], int64(0)
		var last *lease
		for s := range q.items.each(a.From, a.To, unsettled) {
			if last == nil || last.Number != s.lease {
				last = q.leases[s.lease]
			}
			if s.stage != leased || last.Owner != owner {
				return refuse(a)
			}
			held++
		}
		if held == a.To-a.From || a.Action == Gap && a.To <= q.Frontier {
			continue
		}
		if start < 0 {
			start = q.first(unsettled)
		}
		if held < a.To-max(a.From, start) {
			return refuse(a)
		}
	}
	return nil
}

// stage accepts records in a transaction, all or none.
func (q *queue) stage(where string, producer int64, acks []Ack) (refusal error) {
	for i := range acks {
		for offset := acks[i].From; offset < acks[i].To; offset++ {
			why := InTxn
			switch s := q.under(acks[i].Lease, offset); {
			case s.item == nil:
				why, _ = q.recall(acks[i].Lease, offset)
			case s.stage == leased || q.txns[producer][offset]:
				continue
			}
			return why.Err(fmt.Sprintf("the job at offset %d of %s in %s", offset, where, q.Ref))
		}
	}
	for i := range acks {
		for s := range q.items.each(acks[i].From, acks[i].To, 1<<leased) {
			q.move(s, staged)
			q.enlist(producer, s.offset)
		}
	}
	return nil
}

func (q *queue) enlist(producer, offset int64) {
	if q.txns[producer] == nil {
		q.txns[producer] = map[int64]bool{}
	}
	q.txns[producer][offset] = true
}

func (q *queue) endTxn(producer int64, commit bool) {
	for _, offset := range slices.Sorted(maps.Keys(q.txns[producer])) {
		switch s := q.items.find(offset); {
		case s.stage == copying:
			q.endCopy(s, commit)
		case commit:
			q.leave(q.leases[s.lease], s, Accept)
			q.move(s, gone)
		default:
			q.setDeadline(q.leases[s.lease], s, s.at)
			q.move(s, leased)
		}
	}
	delete(q.txns, producer)
}
