package broker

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

func (b *Broker) newCleaner() *cleaner.Cleaner {
	s := b.cfg.Settings
	return cleaner.New(cleaner.Options{MemoryBytes: s.CleanerBufferBytes, BytesPerSecond: s.CleanerBytesPerSecond, Now: b.now, Room: b.roomToClean})
}

func (b *Broker) roomToClean() error {
	space, err := b.cfg.FS.Space(b.cfg.Dir)
	if err == nil && space.FreeBytes < min(cleanerFreeBytesMin, space.TotalBytes/20) {
		return fault.New(fault.DiskFull, "the disk of %s has no room for the copy of a segment that compaction writes; free some space", b.cfg.Dir)
	}
	return nil // A file system that cannot tell fails the write itself.
}

// cleanerTarget describes a replica to the cleaner, or reports that it is not fit to clean.
func (b *Broker) cleanerTarget(p LocalPartition) (cleaner.Target, bool) {
	config, ends := p.Machine.Config(), p.Machine.Ends()
	if config == nil || p.Replica.Status().Err != nil {
		return cleaner.Target{}, false
	}
	return cleaner.Target{
		Log: p.Machine.Log(), Settings: &config.Settings, Start: ends.Start, Stable: ends.Stable,
		Slack:  settings.Millis(b.cfg.Settings.CleanerBackoffMs),
		Latest: func() *settings.Topic { return &p.Machine.Config().Settings },
		Age:    func(wall int64) time.Duration { return b.clock.Age(wall, wall) },
	}, true
}

func (b *Broker) checkpointer(id shard.ID) cleaner.Checkpointer {
	return func(ctx context.Context) error { return b.driver.Checkpoint(ctx, id) }
}

// Compaction is how far compaction has come in a replica on this node.
type Compaction struct {
	LocalPartition
	cleaner.Status
}

// Compactions describes this node's replicas of compacted topics, the most overdue first.
// It checks no rights.
func (b *Broker) Compactions() []Compaction {
	var all []Compaction
	for _, p := range b.LocalPartitions() {
		if config := p.Machine.Config(); config != nil && config.Settings.Compact {
			all = append(all, b.compaction(p))
		}
	}
	slices.SortStableFunc(all, func(x, y Compaction) int { return cmp.Compare(y.Overdue, x.Overdue) })
	return all
}

func (b *Broker) compaction(p LocalPartition) Compaction {
	target, ok := b.cleanerTarget(p)
	if !ok {
		return Compaction{LocalPartition: p}
	}
	status, err := cleaner.Assess(target, b.now())
	status.Due = status.Due || err != nil // The attempt then reports it.
	return Compaction{p, status}
}

// CleanerStats counts this node's compaction work.
func (b *Broker) CleanerStats() cleaner.Stats { return b.cleaner.Stats() }

// startCompaction gives each of the cleaner's lanes a worker.
func (b *Broker) startCompaction() {
	for lane := range cleaner.Lanes {
		b.every(settings.Millis(b.cfg.Settings.CleanerBackoffMs), "compaction", func(ctx context.Context) error { return b.compact(ctx, lane) })
	}
}

// compact runs the compaction that is due in one lane on this node's replicas, leading or not.
func (b *Broker) compact(ctx context.Context, lane int) error {
	var failure error
	var changed []shard.ID
	idle := true
	for _, c := range b.Compactions() {
		if !c.Due {
			continue
		}
		target, ok := b.cleanerTarget(c.LocalPartition)
		if !ok || b.cleaner.LaneOf(target) != lane {
			continue
		}
		idle = false
		before := target.Log.Note()
		_, err := b.cleaner.Compact(ctx, target, b.checkpointer(c.Shard))
		if err != nil && failure == nil && !errors.Is(err, fault.Closed) {
			failure = fmt.Errorf("%s: %w", c.Partition, err)
		}
		// Progress is recorded too, or each restart would begin a tombstone's retention again.
		if target.Log.NeedsCheckpoint() || !slices.Equal(before, target.Log.Note()) {
			changed = append(changed, c.Shard)
		}
	}
	if idle {
		b.cleaner.Rest(lane)
	}
	changed = slices.DeleteFunc(changed, func(id shard.ID) bool { return b.driver.Replica(id) == nil })
	if len(changed) == 0 {
		return failure
	}
	if err := b.driver.Checkpoint(ctx, changed...); !errors.Is(err, fault.UnknownShard) {
		failure = cmp.Or(failure, err)
	}
	return failure
}
