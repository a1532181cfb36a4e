package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// DescribeTopicPartitions v0. It is Metadata in pages, in order of name, and creates nothing.
// No topics means all.

// pagePartitionsMax is the default of Kafka's max.request.partition.size.limit.
const pagePartitionsMax = 2000

func describeTopicPartitions(c *call, req *kmsg.DescribeTopicPartitionsRequest, resp *kmsg.DescribeTopicPartitionsResponse) {
	var names []string
	for _, t := range req.Topics {
		names = append(names, t.Topic)
	}
	var from kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		if from = *req.Cursor; from.Partition < 0 || len(names) > 0 && !slices.Contains(names, from.Topic) {
			for _, name := range names {
				resp.Topics = append(resp.Topics, refusedTopic(name, fault.InvalidRequest))
			}
			return
		}
	}

	ctx, cancel := context.WithTimeout(c.ctx, metadataPatience)
	defer cancel()
	_, stale := c.broker.FreshView(ctx) // Without a leader, what this node knows will do.
	view, endpoints := c.broker.View(), c.conn.endpoints()
	if len(names) == 0 {
		for _, t := range view.SortedTopics() {
			names = append(names, t.Name)
		}
	}
	slices.Sort(names)
	first, _ := slices.BinarySearch(names, from.Topic)
	room := min(max(req.ResponsePartitionLimit, 1), pagePartitionsMax)
	for _, name := range slices.Compact(names[first:]) {
		denied := c.broker.Authorize(c.ctx, acl.Describe, acl.Topic(name))
		if denied != nil && len(req.Topics) == 0 {
			continue
		}
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			return
		}
		t, err := topicToDescribe(view, name, denied, stale)
		if err != nil {
			resp.Topics = append(resp.Topics, refusedTopic(name, err))
			continue
		}
		out := kmsg.DescribeTopicPartitionsResponseTopic{Topic: &t.Name, TopicID: t.ID, AuthorizedOperations: c.allowed(acl.Topic(name), topicOperations)}
		var index int32
		if name == from.Topic {
			index = from.Partition
		}
		for ; int(index) < len(t.Partitions) && room > 0; index, room = index+1, room-1 {
			p := describePartition(c, view, t, index, endpoints)
			out.Partitions = append(out.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
				Partition: index, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: p.OfflineReplicas,
				EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{}, // Java's client fails on null.
			})
		}
		resp.Topics = append(resp.Topics, out)
		if int(index) < len(t.Partitions) {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: index}
			return
		}
	}
}

// topicToDescribe calls a topic unknown only if the view is fresh.
func topicToDescribe(view *meta.View, name string, denied, stale error) (*meta.Topic, error) {
	if denied != nil {
		return nil, denied
	}
	if err := meta.CheckTopicName(name); err != nil {
		return nil, err
	}
	t, err := view.Topic(name)
	if err != nil && stale != nil {
		return nil, fault.NoLeader
	}
	return t, err
}

func refusedTopic(name string, err error) kmsg.DescribeTopicPartitionsResponseTopic {
	out := kmsg.NewDescribeTopicPartitionsResponseTopic()
	out.Topic, out.ErrorCode = &name, errorCode(err)
	return out
}
