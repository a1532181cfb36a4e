package queue

import (
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// lease is one grant. Each of its records has a deadline of its own.
type lease struct {
	_      struct{} `cbor:",toarray"`
	Number uint64
	Owner  string
	Length time.Duration

	offsets   []int64 // rising; all that it has held
	held      int
	nextLapse int64 // none of its leased records' deadlines is earlier
}

// holding returns the item at an offset if l has it in flight.
func (q *queue) holding(l *lease, offset int64) slot {
	if s := q.items.find(offset); s.item != nil && s.lease == l.Number && inFlight.has(s.stage) {
		return s
	}
	return slot{}
}

func (q *queue) setDeadline(l *lease, s slot, at int64) {
	s.at, l.nextLapse, q.nextLapse = at, min(l.nextLapse, at), min(q.nextLapse, at)
	s.changed()
}

// take leases up to c.Records records: first those whose retry is due, and then the earliest.
func (q *queue) take(e *shard.Entry, c *takeCommand) []Range {
	now := int64(e.Clock)
	limit := min(c.Records, int(q.Policy.InFlight)-q.count(inFlight), len(q.ready)+len(q.waiting))
	if limit <= 0 || q.needsKeys() {
		return nil
	}
	length := c.Length
	if length <= 0 {
		length = q.Policy.Lease
	}
	l := &lease{Number: e.Index, Owner: c.Owner, Length: min(length, DelayMax), offsets: make([]int64, 0, limit), nextLapse: never}
	for len(l.offsets) < limit {
		next := &q.waiting
		if len(q.waiting) == 0 || q.waiting[0].at > now {
			if next = &q.ready; len(q.ready) == 0 {
				break
			}
		}
		s := q.items.find((*next)[0].offset)
		alone := c.LastAlone && q.Policy.Attempts > 2 && s.attempts+1 >= q.Policy.Attempts
		if alone && len(l.offsets) > 0 {
			break
		}
		if next.pop(); !q.hasTurn(s) {
			q.move(s, behind)
			continue
		}
		if alone {
			limit = 1
		}
		s.attempts, s.lease, l.offsets = s.attempts+1, l.Number, append(l.offsets, s.offset)
		q.setDeadline(l, s, now+int64(l.Length))
		q.move(s, leased)
	}
	if l.held = len(l.offsets); l.held == 0 {
		return nil
	}
	q.leases[l.Number], q.LastLease = l, l.Number
	slices.Sort(l.offsets)
	var ranges []Range
	for _, offset := range l.offsets {
		ranges = appendOffset(ranges, offset, q.items.find(offset).attempts)
	}
	return ranges
}

func appendOffset(ranges []Range, offset int64, attempt int32) []Range {
	if n := len(ranges); n > 0 && ranges[n-1].To == offset && ranges[n-1].Attempt == attempt {
		ranges[n-1].To++
		return ranges
	}
	return append(ranges, Range{From: offset, To: offset + 1, Attempt: attempt})
}

// leave takes a record out of its lease. The caller moves it on.
func (q *queue) leave(l *lease, s slot, how Action) {
	q.history.note(l.Number, s.offset, how)
	if l.held--; l.held > 0 {
		return
	}
	if delete(q.leases, l.Number); len(q.leases) == 0 {
		q.nextLapse = never
	}
}

// fail ends an attempt. The record is dead, or waits from a time on.
func (q *queue) fail(e *shard.Entry, s slot, cause Cause, reason string, since int64, wait time.Duration) {
	switch {
	case s.offset < q.Floor:
		q.lose(s)
	case cause == Rejected || s.attempts >= q.Policy.Attempts:
		s.at, s.cause = e.Wall, cause
		q.move(s, dead)
		q.setReason(s.offset, reason)
	case wait > 0:
		q.offer(s, since+int64(min(wait, DelayMax)))
	default:
		q.offer(s, 0)
	}
}

// leasesWhere returns some of the leases, oldest first.
func (q *queue) leasesWhere(wanted func(*lease) bool) (found []*lease) {
	var numbers []uint64
	for number, l := range q.leases {
		if wanted(l) {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	for _, number := range numbers {
		found = append(found, q.leases[number])
	}
	return found
}

// reignEnded is the deadline of a lease that an earlier Leader granted.
const reignEnded = 0

// hasLapses reports whether advance would end a lease, or at least learn that none has to.
func (q *queue) hasLapses(now shard.Time, reign uint64) bool {
	return q.nextLapse <= int64(now) || q.Reign != reign && len(q.leases) > 0
}

// advance ends the leases whose time or reign is over.
func (q *queue) advance(e *shard.Entry, reign uint64) {
	now := int64(e.Clock)
	if q.Reign != reign {
		q.Reign, q.ticket = reign, 0
		for s := range q.items.each(0, never, inFlight) {
			if s.at > now {
				q.setDeadline(q.leases[s.lease], s, reignEnded)
			}
		}
	}
	if q.nextLapse > now {
		return
	}
	for _, l := range q.leasesWhere(func(l *lease) bool { return l.nextLapse <= now }) {
		l.nextLapse = never
		for _, offset := range l.offsets {
			switch s := q.holding(l, offset); {
			case s.item == nil || s.stage == staged:
			case s.at > now:
				l.nextLapse = min(l.nextLapse, s.at)
			case s.at == reignEnded:
				q.leave(l, s, lapsed)
				q.fail(e, s, Interrupted, "", 0, 0)
			default:
				q.leave(l, s, lapsed)
				q.fail(e, s, TimedOut, "", s.at, q.Policy.backoff(s.attempts))
			}
		}
	}
	q.nextLapse = never
	for _, l := range q.leases {
		q.nextLapse = min(q.nextLapse, l.nextLapse)
	}
}
