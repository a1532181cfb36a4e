package broker

import (
	"context"
	"errors"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/shard"
)

// queueSweepInterval is how often a node forgets the queues that are unused or deleted.
const queueSweepInterval = time.Minute

// sweepQueues runs until the node closes.
func (b *queueOps) sweepQueues() {
	for retry.Sleep(b.life, queueSweepInterval) == nil {
		b.live.sweep()
		if err := b.dropOrphans(b.life); err != nil && b.life.Err() == nil {
			b.node.Log().Warn("the state of deleted queues will be dropped later", "error", err)
		}
	}
}

// dropOrphans drops from the partitions that this node leads the queues whose deletion they missed.
func (b *queueOps) dropOrphans(ctx context.Context) error {
	if b.Rules() < shard.Rules2 { // This node's metadata is behind, and would say that no queue exists.
		return nil
	}
	// The partitions are read first. A queue that they have was recorded before that, so a record that lacks it is later.
	found := map[string][]queuePart{}
	v := b.View()
	for _, p := range b.node.LocalPartitions() {
		t := v.Topics.Get(p.Topic)
		if t == nil || int(p.Index) >= len(t.Partitions) || t.Partitions[p.Index] != p.Shard {
			continue
		}
		for _, ref := range p.Machine.Queues() {
			found[ref.Name] = append(found[ref.Name], queuePart{queueOn{ref: ref, topic: group.QueueTopic{First: t.Partitions[0]}}, p.Partition})
		}
	}
	for name, parts := range found {
		q, err := b.queueRecord(ctx, name)
		if errors.Is(err, fault.UnknownQueue) {
			q = new(group.Queue)
		} else if err != nil {
			return err
		}
		for _, part := range parts {
			if entry, _ := q.Topic(part.topic.First); entry.Incarnation >= part.ref.Incarnation {
				continue // A later one replaces it when it starts there.
			}
			if _, err := queue.Drop.Call(ctx, b.router, part.partition.Shard, &part.ref); err != nil {
				return err
			}
		}
	}
	return nil
}
