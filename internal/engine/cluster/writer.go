package cluster

import (
	"context"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// promise is Raft's answers that may be given once the journal is durable up to a position.
type promise struct {
	after     journal.Pos
	replica   *replica
	responses []*pb.Message
}

// appended returns the position of the next record. The caller holds d.mu.
func (d *Driver) appended() journal.Pos { return d.batchStart + journal.Pos(d.batch.Len()) }

// writeJournal is the goroutine that writes and syncs one batch while the next one fills.
func (d *Driver) writeJournal() {
	for range d.wakeWriter {
		d.mu.Lock()
		for d.batch.Len() > 0 && d.journal.Err() == nil {
			batch, end := d.batch, d.appended()
			d.batch, d.batchStart, d.writingSince = d.spareBatch, end, d.ticks
			if d.write(batch) {
				d.keepPromises(end)
			}
			batch.Reset(int(d.cfg.LogBytesMax))
			d.spareBatch, d.writingSince, d.wroteAt = batch, idle, d.ticks
			d.progress.signal()
			d.settle()
		}
		d.unlock()
	}
}

// write releases d.mu meanwhile, and keeps trying while the disk is full.
func (d *Driver) write(batch *journal.Batch) bool {
	for {
		d.unlock()
		err := d.journal.Write(batch)
		d.checkpointer.Grew()
		d.mu.Lock()
		switch {
		case err == nil:
			d.blocked = nil
			return true
		case d.closed || d.journal.Err() != nil:
			d.cfg.Log.Error("this node has left its groups", "error", d.journal.Abandon(err))
			return false
		case d.blocked == nil:
			d.cfg.Log.Error("the journal cannot write, and keeps trying", "error", err)
		}
		d.blocked = engine.BlockedBy(err)
		d.progress.signal()
		d.room.signal()
		d.unlock()
		time.Sleep(d.cfg.Tick)
		d.mu.Lock()
	}
}

// shrinkBatches gives back the memory of a burst that has ended.
func (d *Driver) shrinkBatches() {
	if d.ticks-d.wroteAt == electionTicks && d.writingSince == idle && d.batch.Len() == 0 {
		d.batch.Reset(appendBytesMax)
		d.spareBatch.Reset(appendBytesMax)
	}
}

func (d *Driver) keepPromises(durable journal.Pos) {
	d.durable = durable
	n := 0
	for ; n < len(d.promises) && d.promises[n].after <= durable; n++ {
		d.promises[n].replica.respond(d.promises[n].responses)
	}
	rest := copy(d.promises, d.promises[n:])
	clear(d.promises[rest:])
	d.promises = d.promises[:rest]
}

// awaitDurable returns once the journal is synced up to pos. Unless it is patient, it
// gives up on a full disk. The caller holds d.mu, which it releases meanwhile.
func (d *Driver) awaitDurable(pos journal.Pos, patient bool) error {
	for d.durable < pos {
		if err := d.journal.Err(); err != nil {
			return err
		}
		if d.blocked != nil && !patient {
			return d.blocked
		}
		_ = d.await(context.Background(), &d.progress) // The writer always signals.
	}
	return nil
}

// trouble says why this node cannot store entries now. The caller holds d.mu.
func (d *Driver) trouble() error {
	if err := d.journal.Err(); err != nil {
		return err
	}
	if d.blocked == nil && d.stalled {
		return fault.New(fault.Busy, "the disk of node %d has not answered for %v", d.cfg.NodeID, d.cfg.StallAfter)
	}
	return d.blocked
}

// keeperHost keeps engine.Host's methods out of the Driver's API.
type keeperHost Driver

func (h *keeperHost) Settled() journal.Pos {
	h.mu.Lock()
	defer h.mu.Unlock()
	return (*Driver)(h).appended()
}

func (h *keeperHost) Freed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.room.signal()
}

func (h *keeperHost) Stop(id shard.ID, err error) {
	if r := (*Driver)(h).replica(id); r != nil {
		r.fail(err)
	}
}

func (h *keeperHost) Capture(captures []*engine.Capture) {
	d := (*Driver)(h)
	for _, c := range captures {
		if r := d.replica(c.Held.Spec.ID); r != nil && r.held == c.Held {
			r.capture(c)
		} else {
			c.Err = engine.UnknownShard(c.Held.Spec.ID)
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
	c.From = r.d.appended()
	hard, tail := r.hard, append([]*pb.Entry(nil), r.log.between(a.index, r.log.last())...)
	r.d.mu.Unlock()

	for _, e := range tail {
		c.Tail = journal.AppendRecord(c.Tail, entryRecord(r.spec.ID, e))
	}
	c.Saved = engine.Saved{Spec: r.spec, Index: a.index, Term: a.term, Clock: a.entry.Clock, Wall: a.entry.Wall, Raft: encode(savedRaft{
		Self: r.id, Roster: a.roster, Term: hard.term, Vote: hard.vote, Commit: hard.commit, Rules: a.entry.Rules, Founders: r.founders,
	})}
	if c.Checkpoint, c.Err = r.machine.Checkpoint(); c.Err != nil && !engine.IsDiskFull(c.Err) {
		r.fail(c.Err)
	}
}
