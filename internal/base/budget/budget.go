package budget

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Budget bounds one use of memory. It serves waiters in turn.
type Budget struct {
	bytesMax int64
	sem      *semaphore.Weighted
	used     atomic.Int64
	waiting  atomic.Int32

	mu        sync.Mutex
	lines     map[string]*line
	overdrawn *Body         // the one that may go past bytesMax; its bytes are in used, but not in sem
	freed     chan struct{} // made by a Body that waits, and closed by the next release
}

// line is the waiters from one address.
type line struct {
	front  chan struct{} // full while one of them waits for the budget itself
	length int
}

// New returns a budget of so many bytes.
func New(bytesMax int64) *Budget {
	return &Budget{bytesMax: bytesMax, sem: semaphore.NewWeighted(bytesMax), lines: map[string]*line{}}
}

// Take waits for n bytes, or for the whole budget if that is less.
func (b *Budget) Take(ctx context.Context, n int) error {
	want := min(int64(n), b.bytesMax)
	if !b.sem.TryAcquire(want) {
		b.waiting.Add(1)
		defer b.waiting.Add(-1)
		if err := b.sem.Acquire(ctx, want); err != nil {
			return err
		}
	}
	b.used.Add(want)
	return nil
}

// Give returns what Take(n) took.
func (b *Budget) Give(n int) {
	want := min(int64(n), b.bytesMax)
	b.used.Add(-want)
	b.sem.Release(want)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wakeBodies()
}

// Used returns the bytes that are taken.
func (b *Budget) Used() int64 { return b.used.Load() }

// Contended reports whether someone is waiting for memory.
func (b *Budget) Contended() bool { return b.waiting.Load() > 0 }

// takeFor is Take with turns by address, so that a client gains nothing by asking many times at once.
func (b *Budget) takeFor(ctx context.Context, address string, n int) error {
	b.mu.Lock()
	l := b.lines[address]
	if l == nil {
		l = &line{front: make(chan struct{}, 1)}
		b.lines[address] = l
	}
	l.length++
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if l.length--; l.length == 0 {
			delete(b.lines, address)
		}
	}()
	select {
	case l.front <- struct{}{}:
		defer func() { <-l.front }()
		return b.Take(ctx, n)
	case <-ctx.Done():
		return ctx.Err()
	}
}
