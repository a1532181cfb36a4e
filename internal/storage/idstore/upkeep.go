package idstore

import (
	"errors"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// chore is a kind of background work that no verdict depends on. Each has its own
// goroutine while there is work, so that a long merge does not leave the gate behind.
type chore int

const (
	merging chore = iota
	gating
	chores
)

// nextTask returns what a chore should do now, or nil. A task runs
// with s.mu held, and releases it for its slow part.
func (s *Store) nextTask(c chore) func() error {
	if s.err != nil || s.closing.Load() {
		return nil
	}
	if c == gating {
		return s.gateTask()
	}
	sealed := s.sealed()
	if s.gate != nil {
		// A run that the gate held only part of would have to be added again, whole.
		sealed = sealed[:s.gated()]
	}
	sizes := make([]int, len(sealed))
	for i, l := range sealed {
		sizes[i] = l.run.entries
	}
	if from, to := pickMerge(sizes); from < to {
		return func() error { return s.mergeLayers(from, to) }
	}
	return nil
}

func (s *Store) startUpkeep() {
	for c := range chores {
		if !s.tending[c] && s.nextTask(c) != nil {
			s.tending[c] = true
			s.workers.Go(func() { s.tend(c) })
		}
	}
}

// tend runs a chore's tasks, each in its turn among the node's, until there are none.
func (s *Store) tend(c chore) {
	for again := true; again; {
		select {
		case s.pool.turns[c] <- struct{}{}:
			s.mu.Lock()
			again = s.runTask(c)
			<-s.pool.turns[c]
		case <-s.stop:
			s.mu.Lock()
			again = false
		}
		s.tending[c] = again
		s.changed.Broadcast()
		s.mu.Unlock()
	}
}

// runTask leaves a failure, such as a full disk, for the next seal to try again.
// Damage stops the store.
func (s *Store) runTask(c chore) (again bool) {
	task := s.nextTask(c)
	if task == nil {
		return false
	}
	switch err := task(); {
	case err == nil:
		s.startUpkeep()
		return true
	case errors.Is(err, fault.Damaged):
		s.err = err
	case !errors.Is(err, errStopped):
		s.warn("could not tidy remembered IDs", err)
	}
	return false
}
