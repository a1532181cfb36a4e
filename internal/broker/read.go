package broker

import (
	"cmp"
	"container/heap"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const (
	// readerBytes is shared among a reader's partitions, each getting between the two bounds.
	readerBytes  = 16 << 20
	spanBytesMin = 4 << 10
	spanBytesMax = 256 << 10

	mergedRecordsMax = 1024
	// followWait is how long one wait at the end lasts.
	followWait = 30 * time.Second
	// leaderPatience is how long a read-only node that lags waits for the leader before it uses its own copy.
	leaderPatience = 2 * time.Second
)

// Batches yields the selected records, in offset order within each partition. The caller
// may keep copies of the records, but the slice is valid only until the next is asked for.
// Records that were there at Select come first, interleaved by time. An error is the last
// thing yielded. A Reader is read once. Its buffers are charged to the account of ctx, if that has one.
func (r *Reader) Batches(ctx context.Context) iter.Seq2[[]record.Record, error] {
	return func(yield func([]record.Record, error) bool) {
		topic := acl.Topic(r.topic.Name)
		ctx, stop := r.b.WhileAllowed(ctx, acl.Read, topic)
		defer stop()
		wanted := true
		emit := func(records []record.Record) bool {
			// The right may have been lost since these were asked for.
			if err := r.b.Authorize(ctx, acl.Read, topic); err != nil {
				wanted = false
				yield(nil, err)
				return false
			}
			wanted = len(records) == 0 || yield(records, nil)
			return wanted
		}
		err := r.merge(ctx, r.spans, emit)
		if err == nil && wanted && r.sel.Follow {
			err = r.follow(ctx, emit)
		}
		if err != nil && wanted {
			yield(nil, cmp.Or(r.b.Authorize(ctx, acl.Read, topic), err))
		}
	}
}

// ownCopy returns this node's replica if it should answer reads: a read-only node exists to.
func (b *partitionOps) ownCopy(ctx context.Context, p Partition) *partition.Partition {
	if self := b.View().Nodes[b.NodeID()]; self == nil || !self.ReadOnly {
		return nil
	}
	if b.cfg.Auth && acl.PrincipalOf(ctx) != nil && b.node.Ready() != nil {
		return nil // Cut off, it would never hear that the caller has lost access.
	}
	machine, _, _ := b.Following(ctx, acl.Read, p)
	return machine
}

// keepsUp reports whether this node's copy is as good as any that it can reach.
func (b *partitionOps) keepsUp(p Partition) bool {
	led := b.driver.Leader(p.Shard)
	return led.Node == 0 || slices.Contains(led.Following, b.NodeID())
}

// locate asks the leader, except for a tailing read of a read-only node's own copy. A read that
// stops at the end must not take a lagging copy's end for it.
func (r *Reader) locate(ctx context.Context, p Partition, pos record.Position) (*partition.Location, error) {
	if own := r.b.ownCopy(ctx, p); own != nil && r.sel.Follow && r.sel.To.Kind == record.PositionUnset {
		if !r.b.keepsUp(p) {
			// The leader knows better, unless it has just gone and that is not known yet.
			bounded, cancel := context.WithTimeout(ctx, leaderPatience)
			defer cancel()
			if at, err := r.b.Locate(bounded, p, pos, r.sel.Uncommitted); !fault.Retriable(err) {
				return at, err
			}
		}
		at, err := own.Locate(locateRequest(pos, r.sel.Uncommitted))
		if err == nil && pos.Kind == record.PositionOffset {
			at.Offset = pos.Value
		}
		if err == nil && at.Offset <= at.Ends.Next {
			return at, nil
		}
	}
	return r.b.Locate(ctx, p, pos, r.sel.Uncommitted)
}

func (r *Reader) spanBytes() int {
	return min(max(readerBytes/len(r.spans), spanBytesMin), spanBytesMax)
}

// fetch reads on in a span, stopping before to, and returns what the selection wants of it.
func (r *Reader) fetch(ctx context.Context, s *span, to int64, wait time.Duration) ([]record.Record, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	req := &partition.ReadRequest{
		From: s.next, To: to, Wait: wait, Uncommitted: r.sel.Uncommitted, SkipDeleted: s.fromStart,
		MaxBytes: r.spanBytes(), FinishBytes: readerBytes / len(r.spans),
		Spare: s.spare,
	}
	var reply *partition.ReadReply
	var err error
	own := r.b.ownCopy(ctx, s.p)
	local := own != nil && own.Ends().End(!req.Uncommitted) >= max(s.next, s.end)
	if local {
		reply, err = own.Read(ctx, req)
		err = r.b.node.Explain(s.p, err)
	}
	if !local || fault.Retriable(err) && ctx.Err() == nil { // A snapshot may have replaced the copy.
		reply, err = ask(ctx, r.b.core, acl.Read, s.p, partition.Read, req)
	}
	if err != nil {
		return nil, err
	}
	if wait == 0 && reply.Next <= s.next {
		reply.Next = to // Nothing lies between, or the read would have moved.
	}
	s.next, s.spare = max(s.next, reply.Next), nil
	if wait == 0 && s.next < to { // A follower keeps nothing while it waits.
		s.spare = reply.Records
	}
	s.fromStart = s.fromStart && len(reply.Records) == 0
	if r.counted {
		s.bytes = footprint(reply.Records)
	}
	return r.filter(s, reply.Records), nil
}

// fill buffers a span's next records, unless it has reached its end.
func (r *Reader) fill(ctx context.Context, s *span, m *mergeMemory) error {
	if len(s.buffered) > 0 {
		return nil
	}
	err, before := m.change(0), s.bytes // It fails if another span has used up the room.
	for len(s.buffered) == 0 && s.next < s.end && err == nil {
		if s.buffered, err = r.fetch(ctx, s, s.end, 0); err == nil && len(s.buffered) == 0 {
			if err = m.giveWay(); err == nil && s.next < s.end && r.paused() { // A search for a key may find nothing for long.
				err = errPaused
			}
		}
	}
	if len(s.buffered) == 0 {
		s.rewind()
	}
	return cmp.Or(err, m.change(s.bytes-before))
}

// merge emits what the spans held at Select, oldest first, until emit returns false.
func (r *Reader) merge(ctx context.Context, spans []*span, emit func([]record.Record) bool) error {
	m := &mergeMemory{reservation: budget.ReservationFor(ctx)}
	defer m.reservation.Release()
	// Taking a guess first keeps a crowd of new readers from all loading what they would have to drop.
	for _, s := range spans {
		m.peak += int(min(max(s.end-s.next, 0), int64(r.spanBytes()/spanBytesMin))) * spanBytesMin * copiesHeld
	}
	return withRoom(ctx, &m.reservation, func() error {
		defer func() {
			for _, s := range spans {
				s.rewind()
			}
			m.bytes = 0
		}()
		if err := fit(&m.reservation, m.peak); err != nil {
			return err
		}
		return r.mergeWithin(ctx, spans, m, emit)
	})
}

// mergeWithin is merge for as long as there is memory, and nobody else's turn to have it.
func (r *Reader) mergeWithin(ctx context.Context, spans []*span, m *mergeMemory, emit func([]record.Record) bool) error {
	if err := fanout.Each(ctx, spans, func(ctx context.Context, _ int, s *span) error { return r.fill(ctx, s, m) }); err != nil {
		return err
	}
	var h byTime
	for _, s := range spans {
		if len(s.buffered) > 0 {
			h = append(h, s)
		}
	}
	heap.Init(&h)
	for len(h) > 0 {
		out, s := h.take()
		if !emit(out) {
			return nil
		}
		if err := m.giveWay(); err != nil {
			return err
		}
		if err := r.fill(ctx, s, m); err != nil {
			return err
		}
		if len(s.buffered) == 0 {
			heap.Pop(&h)
		} else {
			heap.Fix(&h, 0)
		}
	}
	return nil
}

// byTime orders spans by their first buffered record.
type byTime []*span

// take removes the oldest records, until a span runs dry or a batch is full. The span that
// it took from last is still at the top.
func (h *byTime) take() (out []record.Record, last *span) {
	if last = (*h)[0]; len(*h) == 1 {
		out, last.buffered = last.buffered, nil
		return out, last
	}
	for {
		last = (*h)[0]
		out, last.buffered = append(out, last.buffered[0]), last.buffered[1:]
		if len(last.buffered) == 0 || len(out) == mergedRecordsMax {
			return out, last
		}
		heap.Fix(h, 0)
	}
}

func (h *byTime) Len() int      { return len(*h) }
func (h *byTime) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *byTime) Push(s any)    { *h = append(*h, s.(*span)) }

