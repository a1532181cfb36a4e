package kafka

// JoinGroup, versions 0 to 9. It waits until every member has joined. From version 4
// a new member that is not static is first given an ID, and joins again with it.

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
)

func joinGroup(c *call, req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse) {
	join := &group.JoinRequest{
		Group: req.Group, MemberID: req.MemberID, InstanceID: orEmpty(req.InstanceID),
		ClientID: c.clientID, ClientHost: c.conn.clientHost(),
		SessionMs: req.SessionTimeoutMillis, RebalanceMs: req.RebalanceTimeoutMillis, ProtocolType: req.ProtocolType,
		RequireID: req.Version >= 4, CanSkipAssignment: req.Version >= 9,
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, group.Protocol{Name: p.Name, Metadata: p.Metadata})
	}
	resp.Generation, resp.MemberID = -1, req.MemberID
	if req.Version < 7 {
		resp.Protocol = new("")
	}
	reply, err := c.broker.JoinGroup(c.ctx, join)
	switch {
	case errors.Is(err, fault.WrongGroupKind):
		resp.ErrorCode = fault.InconsistentProtocol.Kafka()
	case err != nil:
		resp.ErrorCode = coordinatorCode(err)
	case reply.IDRequired:
		resp.ErrorCode, resp.MemberID = fault.MemberIDRequired.Kafka(), reply.MemberID
	default:
		resp.MemberID, resp.Generation, resp.LeaderID = reply.MemberID, reply.Generation, reply.Leader
		resp.ProtocolType, resp.Protocol, resp.SkipAssignment = &reply.ProtocolType, &reply.Protocol, reply.SkipAssignment
		for _, m := range reply.Members {
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
				MemberID: m.ID, InstanceID: orNull(m.InstanceID), ProtocolMetadata: m.Metadata,
			})
		}
	}
}
