package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

const (
	// checkpointBatchMax shards are captured together and share one sync of the checkpoint log.
	checkpointBatchMax = 512
	// syncsMax shards sync their files at once, which lets the file system merge their commits.
	syncsMax = 32
)

// Capture is one shard's checkpoint on its way to the disk. The Host sets all but Extent.
type Capture struct {
	Extent     *Extent
	Saved      Saved             // its State comes from the Checkpoint's Sync
	Checkpoint *shard.Checkpoint // nil if Saved is whole already
	// From is a written position. Saved and Tail stand for the shard's records before it.
	From journal.Pos
	Tail []byte
	Err  error

	extend bool
	synced chan struct{}
}

// Files lists the files that the captured state needs.
func (c *Capture) Files() []shard.File {
	if c.Checkpoint == nil || c.Checkpoint.Files == nil {
		return nil
	}
	return c.Checkpoint.Files()
}

func (c *Capture) finish(durable bool) {
	if stager, _ := c.Extent.stager(); stager != nil && durable && c.Checkpoint != nil {
		stager.Release(uint64(c.From))
	}
	if c.Checkpoint != nil && c.Checkpoint.Done != nil {
		c.Checkpoint.Done(durable)
	}
	<-c.Extent.slot
}

func firstError(extents []*Extent, failures map[*Extent]error) error {
	for _, e := range extents {
		if err := failures[e]; err != nil {
			return err
		}
	}
	return nil
}

func (k *Checkpointer) checkpoint(extents []*Extent) map[*Extent]error {
	failures := map[*Extent]error{}
	for batch := range slices.Chunk(extents, checkpointBatchMax) {
		for e, err := range k.checkpointBatch(batch, nil) {
			failures[e] = err
		}
	}
	return failures
}

// SlowError returns the error for a shard whose last checkpoint has not ended.
func (k *Checkpointer) SlowError(e *Extent) error {
	if e.state().removed {
		return UnknownShard(e.Spec.ID)
	}
	return fault.New(fault.Busy, "the checkpoint of %s has taken more than %v: check its disk", e.Spec, k.cfg.StuckAfter)
}

func (k *Checkpointer) checkpointBatch(extents []*Extent, visit func(*Capture) error) map[*Extent]error {
	captures, failures := k.capture(extents)
	return k.store(captures, failures, visit)
}

// capture fixes the shards' states. Its results must be passed to store.
func (k *Checkpointer) capture(extents []*Extent) (captures []*Capture, failures map[*Extent]error) {
	failures = map[*Extent]error{}
	for _, e := range extents {
		select {
		case e.slot <- struct{}{}:
			captures = append(captures, &Capture{Extent: e, synced: make(chan struct{})})
		default:
			failures[e] = k.SlowError(e)
		}
	}
	k.host.Capture(captures)
	return captures, failures
}

// store makes captures durable, and returns failures with those that it could not.
func (k *Checkpointer) store(captures []*Capture, failures map[*Extent]error, visit func(*Capture) error) map[*Extent]error {
	drop := func(c *Capture) bool {
		if c.Err != nil {
			failures[c.Extent] = c.Err
			c.finish(false)
		}
		return c.Err != nil
	}
	// Machines are promised that the journal is synced through their checkpoints.
	if err := k.journal.Sync(); err != nil {
		for _, c := range captures {
			c.Err = err
		}
	}
	captures, late := k.syncAll(slices.DeleteFunc(captures, drop))
	for _, c := range late {
		failures[c.Extent] = k.SlowError(c.Extent)
		k.cfg.Log.Warn("a checkpoint is stuck", "error", failures[c.Extent])
	}
	k.late = append(k.late, late...)
	for _, c := range captures {
		k.stopIfFailed(c)
	}
	captures = slices.DeleteFunc(captures, drop)
	err := k.save(captures)
	for _, c := range captures {
		failure := err
		if failure == nil && visit != nil {
			failure = visit(c)
		}
		if failure != nil {
			failures[c.Extent] = failure
		}
		c.finish(err == nil)
	}
	return failures
}

func (k *Checkpointer) stopIfFailed(c *Capture) {
	if c.Err != nil && !IsDiskFull(c.Err) {
		k.host.Stop(c.Extent.Spec.ID, c.Err)
		c.Err = fmt.Errorf("checkpoint %s: %w", c.Extent.Spec, c.Err)
	}
}

// syncAll runs the captures' Sync functions. When none ends for StuckAfter, it
// leaves those that are running behind as late.
func (k *Checkpointer) syncAll(captures []*Capture) (done, late []*Capture) {
	results := make(chan *Capture, len(captures))
	timer := time.NewTimer(k.cfg.StuckAfter)
	defer timer.Stop()
	var running []*Capture
	for next := captures; len(next) > 0 || len(running) > 0; {
		for ; len(next) > 0 && len(running) < syncsMax; next = next[1:] {
			running = append(running, next[0])
			go func(c *Capture) {
				if c.Checkpoint != nil {
					c.Saved.State, c.Err = c.Checkpoint.Sync()
				}
				close(c.synced)
				results <- c
			}(next[0])
		}
		timer.Reset(k.cfg.StuckAfter)
		select {
		case c := <-results:
			running = slices.DeleteFunc(running, func(other *Capture) bool { return other == c })
		case <-timer.C:
			late, running = append(late, running...), nil
		}
	}
	return slices.DeleteFunc(captures, func(c *Capture) bool { return slices.Contains(late, c) }), late
}

// finishLate saves the late checkpoints that have ended, unless entries were moved aside past them.
func (k *Checkpointer) finishLate() {
	var again []*Extent
	k.late = slices.DeleteFunc(k.late, func(c *Capture) bool {
		select {
		case <-c.synced:
		default:
			return false
		}
		k.stopIfFailed(c)
		overtaken := c.Extent.state().from > c.From
		c.finish(c.Err == nil && !overtaken && k.save([]*Capture{c}) == nil)
		if c.Extent.Lagging() {
			again = append(again, c.Extent)
		}
		return true
	})
	for e, err := range k.checkpoint(again) {
		if IsDiskFull(err) {
			e.lagging.Store(false)
		}
	}
}

func (k *Checkpointer) save(captures []*Capture) error {
	k.saveMu.Lock()
	defer k.saveMu.Unlock()
	var changes []journal.Change
	for _, c := range captures {
		switch {
		case c.Extent.state().removed:
		case c.extend:
			changes = append(changes, journal.Change{Action: journal.Extend, Checkpoint: journal.Checkpoint{
				Shard: uint64(c.Extent.Spec.ID), From: c.From, Tail: c.Tail,
			}})
		default:
			changes = append(changes, c.Saved.change(c.From, c.Tail))
		}
	}
	if err := k.journal.Save(changes...); err != nil {
		return err
	}
	for _, c := range captures {
		c.Extent.cover(c.From, len(c.Tail) > 0 || c.extend)
		if !c.extend {
			c.Extent.lagging.Store(false)
			k.checkpoints.Add(1)
		}
	}
	return nil
}
