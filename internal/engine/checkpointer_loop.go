package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// retryAfter is how soon the checkpointer tries again while the journal is half full or a checkpoint is late.
const retryAfter = 250 * time.Millisecond

// Run starts the checkpointer's goroutines.
func (k *Checkpointer) Run() {
	k.running.Go(k.loop)
	k.running.Go(k.markWhenIdle)
	k.Grew()
}

// Close stops the checkpointer, checkpoints every shard so that a restart has nothing to
// replay, and closes the journal. The driver has stopped writing.
func (k *Checkpointer) Close() error {
	close(k.stop)
	k.running.Wait()
	for _, c := range k.late {
		<-c.synced
	}
	k.finishLate()
	err := k.journal.Seal()
	if err == nil {
		extents := k.all(extentState.dirty)
		failures := k.checkpoint(extents)
		for e, failure := range failures { // Their entries stay in the journal.
			if errors.Is(failure, errStopped) || errors.Is(failure, fault.DiskFull) {
				delete(failures, e)
			}
		}
		if err = k.release(); errors.Is(err, fault.DiskFull) {
			err = nil
		}
		err = errors.Join(firstError(extents, failures), err)
	}
	for _, c := range k.late {
		<-c.synced
		c.finish(false)
	}
	if closed := k.journal.Close(); err == nil {
		err = closed
	}
	return err
}

func (k *Checkpointer) markWhenIdle() {
	tick := time.NewTicker(k.cfg.MarkAfter)
	defer tick.Stop()
	seen, warned := k.journal.End(), false
	for {
		select {
		case <-k.stop:
			return
		case <-tick.C:
		}
		end := k.journal.End()
		if end == seen {
			_ = k.journal.Mark() // A failure that matters stops the journal, and the next write reports it.
			k.Grew()
		}
		seen = end
		if err := k.journal.Witness(); err != nil && !warned {
			warned = true
			k.cfg.Log.Warn("cannot record how far the journal is synced, so a restart may not notice a lost journal file", "error", err)
		}
	}
}

func (k *Checkpointer) loop() {
	checkpoint, scrub := time.NewTicker(k.cfg.CheckpointEvery), time.NewTicker(k.cfg.ScrubEvery)
	defer checkpoint.Stop()
	defer scrub.Stop()
	var retry <-chan time.Time
	var reported string
	for {
		var err error
		select {
		case <-k.stop:
			return
		case <-k.wake:
		case <-retry:
		case <-checkpoint.C:
			k.checkpoint(k.all(extentState.dirty))
			err = k.release()
		case <-scrub.C:
			if k.journal.Dirty() {
				err = k.scrub()
			}
		}
		k.finishLate()
		k.serve()
		if k.halfFull() && k.journal.Err() == nil {
			err = errors.Join(err, k.trim())
		}
		if err != nil && err.Error() != reported {
			reported = err.Error()
			k.cfg.Log.Warn("could not free the journal", "error", err)
		}
		if retry = nil; len(k.late) > 0 || k.halfFull() && k.journal.Err() == nil {
			retry = time.After(retryAfter)
		}
	}
}

// serve runs the waiting requests, with one pass for all the plain checkpoints.
func (k *Checkpointer) serve() {
	k.mu.Lock()
	requests := k.waiting
	k.waiting = nil
	k.mu.Unlock()
	if len(requests) > 0 {
		k.staging.await()
	}
	var extents []*Extent
	seen := map[*Extent]bool{}
	for _, r := range requests {
		for _, e := range r.extents {
			if !seen[e] {
				extents, seen[e] = append(extents, e), true
			}
		}
	}
	failures := k.checkpoint(extents)
	for _, r := range requests {
		if r.job == nil {
			r.done <- firstError(r.extents, failures)
		}
	}
	for _, r := range requests {
		if r.job != nil {
			r.done <- r.job()
		}
	}
}

// trim brings the journal down to a quarter of its cap.
func (k *Checkpointer) trim() error {
	target, err := k.journal.Boundary(k.cfg.JournalBytesMax / 4)
	if err != nil {
		return err
	}
	extents := k.all(func(c extentState) bool { return c.pin < target })
	failures := k.checkpoint(extents)
	stuck := slices.DeleteFunc(slices.Clone(extents), func(e *Extent) bool { return failures[e] == nil })
	return errors.Join(k.moveAside(stuck, min(target, k.host.Touched())), k.release())
}

func (k *Checkpointer) release() error {
	limit := k.host.Touched() // Read first: a shard touched later is pinned after this.
	k.all(func(c extentState) bool {
		limit = min(limit, c.pin)
		return false
	})
	defer k.host.Freed()
	return k.journal.Release(limit)
}

func (k *Checkpointer) scrub() error {
	return k.journal.Scrub(func(end journal.Pos) error {
		for k.host.Touched() < end { // What is written is about to be applied.
			if err := k.journal.Err(); err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
		}
		extents := k.all(extentState.dirty)
		failures := k.checkpoint(extents)
		for e, failure := range failures {
			if errors.Is(failure, fault.UnknownShard) {
				delete(failures, e)
			}
		}
		return errors.Join(firstError(extents, failures), k.release())
	})
}

// moveAside copies the records of shards that cannot checkpoint into their checkpoints' tails.
// A staged record stays a reference, and its shard holds the bytes until it has a new checkpoint.
func (k *Checkpointer) moveAside(stuck []*Extent, to journal.Pos) error {
	const chunkBytes = 8 << 20
	moving := map[uint64]*Extent{}
	from := to
	for _, e := range stuck {
		if c := e.state(); c.pin < to && !c.removed {
			moving[uint64(e.Spec.ID)], from = e, min(from, c.pin)
		}
	}
	if len(moving) == 0 {
		return nil
	}
	tails, pending := map[*Extent][]byte{}, 0
	save := func(through journal.Pos) error {
		var captures []*Capture
		for _, e := range stuck {
			if moving[uint64(e.Spec.ID)] != nil && e.state().from < through {
				captures = append(captures, &Capture{Extent: e, From: through, Tail: tails[e], extend: true})
			}
		}
		k.movedAside.Add(uint64(pending))
		tails, pending = map[*Extent][]byte{}, 0
		return k.save(captures)
	}
	err := k.journal.Replay(from, to, func(start journal.Pos, records []byte) error {
		return journal.EachRecord(start, records, func(pos journal.Pos, r journal.Record) error {
			e := moving[r.Shard]
			if e == nil || pos < e.state().from || pos >= to {
				return nil
			}
			tails[e] = journal.AppendRecord(tails[e], r)
			if pending += journal.RecordHeaderBytes + len(r.Data) + len(r.Reference); pending < chunkBytes {
				return nil
			}
			return save(pos + r.Span())
		})
	})
	if err != nil {
		return err
	}
	for _, c := range k.late {
		if moving[uint64(c.Extent.Spec.ID)] != nil {
			c.Extent.lagging.Store(true)
		}
	}
	return save(to)
}
