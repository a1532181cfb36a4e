package idstore

import "github.com/oncelog/oncelog/internal/shard"

// Holds reports whether Expire(mark) may forget an ID, even if it would free nothing.
func (s *Store) Holds(mark shard.Time) bool {
	st := s.Stats()
	s.mu.Lock()
	defer s.mu.Unlock()
	return st.IDs > 0 && st.Oldest <= mark && markOf(mark) > s.mark
}
