package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
)

const cursorName, groupName = "workers", "consumers"

// queue is a partition that deletes what both a cursor and a group have read, and what
// their clients did and were told. history.mu guards it. Its offsets have no gaps.
type queue struct {
	broker.Partition
	consumers

	epochs  map[group.Epoch]*epochHistory
	newest  group.Epoch
	delayed []ack
	given   map[int64]bool // by the cursor, in any epoch
}

// epochHistory is what happened to the cursor between two seeks.
type epochHistory struct {
	start      int64          // where the seek led, or else the lowest offset that a read gave
	sent, done map[int64]bool // acknowledgements that may have taken effect, and those that did
	passed     map[int64]bool // offsets that a read left out, before any acknowledgement of them was sent
}

// ack acknowledges offsets that a read gave. With through, they were its first.
type ack struct {
	epoch   group.Epoch
	offsets []int64
	through bool
}

func newQueue(w *world) *queue {
	q := &queue{epochs: map[group.Epoch]*epochHistory{}, given: map[int64]bool{}, consumers: newConsumers()}
	q.Partition = w.createTopic("queue", 1, settings.Values{
		"segment.bytes": "1000", "retention.cursors": "consume", "retention.cursors.names": cursorName + "," + groupName,
	})[0]
	w.eventually(func() error {
		state, err := w.running()[0].SeekCursor(ctx, q.cursor(group.AnyEpoch), record.Earliest, false)
		if err == nil && state.Epoch == group.AnyEpoch {
			err = errors.New("the cluster is still on the first rules")
		}
		return err
	})
	return q
}

func (q *queue) cursor(epoch group.Epoch) broker.Cursor {
	return broker.Cursor{Name: cursorName, Partition: q.Partition, Epoch: epoch}
}

// enter notes that the cursor was in an epoch, with an offset unacknowledged.
func (q *queue) enter(epoch group.Epoch, offset int64) *epochHistory {
	if q.epochs[epoch] == nil {
		q.epochs[epoch] = &epochHistory{start: offset, sent: map[int64]bool{}, done: map[int64]bool{}, passed: map[int64]bool{}}
	}
	e := q.epochs[epoch]
	e.start, q.newest = min(e.start, offset), max(q.newest, epoch)
	return e
}

func (c call) enqueue() error {
	_, err := c.append(c.queue.Partition, record.Record{Value: []byte(c.name + strings.Repeat(" ", c.random.IntN(300)))})
	return err
}

// useCursor works beside others, as over HTTP. Some of its acknowledgements are sent much later.
func (c call) useCursor() error {
	q := c.queue
	switch c.random.IntN(12) {
	case 0:
		state, err := c.SeekCursor(c.ctx, q.cursor(group.AnyEpoch), record.Earliest, false)
		if err == nil {
			c.locked(func() { q.enter(state.Epoch, state.Offset) })
			c.count("seeks", 1)
		}
		return err
	case 1, 2:
		var late ack
		c.locked(func() {
			if len(q.delayed) > 0 {
				late, q.delayed = q.delayed[0], q.delayed[1:]
			}
		})
		return c.acknowledge(late)
	}
	a, err := c.readCursor(1 + c.random.IntN(12))
	if err != nil {
		return err
	}
	if a.through = c.random.IntN(2) == 0; !a.through {
		a.offsets = slices.DeleteFunc(a.offsets, func(int64) bool { return c.random.IntN(3) == 0 })
	}
	if c.random.IntN(4) == 0 {
		c.locked(func() { q.delayed = append(q.delayed, a) })
		return nil
	}
	return c.acknowledge(a)
}

// readCursor checks that a read gives nothing that was acknowledged since the last seek, and notes what it left out.
func (c call) readCursor(limit int) (ack, error) {
	q := c.queue
	var newest group.Epoch
	var done map[int64]bool
	c.locked(func() {
		if newest = q.newest; newest != group.AnyEpoch {
			done = maps.Clone(q.epochs[newest].done)
		}
	})
	batch, err := c.ReadCursor(c.ctx, q.cursor(group.AnyEpoch), cursor.Request{MaxRecords: limit})
	if err != nil {
		return ack{}, err
	}
	a := ack{epoch: group.Epoch(batch.Epoch)}
	if batch.Missed > 0 {
		c.t.Errorf("retention deleted %d records below %d that the cursor had not acknowledged", batch.Missed, batch.Next)
	}
	if a.epoch == group.AnyEpoch { // A node that has just started may not know the cluster's rules yet.
		return a, nil
	}
	if a.epoch < newest {
		c.t.Errorf("a read gave epoch %d, after a seek had begun epoch %d", a.epoch, newest)
	}
	for _, r := range batch.Records {
		c.saw(q.Partition, r.Offset, r.Value)
		if a.offsets = append(a.offsets, r.Offset); a.epoch == newest && done[r.Offset] {
			c.t.Errorf("the cursor gave offset %d again, after its acknowledgement in epoch %d", r.Offset, a.epoch)
		}
	}
	c.locked(func() {
		e := q.enter(a.epoch, slices.Min(append([]int64{batch.Next}, a.offsets...)))
		for offset := range batch.Next {
			if slices.Contains(a.offsets, offset) {
				q.given[offset] = true
			} else if !e.sent[offset] {
				e.passed[offset] = true
			}
		}
	})
	return a, nil
}

func (c call) acknowledge(a ack) error {
	if len(a.offsets) == 0 {
		return nil
	}
	q, stale := c.queue, false
	mark := func(set map[int64]bool) {
		for _, offset := range a.offsets {
			set[offset] = true
		}
	}
	c.locked(func() {
		stale = a.epoch < q.newest
		mark(q.epochs[a.epoch].sent)
	})
	before, singles := int64(0), a.offsets
	if a.through {
		before, singles = slices.Max(a.offsets)+1, nil
	}
	_, err := c.AckCursor(c.ctx, q.cursor(a.epoch), before, singles, nil)
	switch {
	case err == nil && stale:
		c.t.Errorf("offsets %v of epoch %d were acknowledged after a later seek", a.offsets, a.epoch)
	case err == nil:
		c.locked(func() { mark(q.epochs[a.epoch].done) })
		c.count("cursor acks", 1)
	case errors.Is(err, fault.CursorFenced):
		c.count("late acks refused", 1)
	}
	return err
}

// checkQueue holds retention to what was read, then has the cursor and the group read the rest, which must free it all.
func (h *history) checkQueue() {
	q := h.queue
	ends := h.agreed(q.Partition, false).ends
	h.checkLog(q.Partition, q.committedMax)
	for offset := range ends.Start {
		if !q.given[offset] {
			h.t.Errorf("retention deleted offset %d of %s, which the cursor never gave", offset, q.Partition)
		}
	}
	h.count("records trimmed behind readers", int(ends.Start))

	h.eventually(func() error {
		c := call{history: h, process: h.running()[0], ctx: ctx, name: "last"}
		a, err := c.readCursor(0)
		if err == nil {
			err = errors.Join(c.acknowledge(a), c.consumeAlone(ends.High))
		}
		if err != nil {
			return err
		}
		now, err := c.Tell(ctx, q.Partition)
		if err == nil && now.Start < now.High {
			err = fmt.Errorf("%s has been read, and still holds offsets %d to %d", q.Partition, now.Start, now.High)
		}
		return err
	})
	for epoch, e := range q.epochs {
		for offset := range e.passed {
			if offset >= e.start {
				h.t.Errorf("epoch %d began at offset %d, and a read left out %d, which no one had acknowledged in it", epoch, e.start, offset)
			}
		}
	}
}
