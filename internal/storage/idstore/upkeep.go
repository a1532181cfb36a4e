package idstore

import (
	"errors"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// taskKind is a kind of background work that no verdict depends on. Each has its own
// goroutine while there is work, so that a long merge does not leave the global filter behind.
type taskKind int

const (
	merging taskKind = iota
	filtering
	taskKinds
)

// nextTask returns the next task of a kind, or nil. A task runs
// with s.mu held, and releases it for its slow part.
func (s *Store) nextTask(c taskKind) func() error {
	if s.err != nil || s.closing.Load() {
		return nil
	}
	if c == filtering {
		return s.globalFilterTask()
	}
	sealed := s.sealed()
	if s.global != nil {
		// A run that the global filter held only part of would have to be added again, whole.
		sealed = sealed[:s.covered()]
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
	for c := range taskKinds {
		if !s.working[c] && s.nextTask(c) != nil {
			s.working[c] = true
			s.workers.Go(func() { s.work(c) })
		}
	}
}

// work runs the tasks of a kind, each in its turn among the node's, until there are none.
func (s *Store) work(c taskKind) {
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
		s.working[c] = again
		s.changed.Broadcast()
		s.mu.Unlock()
	}
}

// runTask leaves a failure, such as a full disk, for the next seal to try again.
// Damage stops the store.
func (s *Store) runTask(c taskKind) (again bool) {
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
