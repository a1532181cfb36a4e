package cluster

import (
	"maps"
	"sync"

	"github.com/oncelog/oncelog/internal/shard"
)

// routes is who leads each shard, and which nodes are alive. Every Metadata request and every
// message to another node reads it, so it is kept apart from Raft's state. It changes under d.mu too.
type routes struct {
	mu     sync.RWMutex
	groups map[shard.ID]Group // as announced, even by a node that is down
	alive  map[shard.NodeID]bool
}

// group returns a shard's members, or nothing if its leader is not alive.
func (r *routes) group(id shard.ID) Group {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if g := r.groups[id]; r.alive[g.Leader] {
		return g
	}
	return Group{}
}

func (r *routes) isAlive(node shard.NodeID) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.alive[node]
}

func (r *routes) setAlive(node shard.NodeID, alive bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.alive, node); alive {
		r.alive[node] = true
	}
}

// note records that a node leads a shard or, if g has no Leader, no longer does.
func (r *routes) note(from shard.NodeID, id shard.ID, g Group) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch old := r.groups[id]; {
	case g.Leader == from && g.Term >= old.Term:
		r.groups[id] = g
	case g.Leader == 0 && old.Leader == from:
		delete(r.groups, id)
	}
}

// forget drops all that a node has announced.
func (r *routes) forget(node shard.NodeID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.groups, func(_ shard.ID, g Group) bool { return g.Leader == node })
}
