package broker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// watchWait is how long one wait for a partition's jobs lasts.
	watchWait = 30 * time.Second
	// remoteWatchesMax bounds a node's waits on other nodes' partitions, since each takes a connection.
	// Further partitions are asked every watchPoll.
	remoteWatchesMax = 2048
	watchPoll        = 500 * time.Millisecond
	// failurePause is how long a partition that has failed is left alone.
	failurePause = 100 * time.Millisecond
)

// liveQueues are the queues that workers are using through this node.
type liveQueues struct {
	mu            sync.RWMutex
	byKey         map[liveKey]*liveQueue
	remoteWatches atomic.Int32
}

type liveKey struct {
	name  string
	first shard.ID
}

// liveQueue is a queue on a topic, with what this node knows of where its jobs are.
// A partition is ready, or else watched until it is, so a worker never visits an idle one.
type liveQueue struct {
	queueOn
	policy atomic.Pointer[queue.Policy]
	// life ends when the queue is forgotten, and its watches with it.
	life context.Context
	end  context.CancelFunc
	used atomic.Bool  // since the last sweep
	held atomic.Int32 // by calls under way
	// wake tells waiting workers that a partition is ready. Each that leaves tells two more, so few wake in vain.
	wake chan struct{}

	mu     sync.Mutex
	states []*partitionWatch
	ready  []*partitionWatch // in the order of their turns
}

// partitionWatch is guarded by its queue's lock, except for Partition.
type partitionWatch struct {
	Partition
	ready, watched bool
}

// find returns a queue that is in use, or nil.
func (l *liveQueues) find(name string, first shard.ID) *liveQueue {
	l.mu.RLock()
	defer l.mu.RUnlock()
	q := l.byKey[liveKey{name, first}]
	if q != nil {
		q.used.Store(true)
	}
	return q
}

// add returns the live form of q, or of a later queue of its name.
func (l *liveQueues) add(life context.Context, q queueOn) *liveQueue {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := liveKey{q.ref.Name, q.topic.First}
	if old := l.byKey[key]; old != nil && old.ref.Incarnation >= q.ref.Incarnation {
		old.used.Store(true)
		return old
	} else if old != nil {
		old.end()
	}
	made := &liveQueue{queueOn: q, wake: make(chan struct{}, 2)}
	made.life, made.end = context.WithCancel(life)
	made.used.Store(true)
	if l.byKey == nil {
		l.byKey = map[liveKey]*liveQueue{}
	}
	l.byKey[key] = made
	return made
}

// forget drops a queue that has been deleted.
func (l *liveQueues) forget(q queueOn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := liveKey{q.ref.Name, q.topic.First}
	if old := l.byKey[key]; old != nil && old.ref.Incarnation <= q.ref.Incarnation {
		old.end()
		delete(l.byKey, key)
	}
}

// sweep drops the queues that nobody has used since the last sweep.
func (l *liveQueues) sweep() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, q := range l.byKey {
		if !q.used.Swap(false) && q.held.Load() == 0 {
			q.end()
			delete(l.byKey, key)
		}
	}
}

// policyNow is policyOf, worked out once for each View.
func (b *queueOps) policyNow(q *liveQueue) queue.Policy {
	v, policy := b.View(), q.policy.Load()
	if policy == nil || policy.Version != v.Index {
		policy = new(b.policyOf(v, q.queueOn))
		q.policy.Store(policy)
	}
	return *policy
}

// follow watches those of a topic's partitions that q does not know yet, and reports whether there were any.
func (b *queueOps) follow(q *liveQueue, t *meta.Topic) (grown bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := len(q.states); i < len(t.Partitions); i++ {
		w := &partitionWatch{Partition: Partition{Topic: t.Name, Index: int32(i), Shard: t.Partitions[i]}, watched: true}
		q.states, grown = append(q.states, w), true
		b.node.Go(func() { b.watch(q, w, 0) })
	}
	return grown
}

// turns returns up to n ready partitions, and sends them to the back of the line.
func (q *liveQueue) turns(n int) []*partitionWatch {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := slices.Clone(q.ready[:min(n, len(q.ready))])
	if len(taken) < len(q.ready) {
		q.ready = append(q.ready[len(taken):], taken...)
	}
	return taken
}

// idle returns the partitions that are not known to be ready.
func (q *liveQueue) idle() []*partitionWatch {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(q.states), func(w *partitionWatch) bool { return w.ready })
}

// markReady puts a partition in line. endsWatch says that its watch is the caller.
func (q *liveQueue) markReady(w *partitionWatch, endsWatch bool) {
	q.mu.Lock()
	if w.watched = w.watched && !endsWatch; !w.ready {
		w.ready, q.ready = true, append(q.ready, w)
	}
	q.mu.Unlock()
	q.wakeSome(1)
}

// wakeSome wakes up to n workers, if a partition is ready.
func (q *liveQueue) wakeSome(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; n > 0 && len(q.ready) > 0; n-- {
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
}

// markIdle takes a partition out of line, and after a pause watches it.
func (b *queueOps) markIdle(q *liveQueue, w *partitionWatch, pause time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := len(q.ready) - 1; w.ready; i-- { // It has just had its turn, so it is near the back.
		if q.ready[i] == w {
			w.ready, q.ready = false, slices.Delete(q.ready, i, i+1)
		}
	}
	if !w.watched {
		w.watched = true
		b.node.Go(func() { b.watch(q, w, pause) })
	}
}

// watch waits until a partition has jobs, or an error that a worker should hear of. It takes no lease.
func (b *queueOps) watch(q *liveQueue, w *partitionWatch, pause time.Duration) {
	for pause == 0 || retry.Sleep(q.life, pause) == nil {
		req := &queue.AwaitRequest{Queue: q.ref, Policy: b.policyNow(q), Wait: watchWait}
		remote := !b.node.Leads(w.Shard)
		if pause = 0; remote && b.live.remoteWatches.Add(1) > remoteWatchesMax {
			req.Wait, pause = 0, watchPoll
		}
		reply, err := queue.Await.Call(q.life, b.router, w.Shard, req)
		if remote {
			b.live.remoteWatches.Add(-1)
		}
		switch {
		case q.life.Err() != nil:
			return
		case passes(err):
			pause = failurePause
		case err != nil || reply.Ready:
			q.markReady(w, true)
			return
		}
	}
}

// passes reports whether a partition's error is one that time mends, such as an election.
func passes(err error) bool {
	return fault.Retriable(err) || errors.Is(err, context.DeadlineExceeded)
}
