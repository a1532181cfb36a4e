package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

func TestFeaturesWaitForTheirRules(t *testing.T) {
	before, after := &kmsg.ApiVersionsResponse{Version: 4}, &kmsg.ApiVersionsResponse{Version: 4}
	advertiseFeatures(before, shard.Rules1)
	advertiseFeatures(after, shard.Rules2)
	expect(t, "in force before", len(before.FinalizedFeatures), 0)
	expect(t, "in force after", len(after.FinalizedFeatures), len(features))
	expect(t, "supported", before.SupportedFeatures, after.SupportedFeatures)
	expect(t, "the epoch rises", after.FinalizedFeaturesEpoch > before.FinalizedFeaturesEpoch, true)

	update := func(level int16, rules uint16) int16 {
		return errorCode(checkFeatureUpdate(0, kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: "transaction.version", MaxVersionLevel: level, AllowDowngrade: true}, rules))
	}
	expectCode(t, "an early upgrade", update(2, shard.Rules1), kerr.InvalidUpdateVersion)
	expectCode(t, "a downgrade", update(0, shard.Rules2), kerr.InvalidUpdateVersion)
	expectCode(t, "the level in force", update(2, shard.Rules2), nil)
}

func TestQuorumSaysOnlyWhatItsLeaderKnows(t *testing.T) {
	got := quorumPartition(&broker.Quorum{Leader: 1, Committed: 9, Replicas: []engine.ReplicaProgress{
		{Node: 1, Stored: 9}, {Node: 2, Stored: 4, Silent: time.Minute}, {Node: 3, Learner: true},
	}})
	leader, behind, unheard := got.CurrentVoters[0], got.CurrentVoters[1], got.Observers[0]
	expect(t, "ends", []int64{got.HighWatermark, leader.LogEndOffset, behind.LogEndOffset, unheard.LogEndOffset}, []int64{10, 10, 5, -1})
	expect(t, "last heard", []int64{behind.LastFetchTimestamp, unheard.LastFetchTimestamp}, []int64{leader.LastFetchTimestamp - 60_000, -1})
	expect(t, "last caught up", []int64{leader.LastCaughtUpTimestamp, behind.LastCaughtUpTimestamp}, []int64{leader.LastFetchTimestamp, -1})
}

func TestPagesOfPartitionsCoverEachOnce(t *testing.T) {
	s := startServer(t)
	s.topic("a", 3)
	s.topic("b", 1)
	s.topic("c", 2)
	c := s.dial()
	for limit := range int32(7) {
		req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}
		var got []string
		for {
			resp := ask(c, req)
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					got = append(got, broker.Partition{Topic: *topic.Topic, Index: p.Partition}.String())
				}
			}
			if resp.NextCursor == nil {
				break
			}
			req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: resp.NextCursor.Topic, Partition: resp.NextCursor.Partition}
		}
		expect(t, "partitions", got, []string{"a-0", "a-1", "a-2", "b-0", "c-0", "c-1"})
	}
}
