package single

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// Driver is the engine.Driver of a single node.
type Driver struct {
	cfg          engine.Config
	checkpointer *engine.Checkpointer
	journal      *journal.Journal
	inSync       []shard.NodeID

	membersMu vfs.Mutex // one Start, Remove, Cut or Close at a time
	replicas  engine.ReplicaSet[replica]

	applyMu    vfs.Mutex // held through every call to a machine but Serve, and through a whole batch
	applied    atomic.Uint64
	appliersMu engine.NodeLock
	appliers   *engine.Appliers[task]

	mu     engine.NodeLock
	writer *engine.Writer[proposal]
	large  int // bytes of the filling batch that are sure to be worth staging
	closed bool
	room   chan struct{} // closed to wake proposers; nil if none waits

	handler         atomic.Pointer[shard.NodeHandler]
	entries, stalls atomic.Uint64
}

var _ engine.Driver = (*Driver)(nil)

// Open recovers the shards in cfg.Dir, and then has each lead. A shard that cannot be
// recovered stays stopped, with the cause in its Status; if it is the metadata, Open fails.
func Open(cfg engine.Config) (*Driver, error) {
	d, err := recoverAll(cfg)
	if err != nil {
		return nil, err
	}
	if d.cfg.Rules > d.cfg.RulesInForce {
		if err := d.cfg.RecordRules(d.cfg.Rules); err != nil {
			d.abort()
			return nil, err
		}
	}
	d.resume()
	d.checkpointer.Run()
	d.lead(d.sorted())
	return d, nil
}

// CheckpointAll replays the journal of a single node and checkpoints every shard, without
// letting any lead. Afterwards the checkpoints are the node's whole state.
func CheckpointAll(cfg engine.Config) error {
	d, err := recoverAll(cfg)
	if err != nil {
		return err
	}
	for _, r := range d.sorted() {
		err = cmp.Or(err, r.failure())
	}
	return errors.Join(err, d.Close())
}

// ErrMember is why a Driver refuses a directory that belongs to a cluster.
var ErrMember = fault.New(fault.PolicyViolation, "the directory belongs to a member of a cluster, and may hold uncommitted entries: serve it with --peer")

func recoverAll(cfg engine.Config) (*Driver, error) {
	cfg, err := cfg.WithDefaults()
	if err != nil {
		return nil, err
	}
	d := &Driver{cfg: cfg, inSync: []shard.NodeID{cfg.NodeID}}
	if d.checkpointer, err = engine.OpenCheckpointer(cfg, (*checkpointHost)(d)); err != nil {
		return nil, err
	}
	d.journal = d.checkpointer.Journal()
	d.startWorkers()
	var unflushed []*replica
	err = d.checkpointer.Recover(engine.Recovery{
		Restore: func(extent *engine.Extent, saved engine.Saved) error {
			if len(saved.Raft) > 0 {
				return ErrMember
			}
			r, err := d.newReplica(extent, saved)
			if err == nil {
				d.replicas.Update(map[shard.ID]*replica{extent.Spec.ID: r})
			}
			return err
		},
		Replay: func(rec journal.Record) error {
			r := d.replica(shard.ID(rec.Shard))
			if r == nil || rec.Kind != journal.KindCommand {
				return fault.New(fault.Damaged, "the journal has a stray record of kind %d for shard %d", rec.Kind, rec.Shard)
			}
			if !r.unflushed {
				r.unflushed, unflushed = true, append(unflushed, r)
			}
			r.apply(rec)
			return nil
		},
		Stop: func(id shard.ID, err error) { d.replica(id).stop(err) },
		Flush: func() {
			for _, r := range unflushed {
				r.flush()
			}
			unflushed = unflushed[:0]
		},
	})
	for _, r := range d.sorted() {
		if failure := r.failure(); r.spec.ID == shard.MetaID || errors.Is(failure, fault.NewerFormat) {
			err = cmp.Or(err, failure)
		}
	}
	if err != nil {
		d.abort()
		return nil, err
	}
	d.applied.Store(uint64(d.journal.End()))
	return d, nil
}

// abort closes a Driver that failed to open, without a checkpoint.
func (d *Driver) abort() {
	d.stopWorkers()
	d.journal.Close()
	_ = d.closeMachines(d.sorted()) // The first error says more.
}

func (d *Driver) lead(replicas []*replica) {
	for _, r := range replicas {
		r.leading.Store(r.failure() == nil)
	}
	for _, r := range replicas {
		d.applyMu.Lock()
		if r.failure() == nil {
			r.told = true
			r.machine.Lead(r.term, true)
		}
		d.applyMu.Unlock()
	}
}

func (d *Driver) replica(id shard.ID) *replica { return d.replicas.Get(id) }

func (d *Driver) sorted() []*replica {
	return d.replicas.Sorted()
}

// Replica implements engine.Driver.
func (d *Driver) Replica(id shard.ID) shard.Replica {
	if r := d.replica(id); r != nil {
		return r
	}
	return nil
}

// Replicas implements engine.Driver.
func (d *Driver) Replicas() []shard.Replica { return d.replicas.Listed() }

// lockMembers takes membersMu unless the driver is closed.
func (d *Driver) lockMembers(ctx context.Context) error {
	d.membersMu.Lock()
	d.mu.Lock()
	closed := d.closed
	d.mu.Unlock()
	err := ctx.Err()
	if closed {
		err = engine.ErrClosed
	}
	if err != nil {
		d.membersMu.Unlock()
	}
	return err
}

