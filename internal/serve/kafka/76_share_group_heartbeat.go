package kafka

// ShareGroupHeartbeat, version 1. The first member to join makes the queue. Several members may be given one partition.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/group"
)

func shareGroupHeartbeat(c *call, req *kmsg.ShareGroupHeartbeatRequest, resp *kmsg.ShareGroupHeartbeatResponse) {
	reply, err := c.broker.ShareHeartbeat(c.ctx, &group.ConsumerRequest{
		Group: req.GroupID, MemberID: req.MemberID, Epoch: req.MemberEpoch, Rack: req.RackID,
		ClientID: c.clientID, ClientHost: c.conn.clientHost(), Topics: req.SubscribedTopicNames,
	})
	if resp.ErrorCode, resp.ErrorMessage = coordinatorCode(err), errorMessage(err); err != nil {
		return
	}
	resp.MemberID, resp.MemberEpoch, resp.HeartbeatIntervalMillis = &reply.MemberID, reply.Epoch, reply.HeartbeatMs
	if reply.Assigned != nil {
		resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for _, t := range byTopicID(reply.Assigned) {
			resp.Assignment.TopicPartitions = append(resp.Assignment.TopicPartitions, kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition(t))
		}
	}
}
