package segment

import (
	"sync"
	"time"
)

// later gathers items, and visits them all once the first has waited for a while.
// It owns no goroutine meanwhile.
type later[T any] struct {
	after time.Duration
	visit func(T)

	mu      sync.Mutex
	items   []T
	timer   *time.Timer
	closed  bool
	running sync.WaitGroup
}

// add reports whether it took the item, as it does until close.
func (l *later[T]) add(item T) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	if l.items = append(l.items, item); len(l.items) == 1 {
		l.running.Add(1)
		l.timer = time.AfterFunc(l.after, l.run)
	}
	return true
}

func (l *later[T]) run() {
	defer l.running.Done()
	l.mu.Lock()
	items := l.items
	l.items = nil
	l.mu.Unlock()
	for _, item := range items {
		l.visit(item)
	}
}

// close drops the items that are waiting, and waits for those being visited.
func (l *later[T]) close() {
	l.mu.Lock()
	l.closed = true
	if l.timer != nil && l.timer.Stop() {
		l.running.Done()
	}
	l.mu.Unlock()
	l.running.Wait()
}
