package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/shard"
)

// pauses holds, for each node that has asked for a pause, the timer that ends it. d.mu guards it.
type pauses map[shard.NodeID]*time.Timer

// Pause implements engine.Driver.
func (d *Driver) Pause(ctx context.Context, by shard.NodeID, limit time.Duration) error {
	d.setPause(by, limit)
	for d.draining(by) {
		if err := retry.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (d *Driver) setPause(by shard.NodeID, limit time.Duration) {
	d.mu.Lock()
	defer d.unlock()
	if earlier := d.pauses[by]; earlier != nil {
		earlier.Stop()
		delete(d.pauses, by)
		d.room.signal()
	}
	if limit <= 0 {
		return
	}
	if d.pauses == nil {
		d.pauses = pauses{}
	}
	var timer *time.Timer
	timer = time.AfterFunc(limit, func() {
		d.mu.Lock()
		defer d.unlock()
		if d.pauses[by] == timer {
			delete(d.pauses, by)
			d.room.signal()
		}
	})
	d.pauses[by] = timer
	d.dispatch()
}

// draining reports whether a pause holds, and proposals from before it are still on their way.
func (d *Driver) draining(by shard.NodeID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.pauses[by] != nil && slices.ContainsFunc(d.Replicas(), func(one shard.Replica) bool {
		r := d.replica(one.Spec().ID)
		return r != nil && r.leader != nil && len(r.queued)+len(r.pending) > 0
	})
}
