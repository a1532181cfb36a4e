//go:build serial

package engine

import (
	"context"
	"runtime/pprof"
	"sync"
)

// NodeLock gives its holder the profile label "lock". It replaces the goroutine's other labels,
// so only the benchmark is built this way.
type NodeLock struct{ mu sync.Mutex }

var holding = pprof.WithLabels(context.Background(), pprof.Labels("lock", "node"))

// Lock implements sync.Locker.
func (l *NodeLock) Lock() {
	l.mu.Lock()
	pprof.SetGoroutineLabels(holding)
}

// Unlock implements sync.Locker.
func (l *NodeLock) Unlock() {
	pprof.SetGoroutineLabels(context.Background())
	l.mu.Unlock()
}
