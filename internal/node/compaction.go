package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
)

// cleanerFreeBytesMin is the free space that compaction leaves to the journal, or a
// twentieth of a disk on which that is less.
const cleanerFreeBytesMin = 64 << 20

func (n *Node) newCleaner() *cleaner.Cleaner {
	s := n.cfg.Settings
	return cleaner.New(cleaner.Options{MemoryBytes: s.CleanerBufferBytes, BytesPerSecond: s.CleanerBytesPerSecond, Now: n.now, Room: n.roomToClean})
}

func (n *Node) roomToClean() error {
	space, err := n.cfg.FS.Space(n.cfg.Dir)
	if err == nil && space.FreeBytes < min(cleanerFreeBytesMin, space.TotalBytes/20) {
		return fault.New(fault.DiskFull, "the disk of %s has no room for the copy of a segment that compaction writes; free some space", n.cfg.Dir)
	}
	return nil // A file system that cannot tell fails the write itself.
}

// cleanerTarget describes a replica to the cleaner, or reports that it is not fit to clean.
func (n *Node) cleanerTarget(p LocalPartition) (cleaner.Target, bool) {
	target, ok := withReplica(n.commonTarget(), p)
	target.Latest = func() *settings.Topic { return &p.Machine.Config().Settings }
	return target, ok
}

// commonTarget returns what the targets of all this node's replicas have in common.
func (n *Node) commonTarget() cleaner.Target {
	return cleaner.Target{
		Slack: settings.Millis(n.liveSettings().CleanerBackoffMs),
		Age:   func(wall int64) time.Duration { return n.clock.Age(wall, wall) },
	}
}

// withReplica adds what it takes to assess a replica, or reports that it is not fit to clean.
func withReplica(t cleaner.Target, p LocalPartition) (cleaner.Target, bool) {
	config, ends := p.Machine.Config(), p.Machine.Ends()
	if config == nil || p.Replica.Status().Err != nil {
		return t, false
	}
	t.Log, t.Settings, t.Start, t.Stable = p.Machine.Log(), &config.Settings, ends.Start, ends.Stable
	return t, true
}

func (n *Node) checkpointer(id shard.ID) cleaner.Checkpointer {
	return func(ctx context.Context) error { return n.driver.Checkpoint(ctx, id) }
}

// Compaction is how far compaction has come in a replica on this node.
type Compaction struct {
	LocalPartition
	cleaner.Status
}

// Compactions describes this node's replicas of compacted topics, the most overdue first.
func (n *Node) Compactions() []Compaction {
	var all []Compaction
	for p := range n.eachPartition {
		if config := p.Machine.Config(); config != nil && config.Settings.Compact {
			all = append(all, n.compaction(p))
		}
	}
	slices.SortStableFunc(all, mostOverdueFirst)
	return all
}

func mostOverdueFirst(x, y Compaction) int { return cmp.Compare(y.Overdue, x.Overdue) }

// dueCompactions returns those of Compactions that are due, and allocates nothing for the others.
func (n *Node) dueCompactions(watcher *cleaner.Watcher) (due []Compaction) {
	defer watcher.EndRound()
	common, now := n.commonTarget(), n.now()
	for p := range n.eachPartition {
		if config := p.Machine.Config(); config == nil || !config.Settings.Compact {
			continue
		}
		if target, ok := withReplica(common, p); ok {
			if status, err := watcher.Assess(target, now); status.Due || err != nil { // The attempt reports the error.
				due = append(due, Compaction{p, status})
			}
		}
	}
	slices.SortStableFunc(due, mostOverdueFirst)
	return due
}

func (n *Node) compaction(p LocalPartition) Compaction {
	target, ok := n.cleanerTarget(p)
	if !ok {
		return Compaction{LocalPartition: p}
	}
	status, err := cleaner.Assess(target, n.now())
	status.Due = status.Due || err != nil // The attempt then reports it.
	return Compaction{p, status}
}

// CleanerStats counts this node's compaction work.
func (n *Node) CleanerStats() cleaner.Stats { return n.cleaner.Stats() }

// startCompaction gives each of the cleaner's lanes a worker.
func (n *Node) startCompaction() {
	for lane := range cleaner.Lanes {
		n.workers.Go(func() {
			report, watcher := n.reporter("compaction"), new(cleaner.Watcher)
			for began := time.Now(); n.backOff(began); {
				began = time.Now()
				report(n.compact(n.life, lane, watcher))
			}
		})
	}
	n.workers.Go(n.followCleanerLimits)
}

// backOff waits until log.cleaner.backoff.ms, which may change meanwhile, has passed since a round began.
// It returns false if the node closes first.
func (n *Node) backOff(began time.Time) bool {
	for {
		v := n.View()
		select {
		case <-time.After(settings.Millis(n.cfg.Settings.With(v.LiveDefaults).CleanerBackoffMs) - time.Since(began)):
			return n.life.Err() == nil
		case <-v.Superseded():
		case <-n.life.Done():
			return false
		}
	}
}

func (n *Node) followCleanerLimits() {
	for {
		v := n.View()
		s := n.cfg.Settings.With(v.LiveDefaults)
		n.cleaner.SetLimits(s.CleanerBufferBytes, s.CleanerBytesPerSecond)
		select {
		case <-v.Superseded():
		case <-n.life.Done():
			return
		}
	}
}

// compact runs the compaction that is due in one lane on this node's replicas, leading or not.
func (n *Node) compact(ctx context.Context, lane int, watcher *cleaner.Watcher) error {
	var failure error
	var changed []shard.ID
	idle := true
	for _, c := range n.dueCompactions(watcher) {
		target, ok := n.cleanerTarget(c.LocalPartition)
		if !ok || n.cleaner.LaneOf(target) != lane {
			continue
		}
		idle = false
		before := target.Log.Note()
		_, err := n.cleaner.Compact(ctx, target, n.checkpointer(c.Shard))
		if err != nil && failure == nil && !errors.Is(err, fault.Closed) {
			failure = fmt.Errorf("%s: %w", c.Partition, err)
		}
		// Progress is recorded too, or each restart would begin a tombstone's retention again.
		if target.Log.NeedsCheckpoint() || !slices.Equal(before, target.Log.Note()) {
			changed = append(changed, c.Shard)
		}
	}
	if idle {
		n.cleaner.Rest(lane)
	}
	changed = slices.DeleteFunc(changed, func(id shard.ID) bool { return n.driver.Replica(id) == nil })
	if len(changed) == 0 {
		return failure
	}
	if err := n.driver.Checkpoint(ctx, changed...); !errors.Is(err, fault.UnknownShard) {
		failure = cmp.Or(failure, err)
	}
	return failure
}
