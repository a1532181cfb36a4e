package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// electionPatience bounds how long Metadata waits for elections.
const electionPatience = 2 * time.Second

// awaitElections waits for the leaders of a topic's partitions, until ctx ends. Kafka goes
// straight from one leader to the next, and kafka-go fails a write when it is told of none.
func awaitElections(ctx context.Context, b *broker.Broker, t *meta.Topic) {
	for _, id := range t.Partitions {
		for b.Clustered() && electing(b, id) {
			if retry.Sleep(ctx, 10*time.Millisecond) != nil {
				return
			}
		}
	}
}

// electing reports whether a shard has no live leader, but enough live replicas to choose one.
func electing(b *broker.Broker, id shard.ID) bool {
	if leader := b.Leader(id).Node; leader != 0 && b.Alive(leader) {
		return false
	}
	placement := b.View().Shards.Get(id)
	if placement == nil {
		return false
	}
	down := slices.DeleteFunc(slices.Clone(placement.Replicas), b.Alive)
	return 2*len(down) < len(placement.Replicas)
}
