package idstore

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// freeze hands the active table, if there is one, to the background to be sealed.
func (s *Store) freeze() {
	if s.active == nil {
		return
	}
	if s.err != nil || s.closing.Load() {
		s.dropActive()
		return
	}
	s.ordered++
	s.layers = append(s.layers, &layer{table: s.active, order: s.ordered, chargedBytes: s.active.bytes()})
	s.frozen++
	s.active, s.slots = nil, 0
	s.pool.froze(s)
	s.startSealing()
}

func (s *Store) startSealing() {
	if s.frozen > 0 && !s.sealing {
		s.sealing = true
		s.workers.Go(s.sealAll)
	}
}

// sealAll writes out frozen tables, oldest first, until there are none.
// After a full disk, the next freeze or checkpoint tries again.
func (s *Store) sealAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.frozen > 0 && s.err == nil && !s.closing.Load() {
		l := s.layers[len(s.layers)-s.frozen]
		t := l.table
		// Expired IDs are kept: a checkpoint with an earlier mark may list this run.
		r, err := s.createRun(t.contents, func(w *runWriter) error {
			for _, slot := range t.slots {
				if slot.at != absent {
					w.add(slot)
				}
			}
			return nil
		})
		if err != nil {
			if !vfs.IsNoSpace(err) {
				s.err = err
			}
			break
		}
		l.table, l.run = nil, r
		s.frozen--
		s.release(l)
		s.dropExpired()
		s.startUpkeep()
		s.changed.Broadcast()
	}
	// A store that cannot seal must not keep others waiting for its memory. On a full
	// disk the tables stay, outside the budget: the journal's cap bounds them.
	for _, l := range s.layers[len(s.layers)-s.frozen:] {
		s.release(l)
	}
	s.sealing = false
	s.changed.Broadcast()
}

func (s *Store) release(l *layer) {
	s.pool.releaseFrozen(l.chargedBytes)
	l.chargedBytes = 0
}

// createRun writes and opens a new run, releasing s.mu meanwhile.
func (s *Store) createRun(bound contents, fill func(*runWriter) error) (*run, error) {
	seq := s.nextRun
	s.nextRun++
	s.mu.Unlock()
	defer s.mu.Lock()
	if err := s.env.FS.MkdirAll(s.dir); err != nil {
		return nil, err
	}
	path := filepath.Join(s.dir, runName(seq))
	if err := writeRun(s.env.FS, path, bound, fill); err != nil {
		return nil, err
	}
	return openRun(s.env.FS, path, seq, s.pool)
}

// expired counts the oldest layers that hold nothing after mark.
func (s *Store) expired(mark stamp) int {
	n := 0
	for n < len(s.layers)-s.frozen && s.layers[n].run.last <= mark {
		n++
	}
	return n
}

func (s *Store) dropExpired() {
	if n := s.expired(s.mark); n > 0 {
		s.retire(0, n, nil)
		s.shrinkGlobal()
	}
	if len(s.layers) == 0 && s.active != nil && s.active.last <= s.mark {
		s.dropActive()
	}
}

// retire takes the runs in layers[from:to] out of use, and puts merged, if any, in their place.
func (s *Store) retire(from, to int, merged *layer) {
	for _, l := range s.layers[from:to] {
		s.discard(l)
	}
	if merged == nil {
		s.layers = slices.Delete(s.layers, from, to)
	} else {
		s.layers = slices.Replace(s.layers, from, to, merged)
	}
}

func (s *Store) discard(l *layer) {
	if err := l.run.close(); err != nil {
		s.warn("could not close a run of IDs", err)
	}
	s.garbage = append(s.garbage, l)
}

// sweep deletes the retired files that no checkpoint needs, releasing s.mu meanwhile.
// One that cannot be deleted is tried again at the next sweep.
func (s *Store) sweep() {
	var unneeded []*layer
	s.garbage = slices.DeleteFunc(s.garbage, func(l *layer) bool {
		if l.listed < s.durable {
			unneeded = append(unneeded, l)
		}
		return l.listed < s.durable
	})
	s.mu.Unlock()
	left := slices.DeleteFunc(unneeded, func(l *layer) bool {
		err := s.env.FS.Remove(l.run.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.warn("could not delete a run of IDs", err)
			return false
		}
		return true
	})
	s.mu.Lock()
	s.garbage = append(s.garbage, left...)
}

func (s *Store) warn(message string, err error) {
	if s.env.Log != nil {
		s.env.Log.Warn(message, "dir", s.dir, "error", err)
	}
}

// stopWork ends sealing and merging. closing is set under the lock, so none starts afterwards.
func (s *Store) stopWork() {
	s.mu.Lock()
	if !s.closing.Swap(true) {
		close(s.stop)
	}
	s.mu.Unlock()
	s.workers.Wait()
}

// reset empties the store in memory, after stopWork.
func (s *Store) reset() error {
	var errs []error
	for _, l := range s.sealed() {
		errs = append(errs, l.run.close())
	}
	s.dropActive()
	s.setGlobal(nil)
	s.layers, s.frozen, s.garbage, s.used = nil, 0, nil, nil
	s.mark, s.newest, s.err = 0, 0, nil
	return errors.Join(errs...)
}
