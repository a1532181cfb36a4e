package idstore

import (
	"sync"
	"sync/atomic"
)

const (
	// BudgetBytesDefault is the memory that a node's tables share unless told otherwise.
	BudgetBytesDefault = 32 << 20

	slotsMax = 1 << 20
	// turnsMax is how many stores of a node run each kind of task at once. Others wait their turn.
	turnsMax = 2
	// mappingsMax keeps well inside Linux's default vm.max_map_count. Runs past
	// it are read through a file descriptor, with their filters on the heap.
	mappingsMax = 16384
)

// Pool is what the stores of one node share: a memory budget for tables, and turns
// at merging. At the budget the largest table is sealed, and adding waits for that.
type Pool struct {
	budgetBytes int64
	slotsMax    int
	turns       [taskKinds]chan struct{}
	mappings    atomic.Int64
	globalBytes atomic.Int64

	mu          sync.Mutex
	released    sync.Cond
	usedBytes   int64 // in all tables
	frozenBytes int64 // the part that sealing is about to release
	holders     map[*Store]struct{}
}

// NewPool returns a pool with a budget, or with BudgetBytesDefault if that is zero.
func NewPool(budgetBytes int64) *Pool {
	if budgetBytes <= 0 {
		budgetBytes = BudgetBytesDefault
	}
	p := &Pool{
		budgetBytes: max(budgetBytes, 4*slotsMin*slotBytes),
		slotsMax:    slotsMin,
		turns:       [taskKinds]chan struct{}{make(chan struct{}, turnsMax), make(chan struct{}, turnsMax)},
		holders:     map[*Store]struct{}{},
	}
	p.released.L = &p.mu
	// A quarter of the budget, so that a few busy shards fill tables while others are sealed.
	for p.slotsMax < slotsMax && int64(2*p.slotsMax)*slotBytes <= p.budgetBytes/4 {
		p.slotsMax *= 2
	}
	return p
}

// UsedBytes returns the memory in tables now.
func (p *Pool) UsedBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.usedBytes
}

// resize accounts for s's active table changing size, unless that would pass the budget.
func (p *Pool) resize(s *Store, bytes int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	used := p.usedBytes + bytes - s.tableBytes.Load()
	if used > p.budgetBytes {
		return false
	}
	p.usedBytes = used
	p.hold(s, bytes)
	return true
}

func (p *Pool) hold(s *Store, bytes int64) {
	s.tableBytes.Store(bytes)
	if bytes == 0 {
		delete(p.holders, s)
	} else {
		p.holders[s] = struct{}{}
	}
}

func (p *Pool) froze(s *Store) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozenBytes += s.tableBytes.Load()
	p.hold(s, 0)
}

func (p *Pool) releaseFrozen(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozenBytes -= bytes
	p.usedBytes -= bytes
	p.released.Broadcast()
}

// reclaim takes one step towards free memory: it waits for a table that is being
// sealed, or else freezes the largest. The caller holds no store's lock.
func (p *Pool) reclaim() {
	p.mu.Lock()
	if p.frozenBytes > 0 {
		p.released.Wait()
		p.mu.Unlock()
		return
	}
	var largest *Store
	for s := range p.holders {
		if largest == nil || s.tableBytes.Load() > largest.tableBytes.Load() {
			largest = s
		}
	}
	p.mu.Unlock()
	if largest != nil {
		largest.mu.Lock()
		largest.freeze()
		largest.mu.Unlock()
	}
}

// makeRoom leaves s with an active table that is not full. It may release s.mu meanwhile.
func (s *Store) makeRoom() error {
	for s.err == nil && (s.active == nil || s.active.full()) {
		homes := max(s.slots, slotsMin)
		if s.active != nil {
			homes = 2 * s.active.homes
		}
		switch {
		case homes > s.pool.slotsMax && s.frozen >= frozenMax && s.sealing:
			s.changed.Wait()
		case homes > s.pool.slotsMax:
			s.freeze()
			s.slots = s.pool.slotsMax // A busy shard skips the doublings.
		case !s.pool.resize(s, int64(homes)*slotBytes):
			s.slots = 0
			s.mu.Unlock()
			s.pool.reclaim()
			s.mu.Lock()
		case s.active == nil:
			s.active = newTable(homes)
		default:
			s.active = s.active.grown(homes)
		}
	}
	return s.err
}

func (s *Store) dropActive() {
	if s.active != nil {
		s.active, s.slots = nil, 0
		s.pool.resize(s, 0)
	}
}
