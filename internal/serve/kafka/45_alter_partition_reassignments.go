package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// AlterPartitionReassignments v0-1. It starts moves and does not wait for them. Null
// replicas cancel a move, which is a move back.

func alterReassignments(c *call, req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) {
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	if err := c.broker.Authorize(c.ctx, acl.Alter, acl.Cluster); err != nil {
		resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
		return
	}
	var moves []meta.Move
	var results []*kmsg.AlterPartitionAssignmentsResponseTopicPartition
	for _, t := range req.Topics {
		out := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			move, err := planMove(c, t.Topic, p, req.AllowReplicationFactorChange)
			out[i].Partition, out[i].ErrorCode, out[i].ErrorMessage = p.Partition, adminCode(err), errorMessage(err)
			if err == nil {
				moves, results = append(moves, move), append(results, &out[i])
			}
		}
		resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: out})
	}
	if len(moves) == 0 {
		return
	}

	// Moves start all or none, and Kafka judges each by itself. So a refusal is sorted out one by one.
	together := c.broker.Move(c.ctx, moves...)
	for i, result := range results {
		err := together
		if err != nil && !fault.Retriable(err) && len(moves) > 1 {
			err = c.broker.Move(c.ctx, moves[i])
		}
		result.ErrorCode, result.ErrorMessage = adminCode(err), errorMessage(err)
	}
}

func planMove(c *call, topic string, asked kmsg.AlterPartitionAssignmentsRequestTopicPartition, mayResize bool) (meta.Move, error) {
	p, err := c.clusterPartition(topic, asked.Partition)
	move := meta.Move{Shard: p.Shard, To: convertIDs[shard.NodeID](asked.Replicas)}
	if err != nil || move.To == nil {
		return move, err
	}
	if len(move.To) == 0 { // It would be stored as a cancellation.
		return move, fault.New(fault.InvalidAssignment, "%s needs at least one replica", p)
	}
	if at := c.broker.View().Shards.Get(p.Shard); !mayResize && at != nil && len(at.Goal()) != len(move.To) {
		return move, fault.New(fault.InvalidReplicas, "%s has %d replicas, and the request does not allow a change to %d", p, len(at.Goal()), len(move.To))
	}
	return move, nil
}
