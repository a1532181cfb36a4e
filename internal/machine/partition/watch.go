package partition

// Waiter lets one goroutine wait for any of many partitions. Watch a partition before
// reading it, so that no change falls between the read and the wait.
type Waiter struct {
	// C gets a token when a watched partition's ends move, its leader changes, or it closes.
	C       <-chan struct{}
	signal  chan struct{}
	watched []*Partition
}

// NewWaiter returns a Waiter that watches nothing.
func NewWaiter() *Waiter {
	signal := make(chan struct{}, 1)
	return &Waiter{C: signal, signal: signal}
}

// Watch adds p, until Stop.
func (w *Waiter) Watch(p *Partition) {
	p.viewMu.Lock()
	defer p.viewMu.Unlock()
	if p.waiters == nil {
		p.waiters = map[*Waiter]struct{}{}
	}
	if _, ok := p.waiters[w]; !ok {
		p.waiters[w] = struct{}{}
		w.watched = append(w.watched, p)
	}
	if p.view.closed {
		w.wake()
	}
}

// Stop ends every watch and empties C. The Waiter may be used again.
func (w *Waiter) Stop() {
	for _, p := range w.watched {
		p.viewMu.Lock()
		delete(p.waiters, w)
		p.viewMu.Unlock()
	}
	clear(w.watched)
	w.watched = w.watched[:0]
	select {
	case <-w.signal:
	default:
	}
}

func (w *Waiter) wake() {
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
		w.wake()
	}
}
