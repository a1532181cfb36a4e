package single

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// replica is a shard under a Driver.
type replica struct {
	d       *Driver
	spec    shard.Spec
	extent  *engine.Extent
	machine shard.Machine
	term    uint64
	origin  shard.Time // the shard's clock less the elapsed time

	leading atomic.Bool
	err     atomic.Pointer[error]
	flushed atomic.Uint64

	proposed uint64 // guarded by d.mu

	// Guarded by d.applyMu.
	entry     shard.Entry // the last one applied
	last      *proposal   // its last in the batch that is being applied
	unflushed bool        // during recovery
	told      bool        // that it leads
}

func (d *Driver) newReplica(extent *engine.Extent, saved engine.Saved) (r *replica, err error) {
	r = &replica{d: d, spec: extent.Spec, extent: extent, term: saved.Term}
	r.entry = shard.Entry{Index: saved.Index, Clock: saved.Clock, Wall: saved.Wall}
	r.flushed.Store(saved.Index)
	if r.machine, err = d.cfg.Factory(d.cfg.NewEnv(extent.Spec, r, d)); err != nil {
		return nil, fmt.Errorf("start %s: %w", extent.Spec, err)
	}
	if err = extent.Attach(r); err == nil {
		err = r.machine.Restore(saved.State)
	}
	if err != nil {
		r.stop(err)
	}
	return r, nil
}

// resume starts the node's clock, and then those of the shards that it has recovered.
func (d *Driver) resume() {
	replicas := d.sorted()
	var stored []int64
	for _, r := range replicas {
		stored = append(stored, r.entry.Wall)
	}
	d.cfg.Timekeeper.Recover(stored)
	for _, r := range replicas {
		r.resume()
	}
}

// resume carries on the numbering and the clock from the last entry.
func (r *replica) resume() {
	r.proposed = r.entry.Index
	r.origin = engine.ClockOrigin(r.d.cfg.Timekeeper, r.entry.Clock, r.entry.Wall)
}

func (r *replica) failure() error {
	if err := r.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (r *replica) stop(cause error) {
	err := engine.Stopped(r.spec, cause)
	if !r.err.CompareAndSwap(nil, &err) {
		return
	}
	r.d.cfg.Log.Error("a shard has stopped", "error", err)
	if r.leading.Store(false); r.told {
		r.machine.Lead(r.term, false)
	}
}

// apply runs one record. If the replica has stopped, the reply means nothing.
func (r *replica) apply(rec journal.Record) (reply any) {
	if r.failure() != nil {
		return nil
	}
	last := r.entry.Index
	err := engine.DecodeEntry(&r.entry, rec.Term, rec.Index, rec.Data)
	switch {
	case err != nil:
	case rec.Index != last+1:
		err = fault.New(fault.Damaged, "the journal goes from entry %d to entry %d", last, rec.Index)
	case r.entry.Rules > r.d.cfg.Rules:
		err = shard.NewerRules(r.entry.Rules, r.d.cfg.Rules)
	default:
		reply, err = r.machine.Apply(&r.entry)
	}
	if err != nil {
		r.stop(err)
	}
	return reply
}

func (r *replica) flush() {
	if r.failure() == nil {
		if err := r.machine.Flush(); err != nil {
			r.stop(err)
		} else {
			r.flushed.Store(r.entry.Index)
		}
	}
	r.unflushed, r.entry.Data = false, nil
}

func (r *replica) capture(c *engine.Capture, from journal.Pos) {
	if c.Err = r.failure(); c.Err != nil {
		return
	}
	c.From = from
	c.Saved = engine.Saved{Spec: r.spec, Index: r.entry.Index, Term: r.term, Clock: r.entry.Clock, Wall: r.entry.Wall}
	if r.told { // The clock of one that is only being checkpointed stands still.
		wall, elapsed := r.d.cfg.Timekeeper.Read()
		c.Saved.Clock, c.Saved.Wall = r.origin.Add(elapsed), wall
	}
	if c.Checkpoint, c.Err = r.machine.Checkpoint(); c.Err != nil && !engine.IsDiskFull(c.Err) {
		r.stop(c.Err)
	}
}

func (r *replica) Spec() shard.Spec       { return r.spec }
func (r *replica) Machine() shard.Machine { return r.machine }

func (r *replica) Status() shard.Status {
	return shard.Status{Leading: r.leading.Load(), Term: r.term, Applied: r.flushed.Load(), Err: r.failure()}
}

func (r *replica) Now() shard.Time {
	_, elapsed := r.d.cfg.Timekeeper.Read()
	return r.origin.Add(elapsed)
}

// Barrier has nothing to wait for, since no reply is released before its entry is flushed.
func (r *replica) Barrier(context.Context) error {
	if r.leading.Load() {
		return nil
	}
	if err := r.failure(); err != nil {
		return err
	}
	r.d.mu.Lock()
	defer r.d.mu.Unlock()
	if r.d.closed {
		return engine.ErrClosed
	}
	return r.errStarting()
}

func (r *replica) errStarting() error {
	return fault.New(fault.NotLeader, "%s is still starting", r.spec)
}

func (r *replica) Propose(ctx context.Context, op shard.Code, head, body []byte, done shard.Completion) {
	if err := r.d.enqueue(ctx, r, op, head, body, done); err != nil {
		done.Complete(nil, err)
	}
}
