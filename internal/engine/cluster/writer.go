package cluster

import (
	"context"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// deferredResponses are Raft's responses that may be sent once the journal is durable up to a position.
type deferredResponses struct {
	after     journal.Pos
	replica   *replica
	responses []*pb.Message
}

func (d *Driver) startWriter() {
	d.writer = engine.NewWriter(engine.WriterConfig[struct{}]{
		Checkpointer: d.checkpointer, Rules: d.Rules, Lock: (*driverLock)(d), RetryEvery: d.cfg.Tick, KeepBytes: int(d.cfg.LogBytesMax),
		Written: d.written,
		Blocked: func() {
			d.checkpointer.Grew()
			d.progress.signal()
			d.room.signal()
		},
	})
}

// written sends the responses that waited for a batch. The caller holds d.mu.
func (d *Driver) written(b *engine.Batch[struct{}]) {
	if b.Err == nil {
		d.releaseResponses(b.End())
	} else if !d.writeFailed {
		d.writeFailed = true
		d.cfg.Log.Error("this node has left its groups", "error", b.Err)
	}
	d.wroteAt = d.ticks
	d.checkpointer.Grew()
	d.progress.signal()
	d.processDirty()
}

// shrinkBatches gives back the memory of a burst that has ended.
func (d *Driver) shrinkBatches() {
	if d.ticks-d.wroteAt == electionTicks {
		d.writer.Shrink(appendBytesMax)
	}
}

func (d *Driver) releaseResponses(durable journal.Pos) {
	n := 0
	for ; n < len(d.deferred) && d.deferred[n].after <= durable; n++ {
		d.deferred[n].replica.respond(d.deferred[n].responses)
	}
	rest := copy(d.deferred, d.deferred[n:])
	clear(d.deferred[rest:])
	d.deferred = d.deferred[:rest]
}

// awaitDurable returns once the journal is synced up to pos. On a full disk it gives
// up, unless waitForRoom is set. The caller holds d.mu, which it releases meanwhile.
func (d *Driver) awaitDurable(pos journal.Pos, waitForRoom bool) error {
	for d.writer.Durable() < pos {
		if err := d.journal.Err(); err != nil {
			return err
		}
		if d.writer.Blocked() != nil && !waitForRoom {
			return d.writer.Blocked()
		}
		_ = d.await(context.Background(), &d.progress) // The writer always signals.
	}
	return nil
}

// storageErr says why this node cannot store entries now. The caller holds d.mu.
func (d *Driver) storageErr() error {
	if err := d.journal.Err(); err != nil {
		return err
	}
	if d.writer.Blocked() == nil && d.stalled {
		return fault.New(fault.Busy, "the disk of node %d has not answered for %v", d.cfg.NodeID, d.cfg.StallAfter)
	}
	return d.writer.Blocked()
}

// checkpointHost keeps engine.Host's methods out of the Driver's API.
type checkpointHost Driver

func (h *checkpointHost) Touched() journal.Pos {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.writer.End()
}

func (h *checkpointHost) Freed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.room.signal()
}

func (h *checkpointHost) Stop(id shard.ID, err error) {
	if r := (*Driver)(h).replica(id); r != nil {
		r.fail(err)
	}
}

func (h *checkpointHost) Capture(captures []*engine.Capture) {
	d := (*Driver)(h)
	for _, c := range captures {
		if r := d.replica(c.Extent.Spec.ID); r != nil && r.extent == c.Extent {
			r.capture(c)
		} else {
			c.Err = engine.UnknownShard(c.Extent.Spec.ID)
		}
	}
	d.mu.Lock()
	defer d.unlock()
	for _, c := range captures {
		if c.Err == nil {
			c.Err = d.awaitDurable(c.From, false)
		}
	}
}

// capture takes the applied state, and as its tail the entries that are not applied yet.
// So a checkpoint frees the journal even for a group that cannot commit.
func (r *replica) capture(c *engine.Capture) {
	r.applyMu.Lock()
	defer r.applyMu.Unlock()
	a := &r.applier

	r.d.mu.Lock()
	if c.Err = r.failure(); c.Err == nil && r.frozen {
		c.Err = fault.New(fault.Busy, "a snapshot is replacing %s", r.spec)
	}
	if c.Err != nil {
		r.d.mu.Unlock()
		return
	}
	c.From = r.d.writer.End()
	hard, tail := r.hard, append([]*pb.Entry(nil), r.log.between(a.index, r.log.last())...)
	r.d.mu.Unlock()

	for _, e := range tail {
		c.Tail = journal.AppendRecord(c.Tail, entryRecord(r.spec.ID, e))
	}
	c.Saved = engine.Saved{Spec: r.spec, Index: a.index, Term: a.term, Clock: a.entry.Clock, Wall: a.entry.Wall, Raft: encode(savedRaft{
		Self: r.id, Config: a.config, Term: hard.term, Vote: hard.vote, Commit: hard.commit, Rules: a.entry.Rules, Founders: r.founders,
	})}
	if c.Checkpoint, c.Err = r.machine.Checkpoint(); c.Err != nil && !engine.IsDiskFull(c.Err) {
		r.fail(c.Err)
	}
}
