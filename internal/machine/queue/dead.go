package queue

import "github.com/oncelog/oncelog/internal/base/fault"

// ReasonsBytesMax is how much text a queue keeps with its dead records. Beyond it they have only their causes.
const ReasonsBytesMax = 32 << 20

func (q *queue) setReason(offset int64, reason string) {
	q.reasonBytes -= len(q.reasons[offset])
	if reason == "" || q.reasonBytes+len(reason) > ReasonsBytesMax {
		delete(q.reasons, offset)
		return
	}
	q.reasons[offset] = reason
	q.reasonBytes += len(reason)
}

// revive retries or discards so many of the dead records in a range.
func (q *queue) revive(c *reviveCommand) *revived {
	const reviveRecordsMax = 1 << 15
	reply := &revived{Next: -1}
	for _, span := range c.Spans {
		for s := range q.items.each(span.From, span.To, anyDead) {
			switch {
			case reply.Count == reviveRecordsMax:
				reply.Next = s.offset
				return reply
			case s.stage == copying:
				reply.Copying++
				continue
			case c.Discard:
				q.move(s, gone)
			default:
				s.attempts, s.cause = 0, 0
				q.offer(s, 0)
			}
			reply.Count++
		}
	}
	return reply
}

func (q *queue) beginCopy(where string, req *CopiedRequest) (refusal error) {
	producer := req.Txn.ProducerID
	for _, d := range req.Deaths {
		s := q.items.find(d.Offset)
		if s.item == nil || s.lease != d.Lease || s.stage != dead && (s.stage != copying || !q.txns[producer][d.Offset]) {
			return fault.New(fault.LeaseLost, "the record at offset %d of %s is no longer due to be copied for %s", d.Offset, where, q.Ref)
		}
	}
	for _, d := range req.Deaths {
		q.move(q.items.find(d.Offset), copying)
		q.enlist(producer, d.Offset)
	}
	return nil
}

func (q *queue) endCopy(s slot, commit bool) {
	if commit {
		q.move(s, copied)
	} else {
		q.move(s, dead)
	}
	if s.offset < q.Floor {
		q.lose(s)
	}
}

// tidy ends each change of a queue.
func (q *queue) tidy() {
	if excess := q.count(anyDead) - int(q.Policy.DeadMax); excess > 0 && q.count(1<<copied) > 0 {
		for s := range q.items.each(0, never, 1<<copied) {
			q.move(s, gone)
			if excess--; excess == 0 {
				break
			}
		}
	}
	q.items.tidy()
}
