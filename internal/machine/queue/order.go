package queue

import "github.com/cespare/xxhash/v2"

// An item's key is a hash. Two keys that share one only wait for each other.
const (
	unknownKey = 0 // The record was taken up while the queue kept no order.
	noKey      = 1
)

func hashKey(key []byte) uint64 {
	if key == nil {
		return noKey
	}
	return max(xxhash.Sum64(key), noKey+1)
}

// line is the unsettled records of one key.
type line struct {
	// offsets may have settled records too, but never as its first.
	offsets  turns
	inFlight int
	room     [1]turn // for offsets, since most keys have one record at a time
}

func (q *queue) ordered(s slot) bool { return q.Policy.ByKey && s.key > noKey }

// hasTurn reports whether the order lets a record be given out. Earlier records can
// appear after it was offered, when dead ones are retried.
func (q *queue) hasTurn(s slot) bool {
	if !q.ordered(s) {
		return true
	}
	l := q.lines[s.key]
	return l.inFlight == 0 && l.offsets[0].offset == s.offset
}

// moveInLine follows an item's change of stage, and offers the record whose turn that brings.
func (q *queue) moveInLine(s slot, from, to stage) {
	if !unsettled.has(from) && !unsettled.has(to) {
		return
	}
	l := q.lines[s.key]
	if l == nil {
		if l = new(line); q.lines == nil {
			q.lines = map[uint64]*line{}
		}
		l.offsets, q.lines[s.key] = l.room[:0], l
	}
	if !unsettled.has(from) {
		l.offsets.push(turn{offset: s.offset})
	}
	if inFlight.has(to) {
		l.inFlight++
	}
	if inFlight.has(from) {
		l.inFlight--
	}
	if unsettled.has(to) && (inFlight.has(to) || !inFlight.has(from)) {
		return
	}
	for len(l.offsets) > 0 {
		first := q.items.find(l.offsets[0].offset)
		if first.item == nil || !unsettled.has(first.stage) {
			l.offsets.pop()
			continue
		}
		if first.stage == behind && l.inFlight == 0 {
			q.offer(first, 0)
		}
		return
	}
	if delete(q.lines, s.key); len(q.lines) == 0 {
		q.lines = nil
	}
}

// needsKeys reports whether the queue must learn its items' keys before it gives anything out.
func (q *queue) needsKeys() bool { return q.Policy.ByKey && q.unkeyed > 0 }

// withoutKeys returns the first of the offsets whose keys are unknown.
func (q *queue) withoutKeys(limit int) (offsets []int64) {
	for s := range q.items.each(0, never, anyStage) {
		if s.key == unknownKey {
			if offsets = append(offsets, s.offset); len(offsets) == min(limit, q.unkeyed) {
				break
			}
		}
	}
	return offsets
}

func (q *queue) learn(keys []keyAt) {
	for _, k := range keys {
		s := q.items.find(k.Offset)
		if s.item == nil || s.key != unknownKey || k.Key == unknownKey {
			continue
		}
		s.key = k.Key
		s.changed()
		if q.unkeyed--; q.ordered(s) {
			q.moveInLine(s, gone, s.stage)
		}
	}
}
