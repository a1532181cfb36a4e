package queue

import (
	"fmt"
	"math"
	"time"
)

// never is a time, and an offset, that nothing reaches.
const never = math.MaxInt64

// head is the part of a queue that every checkpoint stores whole.
type head struct {
	Ref    Ref    `cbor:"1,keyasint"`
	Policy Policy `cbor:"2,keyasint"`
	// Born is the index of the entry that opened the queue. Epoch is that, or the last seek's.
	Born  uint64 `cbor:"3,keyasint"`
	Epoch uint64 `cbor:"4,keyasint"`
	// Frontier is the first offset that the queue has not looked at, and Floor the log start.
	Frontier int64 `cbor:"5,keyasint,omitempty"`
	Floor    int64 `cbor:"6,keyasint,omitempty"`
	// Reign names the Leader whose leases these are.
	Reign     uint64 `cbor:"7,keyasint,omitempty"`
	LastLease uint64 `cbor:"8,keyasint,omitempty"`
	SeekToken uint64 `cbor:"9,keyasint,omitempty"`
	Missed    int64  `cbor:"10,keyasint,omitempty"`
	// Overtaken is when the log start last passed an unsettled record, in Unix nanoseconds.
	Overtaken int64 `cbor:"11,keyasint,omitempty"`
	// Followed is the index of the last Follow entry, and FollowedAsOf is that request's AsOf.
	Followed     uint64 `cbor:"20,keyasint,omitempty"`
	FollowedAsOf uint64 `cbor:"21,keyasint,omitempty"`
}

// queue is one queue's replicated state.
type queue struct {
	head
	items   items
	leases  map[uint64]*lease
	history history
	txns    map[int64]map[int64]bool // the staged and copying offsets, by producer ID
	reasons map[int64]string         // by offset, of dead records

	// The rest follows from the above.
	ready, waiting turns
	lines          map[uint64]*line // by key, under Policy.ByKey
	unkeyed        int              // items whose key is unknown
	reasonBytes    int
	nextLapse      int64 // no lease ends earlier

	ticket uint64 // of the last take of this Reign
}

func newQueue(h head) *queue {
	return &queue{head: h, leases: map[uint64]*lease{}, txns: map[int64]map[int64]bool{}, reasons: map[int64]string{}, nextLapse: never}
}

func (q *queue) count(set stages) int { return q.items.counts.of(set) }

// first returns the first offset that is at one of some stages, or else the frontier.
func (q *queue) first(set stages) int64 {
	for s := range q.items.each(0, never, set) {
		return s.offset
	}
	return q.Frontier
}

// move takes an item to another stage.
func (q *queue) move(s slot, to stage) {
	from := s.stage
	if anyDead.has(from) && !anyDead.has(to) {
		q.setReason(s.offset, "")
	}
	if to == gone && s.key == unknownKey {
		q.unkeyed--
	}
	q.items.move(s, to)
	if q.ordered(s) {
		q.moveInLine(s, from, to)
	}
}

// offer has a record given out from a time on.
func (q *queue) offer(s slot, at int64) {
	if s.at = at; s.attempts == 0 {
		q.ready.push(turn{offset: s.offset})
		q.move(s, ready)
	} else {
		q.waiting.push(turn{at, s.offset})
		q.move(s, waiting)
	}
}

// room returns how many more records the queue may take up.
func (q *queue) room() int {
	if q.count(uncopied) >= int(q.Policy.DeadMax) {
		return 0
	}
	return max(0, int(q.Policy.UnsettledMax)-q.count(unsettled))
}

func (q *queue) paused() string {
	switch p := &q.Policy; {
	case q.count(uncopied) >= int(p.DeadMax):
		return fmt.Sprintf("it has reached the limit of %d dead records; retry or discard them", p.DeadMax)
	case q.room() == 0:
		return fmt.Sprintf("it has reached the limit of %d records that wait for a retry or for their key", p.UnsettledMax)
	case q.count(inFlight) >= int(p.InFlight):
		return fmt.Sprintf("it has reached share.partition.max.record.locks, with %d records in flight", p.InFlight)
	}
	return ""
}

