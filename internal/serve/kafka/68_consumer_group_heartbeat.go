package kafka

// ConsumerGroupHeartbeat, versions 0 and 1. It answers once what it tells the member is durable.
// In version 1 a member makes up its own ID, and may subscribe by a regular expression.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
)

func consumerGroupHeartbeat(c *call, req *kmsg.ConsumerGroupHeartbeatRequest, resp *kmsg.ConsumerGroupHeartbeatResponse) {
	reply, err := c.consumerHeartbeat(req)
	if resp.ErrorCode, resp.ErrorMessage = coordinatorCode(err), errorMessage(err); err != nil {
		return
	}
	resp.MemberID, resp.MemberEpoch, resp.HeartbeatIntervalMillis = &reply.MemberID, reply.Epoch, reply.HeartbeatMs
	if reply.Assigned != nil {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{Topics: byTopicID(reply.Assigned)}
	}
}

func (c *call) consumerHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest) (*group.ConsumerReply, error) {
	if req.Version >= 1 && req.MemberID == "" {
		return nil, fault.New(fault.InvalidRequest, "the heartbeat is invalid: it names no member")
	}
	beat := &group.ConsumerRequest{
		Group: req.Group, MemberID: req.MemberID, Epoch: req.MemberEpoch, InstanceID: req.InstanceID, Rack: req.RackID,
		ClientID: c.clientID, ClientHost: c.conn.clientHost(), RebalanceMs: req.RebalanceTimeoutMillis,
		Topics: req.SubscribedTopicNames, Pattern: req.SubscribedTopicRegex, Assignor: req.ServerAssignor,
	}
	if req.Topics != nil {
		beat.Owned = []group.TopicPartition{}
	}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			beat.Owned = append(beat.Owned, group.TopicPartition{Topic: t.TopicID, Index: index})
		}
	}
	return c.broker.ConsumerHeartbeat(c.ctx, beat)
}

// byTopicID gathers partitions that are in order.
func byTopicID(partitions []group.TopicPartition) (topics []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) {
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			topics = append(topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.Index)
	}
	return topics
}
