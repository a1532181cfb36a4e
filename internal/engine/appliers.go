package engine

import (
	"sync"

	"github.com/oncelog/oncelog/internal/shard"
)

// appliersMax bounds the default number of appliers.
const appliersMax = 64

// Appliers is a node's pool of goroutines that apply entries. Each shard belongs to one applier,
// so its tasks run in order, beside those of other appliers. The caller of every method but
// Close holds the lock that the pool was made with.
type Appliers[T any] struct {
	lock     sync.Locker
	run      func(*T)
	report   func([]T)
	appliers []*applier[T]
	workers  sync.WaitGroup
	idle     sync.Cond // an applier has run out of tasks
	closed   bool
}

type applier[T any] struct {
	queue, spare []T
	busy         bool  // a goroutine is running its tasks
	ticks        int64 // since the running tasks were taken
	wake         chan struct{}
}

// NewAppliers starts n appliers. They call run for each task without the lock. Then, with the
// lock, they pass the tasks that they have run to report, if it is not nil.
func NewAppliers[T any](n int, lock sync.Locker, run func(*T), report func([]T)) *Appliers[T] {
	p := &Appliers[T]{lock: lock, run: run, report: report}
	p.idle.L = lock
	for range n {
		a := &applier[T]{wake: make(chan struct{}, 1)}
		p.appliers = append(p.appliers, a)
		p.workers.Go(func() {
			for range a.wake {
				lock.Lock()
				p.runQueue(a)
				lock.Unlock()
			}
		})
	}
	return p
}

// Add queues a task for a shard. Nothing need happen until the next Dispatch or RunAll.
func (p *Appliers[T]) Add(id shard.ID, task T) {
	a := p.appliers[uint64(id)%uint64(len(p.appliers))]
	a.queue = append(a.queue, task)
}

// Dispatch starts the queued tasks, and does not wait for them.
func (p *Appliers[T]) Dispatch() { p.wake(p.appliers) }

func (p *Appliers[T]) wake(appliers []*applier[T]) {
	for _, a := range appliers {
		if len(a.queue) > 0 && !a.busy && !p.closed {
			select {
			case a.wake <- struct{}{}:
			default:
			}
		}
	}
}

// RunAll returns once no task is left, and releases the lock meanwhile. The calling goroutine
// runs every queue that no worker has reached, so the tasks of one shard need no hand-off.
func (p *Appliers[T]) RunAll() {
	for i, a := range p.appliers {
		if len(a.queue) > 0 {
			p.wake(p.appliers[i+1:])
			p.runQueue(a)
		}
	}
	for _, a := range p.appliers {
		for a.busy {
			p.idle.Wait()
		}
	}
}

// runQueue runs an applier's tasks until it has none, unless another goroutine is doing so.
func (p *Appliers[T]) runQueue(a *applier[T]) {
	if a.busy {
		return
	}
	for a.busy = true; len(a.queue) > 0; {
		tasks := a.queue
		a.queue, a.ticks = a.spare, 0
		p.lock.Unlock()
		for i := range tasks {
			p.run(&tasks[i])
		}
		p.lock.Lock()
		if p.report != nil {
			p.report(tasks)
		}
		clear(tasks)
		a.spare = tasks[:0]
	}
	a.busy = false
	p.idle.Broadcast()
}

// Tick counts one tick of the driver's, and returns how many the slowest running tasks have lasted.
func (p *Appliers[T]) Tick() (longest int64) {
	for _, a := range p.appliers {
		if a.busy {
			a.ticks++
			longest = max(longest, a.ticks)
		}
	}
	return longest
}

// Close runs the tasks that are left and ends the workers. The caller does not hold the lock.
func (p *Appliers[T]) Close() {
	p.lock.Lock()
	p.Dispatch()
	p.closed = true
	p.lock.Unlock()
	for _, a := range p.appliers {
		close(a.wake)
	}
	p.workers.Wait()
}