// admit moves the frontier over what the leader has found.
func (q *queue) admit(f *found) {
	if f.Epoch != q.Epoch || f.From > q.Frontier || f.To <= q.Frontier {
		return
	}
	room, left, index := q.room(), f.count(), 0
	for _, run := range f.Runs {
		for offset := run.From; offset < min(run.To, f.To); offset, index = offset+1, index+1 {
			if left--; offset < q.Frontier {
				continue
			}
			if room == 0 {
				return
			}
			room, q.Frontier = room-1, offset+1
			it := item{offset: offset, stage: ready, dirty: true}
			if index < len(f.Keys) {
				it.key = f.Keys[index]
			}
			if q.lines[it.key] != nil {
				it.stage = behind
			}
			q.index(q.items.add(it, left))
		}
	}
	q.Frontier = f.To
}

// index enters an item in all that follows from the items, but for its lease.
func (q *queue) index(s slot) {
	switch s.stage {
	case ready:
		q.ready.push(turn{offset: s.offset})
	case waiting:
		q.waiting.push(turn{s.at, s.offset})
	}
	if s.key == unknownKey {
		q.unkeyed++
	}
	if q.ordered(s) {
		q.moveInLine(s, gone, s.stage)
	}
}

func (q *queue) reindex() {
	q.ready, q.waiting, q.lines, q.unkeyed = nil, nil, nil, 0
	for s := range q.items.each(0, never, anyStage) {
		q.index(s)
	}
}

// bounded returns p with every value within its limits.
func (p Policy) bounded() Policy {
	limit := func(n, most int32) int32 {
		if n <= 0 {
			return most
		}
		return min(n, most)
	}
	p.Attempts, p.InFlight = limit(p.Attempts, math.MaxInt32), limit(p.InFlight, InFlightMax)
	p.UnsettledMax, p.DeadMax = limit(p.UnsettledMax, UnsettledMax), limit(p.DeadMax, DeadMax)
	p.Lease, p.Backoff = min(max(p.Lease, time.Millisecond), DelayMax), min(max(p.Backoff, 0), DelayMax)
	p.BackoffMax = min(max(p.BackoffMax, p.Backoff), DelayMax)
	return p
}

// differs reports whether a request's policy says anything but what the queue has.
func (q *queue) differs(p Policy) bool {
	if p == (Policy{}) {
		return false
	}
	p.Version = q.Policy.Version
	return p.bounded() != q.Policy
}

func (q *queue) setPolicy(p Policy) {
	if p == (Policy{}) || p.Version < q.Policy.Version {
		return
	}
	wasByKey := q.Policy.ByKey
	if q.Policy = p.bounded(); p.ByKey == wasByKey {
		return
	}
	q.reindex()
	for s := range q.items.each(0, never, 1<<behind) {
		q.offer(s, 0)
	}
}

// backoff returns the wait after so many attempts.
func (p *Policy) backoff(attempts int32) time.Duration {
	wait := p.Backoff
	for ; attempts > 1 && wait > 0 && wait < p.BackoffMax; attempts-- {
		wait *= 2
	}
	return min(wait, p.BackoffMax)
}

// trim forgets what the log no longer has. A record in flight or in a transaction goes once that has ended.
func (q *queue) trim(start, deleted, wall int64) {
	if q.Followed != 0 && q.unused() { // A mirror's source deletes what its own queue has settled, before that is known here.
		q.Frontier = max(q.Frontier, start)
	}
	if q.first(unsettled) < min(start, deleted) {
		q.Overtaken = wall
	}
	q.Missed += max(0, deleted-q.Frontier)
	q.Frontier, q.Floor = max(q.Frontier, start), start
	before := q.count(unsettled)
	for s := range q.items.each(0, start, anyStage&^inFlight&^(1<<copying)) {
		q.lose(s)
	}
	if q.count(unsettled) != before {
		q.reindex()
	}
}

// lose forgets a record that has been deleted.
func (q *queue) lose(s slot) {
	if s.stage != copied {
		q.Missed++
	}
	q.move(s, gone)
}

// seek returns the queue as it is after a seek.
func (q *queue) seek(epoch uint64, to int64) *queue {
	next := newQueue(q.head)
	next.Epoch, next.Frontier, next.Missed, next.Overtaken, next.ticket = epoch, to, 0, 0, q.ticket
	next.items.dropped = q.items.dropped
	for s := range q.items.each(0, never, anyStage) {
		if s.offset < to && anyDead.has(s.stage) {
			next.index(next.items.add(*s.item, 0))
			next.setReason(s.offset, q.reasons[s.offset])
		} else if s.filed {
			next.items.dropped = append(next.items.dropped, s.offset)
		}
	}
	for producer, offsets := range q.txns {
		for offset := range offsets {
			if next.items.find(offset).item != nil {
				next.enlist(producer, offset)
			}
		}
	}
	return next
}
