package server

import "sync"

// smallBodyBytes is the size up to which a request may use the quarter of the budget that large ones cannot.
const smallBodyBytes = 256 << 10

// bodyBudget bounds the bytes of request bodies in memory. Bodies grow as they arrive, so
// all of them could end up waiting for each other. To prevent that, one at a time may overdraw.
type bodyBudget struct {
	limit int64

	mu        sync.Mutex
	used      int64
	overdrawn *share
	freed     chan struct{} // made by a waiter; closed by the next release
}

func newBodyBudget(limit int64) *bodyBudget { return &bodyBudget{limit: limit} }

func (b *bodyBudget) usedBytes() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// contended reports whether a request is waiting.
func (b *bodyBudget) contended() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.freed != nil
}

// share is one request's part of a budget.
type share struct {
	budget *bodyBudget
	bytes  int64
}

// grow adds n bytes to the share and returns nil, or else returns a channel that says when to try again.
func (s *share) grow(n int64) <-chan struct{} {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	used, limit := b.used+n, b.limit
	if b.overdrawn != nil {
		used -= b.overdrawn.bytes
	}
	if s.bytes+n > smallBodyBytes {
		limit -= limit / 4
	}
	if n > 0 && used > limit && b.overdrawn != s {
		if b.overdrawn != nil {
			if b.freed == nil {
				b.freed = make(chan struct{})
			}
			return b.freed
		}
		b.overdrawn = s
	}
	b.used, s.bytes = b.used+n, s.bytes+n
	return nil
}

func (s *share) release() {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.bytes == 0 {
		return
	}
	if b.used, s.bytes = b.used-s.bytes, 0; b.overdrawn == s {
		b.overdrawn = nil
	}
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}
