package engine

import (
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/oncelog/oncelog/internal/shard"
)

// ReplicaSet holds a driver's replicas. Readers take no lock, and a change copies only the part
// of the set that it touches. The driver makes one change at a time. The zero value is empty.
type ReplicaSet[R any] struct {
	current atomic.Pointer[replicaTree[R]]
}

// replicaTree is never changed once published.
type replicaTree[R any] struct {
	byID   btree.Map[shard.ID, *R]
	sorted func() []*R
	listed func() []shard.Replica
}

// Get returns a shard's replica, or nil.
func (s *ReplicaSet[R]) Get(id shard.ID) (r *R) {
	if t := s.current.Load(); t != nil {
		r, _ = t.byID.Get(id)
	}
	return r
}

// Sorted returns the replicas in order of ID. Callers must not change the slice.
func (s *ReplicaSet[R]) Sorted() []*R {
	if t := s.current.Load(); t != nil {
		return t.sorted()
	}
	return nil
}

// Listed is Sorted for callers outside the driver. *R must be a shard.Replica.
func (s *ReplicaSet[R]) Listed() []shard.Replica {
	if t := s.current.Load(); t != nil {
		return t.listed()
	}
	return nil
}

func (t *replicaTree[R]) list() []shard.Replica {
	replicas := make([]shard.Replica, t.byID.Len())
	for i, r := range t.sorted() {
		replicas[i] = any(r).(shard.Replica)
	}
	return replicas
}

// Update sets the replicas of some shards, all at once. A nil replica removes its shard.
func (s *ReplicaSet[R]) Update(changes map[shard.ID]*R) {
	next := new(replicaTree[R])
	if t := s.current.Load(); t != nil {
		old := t.byID // Copy writes to its receiver, and others may be reading t.
		next.byID = *old.Copy()
	}
	for id, r := range changes {
		if r == nil {
			next.byID.Delete(id)
		} else {
			next.byID.Set(id, r)
		}
	}
	next.sorted, next.listed = sync.OnceValue(next.byID.Values), sync.OnceValue(next.list)
	s.current.Store(next)
}
