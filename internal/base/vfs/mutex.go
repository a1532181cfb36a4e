package vfs

import "sync"

// Mutex is a lock that may be held across I/O. Unlike a sync.Mutex, waiting for it lets the
// clock of a testing/synctest bubble move on, so a simulation can stall the holder's disk.
// The zero value is unlocked.
type Mutex struct {
	mu    sync.Mutex
	freed sync.Cond
	held  bool
}

// Lock waits for the lock.
func (m *Mutex) Lock() {
	m.mu.Lock()
	for m.held {
		if m.freed.L == nil {
			m.freed.L = &m.mu
		}
		m.freed.Wait()
	}
	m.held = true
	m.mu.Unlock()
}

// Unlock releases the lock.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	m.held = false
	m.mu.Unlock()
	m.freed.Signal()
}
