package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

// DescribeQuorum v0-2. It describes the Raft group of the metadata, with its log's indexes as offsets.

const (
	quorumTopic  = "__cluster_metadata"
	peerListener = "PEER"
)

func describeQuorum(c *call, req *kmsg.DescribeQuorumRequest, resp *kmsg.DescribeQuorumResponse) {
	quorum, err := c.broker.Quorum(c.ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = adminCode(err), errorMessage(err)
		return
	}
	if len(req.Topics) == 1 && req.Topics[0].Topic == quorumTopic && len(req.Topics[0].Partitions) == 1 && req.Topics[0].Partitions[0].Partition == 0 {
		resp.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: quorumTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{quorumPartition(quorum)}}}
		for _, n := range c.broker.View().SortedNodes() {
			resp.Nodes = append(resp.Nodes, quorumNode(n))
		}
		return
	}
	unknown := fault.New(fault.UnknownTopic, "ask only for %s-0", quorumTopic)
	for _, t := range req.Topics {
		out := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.DescribeQuorumResponseTopicPartition{Partition: p.Partition, ErrorCode: errorCode(unknown), ErrorMessage: &unknown.Message})
		}
		resp.Topics = append(resp.Topics, out)
	}
}

func quorumPartition(q *broker.Quorum) kmsg.DescribeQuorumResponseTopicPartition {
	out := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: int32(q.Leader), LeaderEpoch: int32(q.Term), HighWatermark: int64(q.Committed) + 1}
	now := time.Now()
	for _, r := range q.Replicas {
		state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{ReplicaID: int32(r.Node), LogEndOffset: -1, LastFetchTimestamp: -1, LastCaughtUpTimestamp: -1}
		if r.Stored > 0 {
			state.LogEndOffset, state.LastFetchTimestamp = int64(r.Stored)+1, now.Add(-r.Silent).UnixMilli()
		}
		if r.Stored >= q.Committed { // The leader does not keep the time at which one fell behind.
			state.LastCaughtUpTimestamp = state.LastFetchTimestamp
		}
		if r.Learner {
			out.Observers = append(out.Observers, state)
		} else {
			out.CurrentVoters = append(out.CurrentVoters, state)
		}
	}
	return out
}

// quorumNode gives the address at which the other nodes reach n. A single node has none.
func quorumNode(n *meta.Node) kmsg.DescribeQuorumResponseNode {
	out := kmsg.DescribeQuorumResponseNode{NodeID: int32(n.ID)}
	if host, port, ok := splitAddress(n.Peer); ok {
		out.Listeners = []kmsg.DescribeQuorumResponseNodeListener{{Name: peerListener, Host: host, Port: port}}
	}
	return out
}
