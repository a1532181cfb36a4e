package kafka

// LeaveGroup, versions 0 to 5. From version 3 it names several members, each with its own outcome.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/group"
)

func leaveGroup(c *call, req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	if req.Version < 3 {
		req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	leave := &group.LeaveRequest{Group: req.Group}
	for _, m := range req.Members {
		leave.Members = append(leave.Members, identity(m.MemberID, m.InstanceID, -1))
	}
	reply, err := c.broker.LeaveGroup(c.ctx, leave)
	if resp.ErrorCode = coordinatorCode(err); err != nil {
		return
	}
	for i, m := range req.Members {
		out := kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID}
		if refusal := reply.Errors[i]; refusal != nil {
			out.ErrorCode = errorCode(refusal)
		}
		resp.Members = append(resp.Members, out)
	}
	if req.Version < 3 {
		resp.ErrorCode = resp.Members[0].ErrorCode
	}
}
