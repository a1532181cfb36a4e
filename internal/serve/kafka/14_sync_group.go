package kafka

// SyncGroup, versions 0 to 5. It waits until the leader's assignment is durable.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/group"
)

func syncGroup(c *call, req *kmsg.SyncGroupRequest, resp *kmsg.SyncGroupResponse) {
	sync := &group.SyncRequest{
		Group: req.Group, Member: identity(req.MemberID, req.InstanceID, req.Generation),
		ProtocolType: orEmpty(req.ProtocolType), Protocol: orEmpty(req.Protocol), Assignments: map[string][]byte{},
	}
	for _, a := range req.GroupAssignment {
		sync.Assignments[a.MemberID] = a.MemberAssignment
	}
	reply, err := c.broker.SyncGroup(c.ctx, sync)
	if resp.ErrorCode = coordinatorCode(err); err == nil {
		resp.ProtocolType, resp.Protocol, resp.MemberAssignment = &reply.ProtocolType, &reply.Protocol, reply.Assignment
	}
}
