package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const (
	receiveBytesDefault = 1 << 20
	// receiveWidth is how many partitions one Receive asks at once.
	receiveWidth = 64
	// shortWait is the wait below which a Receive asks every partition before it returns with nothing.
	// A longer one leaves that to the watches.
	shortWait = time.Second
	// topUpTimeout is how long a Receive that has jobs waits for more, while their leases run.
	topUpTimeout = time.Second
)

// Receive leases jobs from any of a topic's partitions. It returns as soon as it has some, and with none
// once the wait is over. A caller that cannot pass them on settles them with GiveBack.
// The records stay charged to the context's account, if it has one, until that is closed.
func (b *queueOps) Receive(ctx context.Context, q Queue, req ReceiveRequest) (*Jobs, error) {
	if req.Max < 0 || req.MaxBytes < 0 || req.Wait < 0 {
		return nil, fault.New(fault.InvalidRequest, "the number of jobs, their size and the wait cannot be negative")
	}
	if err := b.checkLease(req.Lease); err != nil {
		return nil, err
	}
	req.Max, req.Wait = min(max(req.Max, 1), JobsMax), min(req.Wait, ReceiveWaitMax)
	req.MaxBytes = min(cmp.Or(req.MaxBytes, receiveBytesDefault), queue.ReceiveBytesMax)
	ctx, stop := b.WhileAllowed(ctx, acl.Read, acl.Group(q.Name), acl.Topic(q.Topic))
	defer stop()

	r := receiver{b: b, req: req, began: time.Now()}
	jobs, err := r.receive(ctx, q)
	if errors.Is(err, fault.UnknownQueue) && q.ID == 0 && !r.waited { // This node knew only of an earlier queue of the name.
		jobs, err = r.receive(ctx, q)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return jobs, nil
}

func (b *queueOps) checkLease(lease time.Duration) error {
	if most := settings.Millis(int64(b.Settings().GroupMost.Share.LeaseMs)); lease < 0 || lease > most {
		return fault.New(fault.InvalidRequest, "a lease of %v is outside 0 to group.share.max.record.lock.duration.ms (%v)", lease, most)
	}
	return nil
}

// liveFor returns the queue that a worker names.
func (b *queueOps) liveFor(ctx context.Context, q Queue, t *meta.Topic) (*liveQueue, error) {
	if live := b.live.find(q.Name, t.Partitions[0]); live != nil && (q.ID == 0 || q.ID == live.ref.Incarnation) {
		return live, nil
	}
	if q.ID == 0 {
		on, err := b.startQueue(ctx, q.Name, t, record.Position{}, byUs)
		if err != nil {
			return nil, err
		}
		return b.live.add(b.life, on), nil
	}
	v, err := b.FreshView(ctx)
	if err == nil {
		t, err = v.Topic(t.Name)
	}
	if err != nil {
		return nil, err
	}
	switch on, err := b.findQueue(ctx, q.Name, t); {
	case err == nil:
		if live := b.live.add(b.life, on); live.ref.Incarnation == q.ID {
			return live, nil
		}
	case !errors.Is(err, fault.UnknownQueue):
		return nil, err
	}
	return nil, errQueueDeleted(q.Name, q.Topic)
}

// receiver is one call of Receive.
type receiver struct {
	b      *queueOps
	q      *liveQueue
	req    ReceiveRequest
	began  time.Time
	waited bool

	mu      sync.Mutex // guards the rest, while several partitions are asked
	grants  []grant
	jobs    int
	failure error // a partition's, which time will not mend
	delay   error // a partition's, which time may mend
}

// grant is what one partition gave.
type grant struct {
	from  Partition
	owner string
	*queue.ReceiveReply
}

func (r *receiver) receive(ctx context.Context, q Queue) (*Jobs, error) {
	t, err := r.b.topicForWorker(ctx, q.Name, q.Topic)
	if err != nil {
		return nil, err
	}
	if r.q, err = r.b.liveFor(ctx, q, t); err != nil {
		return nil, err
	}
	r.q.held.Add(1)
	defer r.q.held.Add(-1)
	defer r.q.wakeSome(2)
	reservation := budget.ReservationFor(ctx)
	err = withRoom(ctx, &reservation, func() error {
		if err := r.await(ctx, &reservation); err != nil {
			return err
		}
		size := 0
		for _, g := range r.grants {
			size += footprint(g.Records) + copiesHeld*receiptBytesMax*len(g.Records)
		}
		err := cmp.Or(context.Cause(ctx), r.b.mayWork(ctx, q.Name, q.Topic), fit(&reservation, size))
		if err != nil {
			for _, g := range r.grants {
				r.b.giveBack(r.q.ref, g.from, g.owner)
			}
			r.grants, r.jobs = nil, 0
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r.result(), nil
}

// await returns once the receiver has jobs, or its wait is over. After an error it has none.
func (r *receiver) await(ctx context.Context, reservation *budget.Reservation) error {
	r.failure, r.delay = nil, nil
	for asked := false; ; {
		v := r.b.View()
		t := r.q.topicIn(v)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case t == nil:
			return node.ErrDeleted(r.q.topic.Name)
		case r.b.life.Err() != nil:
			return context.Cause(r.b.life)
		case r.q.life.Err() != nil:
			return errQueueDeleted(r.q.ref.Name, t.Name)
		}
		if r.b.follow(r.q, t) {
			asked = r.askIdle(ctx)
		}
		if r.take(ctx); r.jobs > 0 {
			return nil
		} else if r.failure != nil {
			return r.failure
		}
		wait, wake := r.req.Wait-time.Since(r.began), r.q.wake
		if wait <= 0 && r.req.Wait < shortWait {
			// Nothing is an answer only if every partition has given it.
			switch {
			case !asked:
				asked = r.askIdle(ctx)
				continue
			case r.delay != nil && time.Since(r.began) > node.Patience:
				return r.delay
			case r.delay != nil: // A partition can be ready and still fail, and its own wake would end the pause.
				wait, wake = failurePause, nil
			}
		}
		if wait <= 0 {
			return nil
		}
		reservation.Release()
		r.sleep(ctx, v, wake, wait)
		asked, r.delay = false, nil
	}
}

func (r *receiver) sleep(ctx context.Context, v *meta.View, wake <-chan struct{}, wait time.Duration) {
	watch := r.b.stopwatch(ctx)
	watch.Stop()
	defer watch.Resume()
	select {
	case <-wake:
	case <-v.Superseded():
	case <-r.q.life.Done():
	case <-ctx.Done():
	case <-time.After(wait):
	}
	r.waited = true
}

// askIdle asks each idle partition whether it is ready, since its watch may not have heard yet. It returns true.
func (r *receiver) askIdle(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, statesTimeout)
	defer cancel()
	req := &queue.AwaitRequest{Queue: r.q.ref, Policy: r.b.policyNow(r.q)}
	_ = fanout.Each(ctx, r.q.idle(), func(ctx context.Context, _ int, w *partitionWatch) error {
		switch reply, err := queue.Await.Call(ctx, r.b.driver, w.Shard, req); {
		case passes(err):
			r.note(w, err)
		case err != nil || reply.Ready:
			r.q.markReady(w, false)
		}
		return nil
	})
	return true
}

// take asks the ready partitions in turn until one gives jobs. The first is asked for all, since one
// entry is cheapest. If it has too few, the next ones are asked side by side for the rest, once.
func (r *receiver) take(ctx context.Context) {
	for width := 1; ctx.Err() == nil; width = receiveWidth {
		topUp, bytes, timeout := r.jobs > 0, r.req.MaxBytes, node.Patience
		for _, g := range r.grants {
			bytes, timeout = bytes-footprint(g.Records)/copiesHeld, topUpTimeout
		}
		records := r.req.Max - r.jobs
		if topUp && bytes < r.req.MaxBytes/2 {
			return
		}
		turns := r.q.turns(min(width, records))
		if len(turns) == 0 {
			return
		}
		// A caller that goes away must not cut a call short, or nobody would know what was leased.
		detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		_ = fanout.Each(detached, turns, func(ctx context.Context, i int, w *partitionWatch) error {
			r.takeFrom(ctx, w, (records+i)/len(turns), max(bytes/len(turns), 1))
			return nil
		})
		cancel()
		r.dropExcess()
		if topUp || r.jobs == 0 && width > 1 && cmp.Or(r.failure, r.delay) != nil {
			return
		}
	}
}

func (r *receiver) takeFrom(ctx context.Context, w *partitionWatch, records, bytes int) {
	req := &queue.ReceiveRequest{
		Queue: r.q.ref, Policy: r.b.policyNow(r.q), Owner: rand.Text()[:16], MaxRecords: records, MaxBytes: bytes, Lease: r.req.Lease,
	}
	reply, err := askQueue(ctx, r.b, r.b.driver, r.q.queueOn, w.Partition, queue.Receive, req)
	if err != nil {
		if errors.Is(err, fault.OutcomeUnknown) || errors.Is(err, fault.Timeout) || ctx.Err() != nil {
			r.b.giveBack(r.q.ref, w.Partition, req.Owner)
		}
		r.b.markIdle(r.q, w, failurePause)
		r.note(w, err)
		return
	}
	if !reply.More {
		r.b.markIdle(r.q, w, 0)
	}
	if len(reply.Records) > 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.grants, r.jobs = append(r.grants, grant{w.Partition, req.Owner, reply}), r.jobs+len(reply.Records)
	}
}

// dropExcess gives back the grants that begin past the limit on bytes. Each partition gives one record whatever its size.
func (r *receiver) dropExcess() {
	bytes := 0
	r.grants = slices.DeleteFunc(r.grants, func(g grant) bool {
		if bytes < r.req.MaxBytes {
			bytes += footprint(g.Records) / copiesHeld
			return false
		}
		r.b.giveBack(r.q.ref, g.from, g.owner)
		r.jobs -= len(g.Records)
		return true
	})
}

func (r *receiver) note(w *partitionWatch, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err = r.b.node.Explain(w.Partition, err); passes(err) || errors.Is(err, fault.UnknownShard) {
		r.delay = fault.New(fault.NoLeader, "%s may have jobs, but does not answer: %v", w.Partition, err)
	} else {
		r.failure = err
	}
}

func (r *receiver) result() *Jobs {
	all := &Jobs{Jobs: make([]Job, 0, r.jobs), Lease: cmp.Or(r.req.Lease, r.b.policyNow(r.q).Lease)}
	seal := sealOf(r.q.ref.Name, meta.UUID(r.q.topic.ID))
	var (
		coder receiptCoder
		texts strings.Builder // The receipts share its memory.
	)
	for i, g := range r.grants {
		if i == 0 || g.Duration < all.Lease {
			all.Lease = g.Duration
		}
		ranges := g.Ranges
		for _, rec := range g.Records {
			for ranges[0].To <= rec.Offset {
				ranges = ranges[1:]
			}
			text := coder.write(receipt{g.from.Shard, r.q.ref.Incarnation, g.Lease, rec.Offset}, seal)
			if texts.Len() == 0 {
				texts.Grow(r.jobs * len(text))
			}
			texts.Write(text)
			all.Jobs = append(all.Jobs, Job{Record: rec, Attempt: int(ranges[0].Attempt), Receipt: texts.String()[texts.Len()-len(text):]})
		}
	}
	return all
}

// giveBack undoes, in the background, a grant that no worker will hear of. If that fails too, the lease times out.
func (b *queueOps) giveBack(ref queue.Ref, p Partition, owner string) {
	b.node.Go(func() {
		_, _ = queue.Settle.Call(b.life, b.router, p.Shard, &queue.SettleRequest{Queue: ref, Owner: owner, Rest: queue.Return})
	})
}
