package main

import (
	"context"
	"errors"
	"sync"
)

// mailer stands in for a mail service that takes idempotency keys, and is having a bad day.
type mailer struct {
	mu     sync.Mutex
	calls  map[string]int  // by key
	seen   map[string]bool // the keys of the emails that have left
	outbox []string
}

func newMailer() *mailer { return &mailer{calls: map[string]int{}, seen: map[string]bool{}} }

// send sends an email, unless one has been sent with the same key.
func (m *mailer) send(_ context.Context, key, to, text string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls[key]++
	if key == "evt_4" && m.calls[key] <= 2 {
		return errors.New("the mail service is unavailable")
	}
	if !m.seen[key] {
		m.seen[key], m.outbox = true, append(m.outbox, to+": "+text)
	}
	if key == "evt_9" && m.calls[key] == 1 {
		return errors.New("the mail service did not answer") // The email has left, and the worker cannot know.
	}
	return nil
}

func (m *mailer) count() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.outbox)
}