func (h *byTime) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	if order := a.buffered[0].Time.Compare(b.buffered[0].Time); order != 0 {
		return order < 0
	}
	return a.p.Index < b.p.Index
}

func (h *byTime) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// tail emits a span's records as they arrive, until its end or until emit returns false.
// It holds no memory while it waits for them.
func (r *Reader) tail(ctx context.Context, s *span, emit func([]record.Record) bool) error {
	reservation := budget.ReservationFor(ctx)
	defer reservation.Release()
	for s.to == unbounded || s.next < s.to {
		var records []record.Record
		before, wait := *s, followWait
		err := withRoom(ctx, &reservation, func() error {
			fetched, err := r.fetch(ctx, s, s.to, wait)
			if err = cmp.Or(err, fit(&reservation, s.bytes)); err != nil {
				*s, wait = before, time.Nanosecond // They are there now. Zero would skip them if they were not.
				return err
			}
			records, s.bytes = fetched, 0
			return nil
		})
		if err != nil || !emit(records) {
			return err
		}
		reservation.Release()
	}
	return nil
}

// follow tails every span, and for a reader of a whole topic the partitions added later too.
func (r *Reader) follow(ctx context.Context, emit func([]record.Record) bool) error {
	if watch, timed := r.b.stopwatch(ctx), emit; watch != nil { // Only sending is request time.
		watch.Stop()
		defer watch.Resume()
		emit = func(records []record.Record) bool {
			watch.Resume()
			defer watch.Stop()
			return timed(records)
		}
	}
	grows := r.sel.Partitions == nil && r.sel.To.Kind == record.PositionUnset
	if len(r.spans) == 1 && !grows {
		return r.tail(ctx, r.spans[0], emit)
	}
	var tails sync.WaitGroup
	defer tails.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	batches, ended, running := make(chan []record.Record), make(chan error), 0
	emitted := make(chan struct{})
	start := func(s *span) {
		running++
		tails.Go(func() {
			// The second send waits until the records have been emitted, so that the tail's reservation covers them.
			err := r.tail(ctx, s, func(records []record.Record) bool {
				return send(ctx, batches, records) && send(ctx, emitted, struct{}{})
			})
			send(ctx, ended, err)
		})
	}
	for _, s := range r.spans {
		start(s)
	}
	for known := len(r.topic.Partitions); running > 0; {
		v := r.b.View()
		if t, err := v.TopicByID(r.topic.ID); err == nil && grows && len(t.Partitions) > known {
			for _, p := range PartitionsOf(t)[known:] {
				start(&span{p: p, to: unbounded, fromStart: true})
			}
			known = len(t.Partitions)
		}
		select {
		case records := <-batches:
			if !emit(records) {
				return nil
			}
			select {
			case <-emitted:
			case <-ctx.Done():
			}
		case err := <-ended:
			if running--; err != nil {
				return err
			}
		case <-v.Superseded():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func send[T any](ctx context.Context, to chan<- T, v T) bool {
	select {
	case to <- v:
		return true
	case <-ctx.Done():
		return false
	}
}
