package engine

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// unpinned is the pin of a shard that needs nothing in the journal.
const unpinned = journal.Pos(math.MaxUint64)

// Extent is the part of the journal that a shard still needs.
type Extent struct {
	Spec shard.Spec

	slot    chan struct{} // held from Machine.Checkpoint to Done, and for good after removal
	lagging atomic.Bool

	mu      sync.Mutex
	from    journal.Pos // its checkpoint covers the records before this
	pin     journal.Pos // at or before its first record after that
	last    journal.Pos // the end of its last record
	tail    bool        // its checkpoint has a tail
	removed bool

	replica    shard.Replica
	references []journal.Reference // that a restart has found, until Attach
}

// Touch says that the shard has records in [from, to).
func (e *Extent) Touch(from, to journal.Pos) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pin, e.last = min(e.pin, from), to
}

// Lagging reports whether the shard's entries were moved aside because its checkpoint
// hangs. It should take no more until that clears.
func (e *Extent) Lagging() bool { return e.lagging.Load() }

func (e *Extent) cover(from journal.Pos, tail bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.from, e.tail, e.pin = from, tail, max(e.pin, from)
	if e.last <= from {
		e.pin = unpinned
	}
}

// extentState is an Extent at one moment.
type extentState struct {
	from, pin     journal.Pos
	tail, removed bool
}

func (e *Extent) state() extentState {
	e.mu.Lock()
	defer e.mu.Unlock()
	return extentState{e.from, e.pin, e.tail, e.removed}
}

// dirty reports whether the shard has entries that its checkpointed state lacks.
func (s extentState) dirty() bool { return s.pin != unpinned || s.tail }
