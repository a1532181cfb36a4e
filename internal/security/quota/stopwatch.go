package quota

import (
	"context"
	"sync"
	"time"
)

// Stopwatch charges a client for the time of one request, less the time in which it waits for
// records or for the client. A nil Stopwatch does nothing. Its methods may run concurrently.
type Stopwatch struct {
	client Client

	mu      sync.Mutex
	stops   int // calls of Stop that Resume has yet to match
	started time.Time
}

type stopwatchKey struct{}

// StartStopwatch returns a running Stopwatch, and a context that carries it.
func StartStopwatch(ctx context.Context, c Client) (context.Context, *Stopwatch) {
	s := &Stopwatch{client: c, started: time.Now()}
	return context.WithValue(ctx, stopwatchKey{}, s), s
}

// StopwatchOf returns the Stopwatch of a request, or nil.
func StopwatchOf(ctx context.Context) *Stopwatch {
	s, _ := ctx.Value(stopwatchKey{}).(*Stopwatch)
	return s
}

// Stop charges the time so far, and counts no more until Resume.
func (s *Stopwatch) Stop() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stops++; s.stops == 1 {
		s.client.ChargeTime(time.Since(s.started))
	}
}

// Resume undoes one Stop.
func (s *Stopwatch) Resume() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stops--
	s.started = time.Now()
}
