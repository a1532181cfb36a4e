package protoconv

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/model/record"
)

// RecallIDs checks or forgets a topic's IDs, in one call.
func RecallIDs(ctx context.Context, service oncelogv1connect.IDServiceClient, topic, topicID string, ids []string, forget bool) ([]record.IDMemory, error) {
	if forget {
		res, err := service.ForgetTopicIDs(ctx, &oncelogv1.ForgetTopicIDsRequest{Topic: topic, TopicId: topicID, Ids: idBytes(ids)})
		return toIDMemories(res.GetIds()), err
	}
	res, err := service.CheckTopicIDs(ctx, &oncelogv1.CheckTopicIDsRequest{Topic: topic, TopicId: topicID, Ids: idBytes(ids)})
	return toIDMemories(res.GetIds()), err
}

func toIDMemories(messages []*oncelogv1.IDMemory) (memories []record.IDMemory) {
	timeOf := func(t *timestamppb.Timestamp) time.Time {
		if t == nil {
			return time.Time{}
		}
		return t.AsTime()
	}
	for _, m := range messages {
		memories = append(memories, record.IDMemory{Stored: timeOf(m.Stored), TombstoneStored: timeOf(m.TombstoneStored), InTransaction: m.InTransaction})
	}
	return memories
}

// FromIDMemories returns a message for each of memories.
func FromIDMemories(memories []record.IDMemory) (messages []*oncelogv1.IDMemory) {
	stampOf := func(t time.Time) *timestamppb.Timestamp {
		if t.IsZero() {
			return nil
		}
		return timestamppb.New(t)
	}
	for _, m := range memories {
		messages = append(messages, &oncelogv1.IDMemory{Stored: stampOf(m.Stored), TombstoneStored: stampOf(m.TombstoneStored), InTransaction: m.InTransaction})
	}
	return messages
}
