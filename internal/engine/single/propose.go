package single

import (
	"context"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

const (
	// rewriteEvery is how often a write that finds no room is tried again.
	rewriteEvery = 50 * time.Millisecond
	// lockedCopyBytesMax is the largest body that is copied under the driver's lock.
	lockedCopyBytesMax = 2 << 10
)

// startWorkers starts the journal's writer and the appliers.
func (d *Driver) startWorkers() {
	d.appliers = engine.NewAppliers(d.cfg.Appliers, &d.appliersMu, (*task).run, nil)
	d.writer = engine.NewWriter(engine.WriterConfig[proposal]{
		Checkpointer: d.checkpointer, Rules: d.Rules, Lock: &d.mu, RetryEvery: rewriteEvery, KeepBytes: 3 * d.cfg.BatchBytesMax,
		Blocked: d.wakeProposers, Finish: d.finish,
		Taken: func() {
			d.large = 0
			d.wakeProposers()
		},
		Written: func(b *engine.Batch[proposal]) {
			if b.Err != nil {
				d.wakeProposers()
			}
		},
	})
}

// stopWorkers refuses new proposals and finishes the rest. It reports whether this call did so.
func (d *Driver) stopWorkers() bool {
	d.mu.Lock()
	first := !d.closed
	d.closed = true
	d.wakeProposers()
	d.mu.Unlock()
	if first {
		d.writer.Close()
		d.appliers.Close()
	}
	return first
}

func (d *Driver) wakeProposers() {
	if d.room != nil {
		close(d.room)
		d.room = nil
	}
}

func (d *Driver) enqueue(ctx context.Context, r *replica, op shard.Code, head, body []byte, done shard.Completion) error {
	if err := shard.CheckSize(len(head) + len(body)); err != nil {
		return err
	}
	if err := shard.RequireOp(d.cfg.Rules, op); err != nil {
		return err
	}
	d.mu.Lock()
	if err := d.awaitRoom(ctx, r); err != nil {
		d.mu.Unlock()
		return err
	}
	wall, elapsed := d.cfg.Timekeeper.Read()
	var stamp [engine.StampBytes]byte
	engine.PutStamp(&stamp, &shard.Entry{Clock: r.origin.Add(elapsed), Wall: wall, Rules: d.cfg.Rules, Op: op})
	r.proposed++
	b := d.writer.Filling()
	b.Items = append(b.Items, proposal{replica: r, done: done})
	record, size := journal.Record{Kind: journal.KindCommand, Shard: uint64(r.spec.ID), Term: r.term, Index: r.proposed}, len(head)+len(body)
	if size <= lockedCopyBytesMax {
		b.Add(record, stamp[:], head, body)
		d.mu.Unlock()
		return nil
	}
	if size >= d.cfg.StageBytesMin && d.cfg.Stages(d.cfg.Rules) {
		d.large += size
	}
	room := b.Reserve(record, len(stamp)+size)
	d.mu.Unlock()
	n := copy(room, stamp[:])
	n += copy(room[n:], head)
	copy(room[n:], body)
	b.Filled()
	return nil
}

// awaitRoom returns nil once r may add a proposal. It releases mu while it waits.
func (d *Driver) awaitRoom(ctx context.Context, r *replica) error {
	for stalled := false; ; {
		if err := d.refusal(r); err != nil {
			return err
		}
		full := d.checkpointer.Full()
		// Staged bytes count half, since each shard's sync is cheaper the more it has to write.
		if !full && d.writer.Filling().Len()-d.large/2 < d.cfg.BatchBytesMax {
			return nil
		}
		if full && !stalled {
			stalled = true
			d.stalls.Add(1)
		}
		if d.room == nil {
			d.room = make(chan struct{})
		}
		room := d.room
		d.writer.Dispatch() // This can make room at once, so it follows the channel.
		d.mu.Unlock()
		select {
		case <-room:
			d.mu.Lock()
		case <-ctx.Done():
			d.mu.Lock()
			return fmt.Errorf("wait for the disk to catch up: %w", ctx.Err())
		}
	}
}

func (d *Driver) refusal(r *replica) error {
	switch {
	case d.closed:
		return engine.ErrClosed
	case r.failure() != nil:
		return r.failure()
	case !r.leading.Load():
		return r.errStarting()
	case d.writer.Blocked() != nil:
		return d.writer.Blocked()
	case r.extent.Lagging():
		return d.checkpointer.SlowError(r.extent)
	}
	return d.journal.Err()
}

// Dispatch implements engine.Driver.
func (d *Driver) Dispatch() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writer.Dispatch()
}

// Commit implements engine.Driver.
func (d *Driver) Commit() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writer.Commit()
}