// Start implements engine.Driver.
func (d *Driver) Start(ctx context.Context, specs ...shard.Spec) error {
	if err := d.lockMembers(ctx); err != nil {
		return err
	}
	defer d.membersMu.Unlock()
	var saved []engine.Saved
	seen := map[shard.ID]bool{}
	for _, spec := range specs {
		if d.replica(spec.ID) == nil && !seen[spec.ID] {
			saved, seen[spec.ID] = append(saved, engine.Saved{Spec: spec, Term: 1}), true
		}
	}
	if len(saved) == 0 {
		return nil
	}
	extents, err := d.checkpointer.Create(saved)
	if err != nil {
		return err
	}
	var started []*replica
	var unstarted []*engine.Extent
	replicas := map[shard.ID]*replica{}
	for i, extent := range extents {
		r, failed := d.newReplica(extent, saved[i])
		if failed != nil {
			unstarted, err = append(unstarted, extent), cmp.Or(err, failed)
			continue
		}
		r.resume()
		started, replicas[r.spec.ID], err = append(started, r), r, cmp.Or(err, r.failure())
	}
	d.replicas.Update(replicas)
	d.lead(started)
	return errors.Join(err, d.checkpointer.Forget(unstarted))
}

// Remove implements engine.Driver.
func (d *Driver) Remove(ctx context.Context, ids ...shard.ID) error {
	if err := d.lockMembers(ctx); err != nil {
		return err
	}
	defer d.membersMu.Unlock()
	var removed []*replica
	var extents []*engine.Extent
	replicas := map[shard.ID]*replica{}
	for _, id := range ids {
		if _, seen := replicas[id]; !seen && d.replica(id) != nil {
			r := d.replica(id)
			removed, extents = append(removed, r), append(extents, r.extent)
			replicas[id] = nil
		}
	}
	if err := d.checkpointer.Forget(extents); err != nil {
		return err
	}
	d.replicas.Update(replicas)
	d.applyMu.Lock()
	for _, r := range removed {
		gone := engine.UnknownShard(r.spec.ID)
		r.leading.Store(false)
		r.err.Store(&gone)
	}
	d.applyMu.Unlock()
	d.mu.Lock()
	d.writer.Drain() // So that a shard started again under the same ID meets none of their records.
	d.mu.Unlock()
	if err := d.closeMachines(removed); err != nil {
		d.cfg.Log.Warn("a removed shard did not close cleanly", "error", err)
	}
	return d.checkpointer.Purge()
}

func (d *Driver) closeMachines(replicas []*replica) (err error) {
	for _, r := range slices.Backward(replicas) {
		r.leading.Store(false)
		if failed := r.machine.Close(); failed != nil && err == nil {
			err = fmt.Errorf("close %s: %w", r.spec, failed)
		}
	}
	return err
}

// Checkpoint implements engine.Driver.
func (d *Driver) Checkpoint(ctx context.Context, ids ...shard.ID) error {
	return d.checkpointer.Checkpoint(ctx, ids...)
}

// Scrub implements engine.Driver.
func (d *Driver) Scrub(ctx context.Context) error { return d.checkpointer.Scrub(ctx) }

// Send implements shard.Router.
func (d *Driver) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	r := d.replica(to)
	if r == nil {
		return nil, engine.UnknownShard(to)
	}
	if err := shard.RequireOp(d.cfg.Rules, op.Code()); err != nil {
		return nil, err
	}
	return shard.Deliver(ctx, r, op, req, d.Commit)
}

// Leader implements shard.Router. Callers must not change InSync.
func (d *Driver) Leader(id shard.ID) shard.Leadership {
	r := d.replica(id)
	if r == nil || !r.leading.Load() {
		return shard.Leadership{}
	}
	return shard.Leadership{Node: d.cfg.NodeID, Term: r.term, InSync: d.inSync}
}

// Err returns why the node takes no writes, if its journal has failed or has no room.
func (d *Driver) Err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cmp.Or(d.journal.Err(), d.writer.Blocked())
}

// Stats returns the driver's figures now.
func (d *Driver) Stats() engine.Stats {
	stats := d.checkpointer.Stats()
	stats.Entries, stats.Stalls = d.entries.Load(), d.stalls.Load()
	for _, r := range d.sorted() {
		if r.failure() != nil {
			stats.Stopped++
		}
	}
	return stats
}

// Close implements engine.Driver. A second call does nothing.
func (d *Driver) Close() error {
	if !d.stopWorkers() {
		return nil
	}
	d.membersMu.Lock() // Only to wait: a machine's goroutine may yet call Start, and be refused.
	replicas := d.sorted()
	d.membersMu.Unlock()
	err := d.checkpointer.Close()
	return errors.Join(err, d.closeMachines(replicas))
}

// checkpointHost keeps engine.Host's methods out of the Driver's API.
type checkpointHost Driver

func (h *checkpointHost) Touched() journal.Pos { return journal.Pos(h.applied.Load()) }

func (h *checkpointHost) Freed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	(*Driver)(h).wakeProposers()
}

func (h *checkpointHost) Stop(id shard.ID, err error) {
	h.applyMu.Lock()
	defer h.applyMu.Unlock()
	if r := (*Driver)(h).replica(id); r != nil {
		r.stop(err)
	}
}

func (h *checkpointHost) Capture(captures []*engine.Capture) {
	h.applyMu.Lock()
	defer h.applyMu.Unlock()
	for _, c := range captures {
		if r := (*Driver)(h).replica(c.Extent.Spec.ID); r != nil {
			r.capture(c, h.Touched())
		} else {
			c.Err = engine.UnknownShard(c.Extent.Spec.ID)
		}
	}
}

// Rules implements shard.Router.
func (d *Driver) Rules() uint16 { return d.cfg.Rules }
