package kafka

// DescribeShareGroupOffsets, versions 0 and 1. The lag counts the records that are neither accepted nor dead.
// A group that does not exist has no offsets, which is no error.

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func describeShareGroupOffsets(c *call, req *kmsg.DescribeShareGroupOffsetsRequest, resp *kmsg.DescribeShareGroupOffsetsResponse) {
	for _, asked := range distinct(req.Groups, func(g kmsg.DescribeShareGroupOffsetsRequestGroup) string { return g.GroupID }) {
		topics, err := c.shareOffsets(asked)
		resp.Groups = append(resp.Groups, kmsg.DescribeShareGroupOffsetsResponseGroup{
			GroupID: asked.GroupID, Topics: topics, ErrorCode: coordinatorCode(err), ErrorMessage: errorMessage(err),
		})
	}
}

func (c *call) shareOffsets(asked kmsg.DescribeShareGroupOffsetsRequestGroup) (topics []kmsg.DescribeShareGroupOffsetsResponseGroupTopic, err error) {
	if err := c.broker.Coordinates(c.ctx, acl.Describe, asked.GroupID); err != nil {
		return nil, err
	}
	info, err := c.broker.DescribeQueue(c.ctx, asked.GroupID)
	if errors.Is(err, fault.UnknownQueue) {
		info = &broker.QueueInfo{}
	} else if err != nil {
		return nil, err
	}
	started, all := map[string][]broker.QueuePartition{}, asked.Topics == nil
	for _, t := range info.Topics {
		if started[t.Topic] = t.Partitions; all {
			whole := kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				whole.Partitions = append(whole.Partitions, p.Partition.Index)
			}
			asked.Topics = append(asked.Topics, whole)
		}
	}
	for _, in := range asked.Topics {
		out := kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: in.Topic}
		denied := c.broker.Authorize(c.ctx, acl.Describe, acl.Topic(in.Topic))
		if t := c.broker.View().Topics.Get(in.Topic); t != nil && denied == nil {
			out.TopicID = t.ID
		}
		for _, index := range in.Partitions {
			p, err := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index, StartOffset: -1, LeaderEpoch: noEpoch, Lag: -1}, denied
			if known := started[in.Topic]; index >= 0 && int(index) < len(known) {
				if state := known[index]; state.Err == nil {
					p.StartOffset, p.Lag = state.Start, state.Waiting+state.InFlight+state.Retrying
					p.LeaderEpoch = int32(c.broker.Leader(state.Partition.Shard).Term)
				} else {
					err = state.Err
				}
			}
			p.ErrorCode, p.ErrorMessage = errorCode(err), errorMessage(err)
			out.Partitions = append(out.Partitions, p)
		}
		topics = append(topics, out)
	}
	return topics, nil
}
