package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// ListPartitionReassignments v0. It also lists the moves that the cluster began by itself.

func listReassignments(c *call, req *kmsg.ListPartitionReassignmentsRequest, resp *kmsg.ListPartitionReassignmentsResponse) {
	var view *meta.View
	err := c.broker.Authorize(c.ctx, acl.Describe, acl.Cluster)
	if err == nil {
		view, err = c.broker.FreshView(c.ctx)
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = adminCode(err), errorMessage(err)
		return
	}
	topics := req.Topics
	if topics == nil {
		for _, t := range view.SortedTopics() {
			topics = append(topics, kmsg.ListPartitionReassignmentsRequestTopic{Topic: t.Name, Partitions: indexesOf(t)})
		}
	}
	for _, asked := range topics {
		t, out := view.Topics.Get(asked.Topic), kmsg.ListPartitionReassignmentsResponseTopic{Topic: asked.Topic}
		if t == nil || !c.broker.MayDescribe(c.ctx, acl.Topic(t.Name)) {
			continue
		}
		for _, index := range asked.Partitions {
			id, _ := t.Partition(index) // One that does not exist is not being moved.
			if at := view.Shards.Get(id); at != nil && at.Target != nil {
				out.Partitions = append(out.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: index, Replicas: convertIDs[int32](merged(at.Target, at.Replicas)),
					AddingReplicas: without(at.Target, at.Replicas), RemovingReplicas: without(at.Replicas, at.Target),
				})
			}
		}
		if len(out.Partitions) > 0 {
			resp.Topics = append(resp.Topics, out)
		}
	}
}

func without(nodes, others []shard.NodeID) (rest []int32) {
	for _, node := range nodes {
		if !slices.Contains(others, node) {
			rest = append(rest, int32(node))
		}
	}
	return rest
}
