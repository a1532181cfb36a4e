package budget

import (
	"sync"
	"time"
)

// patience is how long one write may wait for a client that is in the way.
const patience = 2 * time.Second

// Watch cuts off a client that has stopped reading. It uses no deadline, because
// a write that has timed out cannot be taken up again under TLS or HTTP/2.
type Watch struct {
	Account *Account
	// Idle is how long a write may wait while the account is in nobody's way.
	Idle time.Duration
	// Cut makes the write fail. It is called only between Start and Stop, and perhaps again.
	Cut func()

	mu    sync.Mutex
	timer *time.Timer
	began time.Time // zero between writes
}

// Start says that a write begins.
func (w *Watch) Start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.began = time.Now()
	if w.timer == nil {
		w.timer = time.AfterFunc(min(patience, w.Idle), w.check)
	} else {
		w.timer.Reset(min(patience, w.Idle))
	}
}

// Stop says that the write has ended.
func (w *Watch) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.began = (time.Time{}); w.timer != nil {
		w.timer.Stop()
	}
}

func (w *Watch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.began.IsZero() {
		return
	}
	if waited := time.Since(w.began); waited >= w.Idle || waited >= patience && w.Account.InTheWay() {
		w.Cut()
	}
	w.timer.Reset(patience / 4)
}
