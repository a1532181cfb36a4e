package partition

import "sync"

// Waiter lets one goroutine wait for any of many partitions, and learn which of them moved.
// Watch a partition before reading it, so that no change falls between the read and the wait.
type Waiter struct {
	// C gets a token when a watched partition moves: its ends or its leader change, or it closes.
	C      <-chan struct{}
	signal chan struct{}

	mu      sync.Mutex          // taken after a partition's viewMu
	watched map[*Partition]bool // true for those in moved
	moved   []*Partition
}

// NewWaiter returns a Waiter that watches nothing.
func NewWaiter() *Waiter {
	signal := make(chan struct{}, 1)
	return &Waiter{C: signal, signal: signal, watched: map[*Partition]bool{}}
}

// Watch adds p, until Unwatch or Stop.
func (w *Waiter) Watch(p *Partition) {
	p.viewMu.Lock()
	defer p.viewMu.Unlock()
	if p.waiters == nil {
		p.waiters = map[*Waiter]struct{}{}
	}
	if _, ok := p.waiters[w]; !ok {
		p.waiters[w] = struct{}{}
		w.mu.Lock()
		w.watched[p] = false
		w.mu.Unlock()
	}
	if p.view.closed {
		w.wake(p)
	}
}

// Unwatch removes p. Moved may still name it once.
func (w *Waiter) Unwatch(p *Partition) {
	p.viewMu.Lock()
	defer p.viewMu.Unlock()
	delete(p.waiters, w)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.watched, p)
}

// Moved appends the partitions that have moved since the last call, and empties C.
func (w *Waiter) Moved(to []*Partition) []*Partition {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.moved {
		if w.watched[p] {
			w.watched[p] = false
		}
	}
	to = append(to, w.moved...)
	clear(w.moved)
	w.moved = w.moved[:0]
	select {
	case <-w.signal:
	default:
	}
	return to
}

// Stop ends every watch and empties C. The Waiter may be used again.
func (w *Waiter) Stop() {
	w.mu.Lock()
	watched := make([]*Partition, 0, len(w.watched))
	for p := range w.watched {
		watched = append(watched, p)
	}
	w.mu.Unlock()
	for _, p := range watched {
		w.Unwatch(p)
	}
	w.Moved(watched[:0])
}

func (w *Waiter) wake(p *Partition) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.watched[p] {
		w.watched[p] = true
		w.moved = append(w.moved, p)
	}
	select {
	case w.signal <- struct{}{}:
	default:
	}
}

// wakeLocked wakes every waiter. The caller holds viewMu.
func (p *Partition) wakeLocked() {
	if len(p.waiters) == 0 {
		return
	}
	for w := range p.waiters {
		w.wake(p)
	}
}
