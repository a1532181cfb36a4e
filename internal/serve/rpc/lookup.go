package rpc

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
)

// findTopic returns the topic of a name, which must have the ID if that is not empty.
func findTopic(ctx context.Context, b *broker.Broker, name, id string) (*meta.Topic, error) {
	return b.TopicWithID(ctx, name, id)
}

// partitionRequest is a request about one partition.
type partitionRequest interface {
	GetTopic() string
	GetTopicId() string
	GetPartition() int32
}

func findPartition(ctx context.Context, b *broker.Broker, req partitionRequest) (broker.Partition, error) {
	t, err := findTopic(ctx, b, req.GetTopic(), req.GetTopicId())
	if err != nil {
		return broker.Partition{}, err
	}
	return broker.PartitionOf(t, req.GetPartition())
}

func parsePosition(text string) (record.Position, error) {
	return record.ParsePosition(text, time.Now())
}

func nodeNumbers(nodes []shard.NodeID) []int32 {
	numbers := make([]int32, len(nodes))
	for i, node := range nodes {
		numbers[i] = int32(node)
	}
	return numbers
}
