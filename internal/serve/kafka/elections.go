package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// electionPatience bounds how long Metadata waits for elections.
const electionPatience = 2 * time.Second

// awaitElections waits a little for the leaders of the topics that Metadata was asked about. Kafka
// goes straight from one leader to the next, and kafka-go fails a write when it is told of none.
func awaitElections(ctx context.Context, b *broker.Broker, req *kmsg.MetadataRequest) {
	if !b.Clustered() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, electionPatience)
	defer cancel()
	view := b.View()
	var topics []*meta.Topic
	if asksForAll(req) {
		topics = view.SortedTopics()
	}
	for _, asked := range req.Topics {
		if t := view.Topics.Get(orEmpty(asked.Topic)); t != nil {
			topics = append(topics, t)
		}
	}
	for _, t := range topics {
		for _, id := range t.Partitions {
			for electing(b, id) {
				if retry.Sleep(ctx, 10*time.Millisecond) != nil {
					return
				}
			}
		}
	}
}

func asksForAll(req *kmsg.MetadataRequest) bool {
	return req.Topics == nil || req.Version == 0 && len(req.Topics) == 0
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
