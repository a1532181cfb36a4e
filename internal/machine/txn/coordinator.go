package txn

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// Options are shared by a node's coordinators.
type Options struct {
	// TimeoutMax is transaction.max.timeout.ms.
	TimeoutMax time.Duration
	// IDExpiry returns transactional.id.expiration.ms. It must not block.
	IDExpiry func() time.Duration
	// Removed reports whether a shard is gone for good, so that it needs no marker.
	Removed func(shard.ID) bool
	// MarkerWait is how long a request waits for markers. The default is 5 s.
	MarkerWait time.Duration
}

// Coordinator is the machine of a transaction shard.
type Coordinator struct {
	env  shard.Env
	opts Options

	mu      sync.Mutex
	state   *state
	leader  *leader        // nil unless this replica leads
	workers sync.WaitGroup // of every term; added to only under mu, while leading
}

// Factory makes coordinators.
func Factory(opts Options) shard.Factory {
	opts.MarkerWait = cmp.Or(opts.MarkerWait, 5*time.Second)
	return func(env shard.Env) (shard.Machine, error) {
		return &Coordinator{env: env, opts: opts, state: newState(nil)}, nil
	}
}

// stateVersion starts a checkpoint. docs/format/txn.md describes the rest.
const stateVersion = 1

// Restore implements shard.Machine.
func (c *Coordinator) Restore(data []byte) error {
	var txns []Info
	if len(data) > 0 {
		if data[0] != stateVersion {
			return fault.New(fault.NewerFormat, "the transaction state has format version %d, and this release reads version %d", data[0], stateVersion)
		}
		if err := shard.Unmarshal(data[1:], &txns); err != nil {
			return fmt.Errorf("decode the transaction state: %w", err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = newState(txns)
	return nil
}

// Checkpoint implements shard.Machine.
func (c *Coordinator) Checkpoint() (*shard.Checkpoint, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	txns := make([]Info, 0, len(c.state.txns))
	for _, t := range c.state.txns {
		txns = append(txns, *t)
	}
	return &shard.Checkpoint{Sync: func() ([]byte, error) {
		sortByID(txns)
		data, err := shard.Marshal(txns)
		return append([]byte{stateVersion}, data...), err
	}}, nil
}

func sortByID(txns []Info) {
	slices.SortFunc(txns, func(a, b Info) int { return cmp.Compare(a.ID, b.ID) })
}

// Apply implements shard.Machine.
func (c *Coordinator) Apply(e *shard.Entry) (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return commands.Apply(c.state, e)
}

// Flush implements shard.Machine.
func (c *Coordinator) Flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leader != nil {
		for _, id := range c.state.changed {
			c.leader.schedule(id)
		}
	}
	clear(c.state.changed)
	c.state.changed = c.state.changed[:0]
	return nil
}

// Lead implements shard.Machine.
func (c *Coordinator) Lead(term uint64, leading bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leader != nil {
		c.leader.stop()
		c.leader = nil
	}
	if leading {
		c.leader = newLeader(c, term)
	}
}

// Close implements shard.Machine.
func (c *Coordinator) Close() error {
	c.Lead(0, false)
	c.workers.Wait()
	return nil
}

// Stats describe one replica.
type Stats struct {
	Counts
	IDs  int
	Open int
	// OldestOpen is the age of the oldest open transaction. Only a leader reports it.
	OldestOpen time.Duration
}

// Stats may be called at any time.
func (c *Coordinator) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := Stats{Counts: c.state.counts, IDs: len(c.state.txns)}
	for _, t := range c.state.open {
		if !c.shown(t).State.Open() {
			continue
		}
		stats.Open++
		if c.leader != nil {
			stats.OldestOpen = max(stats.OldestOpen, time.Duration(c.env.Self.Now()-t.Began))
		}
	}
	return stats
}

// shown returns t as a caller should see it: complete once its markers are durable, though
// the entry that says so comes later.
func (c *Coordinator) shown(t *Info) Info {
	if c.leader != nil && t.State.ending() && c.leader.endings[t.ID].marked() == t.Number {
		return t.completed()
	}
	return *t
}
