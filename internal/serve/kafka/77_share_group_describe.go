package kafka

// ShareGroupDescribe, version 1. It lists a queue's Kafka members. Other workers do not join.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/acl"
)

func shareGroupDescribe(c *call, req *kmsg.ShareGroupDescribeRequest, resp *kmsg.ShareGroupDescribeResponse) {
	for _, name := range distinct(req.GroupIDs, itself) {
		out := kmsg.NewShareGroupDescribeResponseGroup()
		out.GroupID = name
		err := c.describeSharers(&out)
		out.ErrorCode, out.ErrorMessage = coordinatorCode(err), errorMessage(err)
		if err == nil && req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = c.allowed(acl.Group(name), groupOperations)
		}
		resp.Groups = append(resp.Groups, out)
	}
}

func (c *call) describeSharers(out *kmsg.ShareGroupDescribeResponseGroup) error {
	if err := c.broker.Coordinates(c.ctx, acl.Describe, out.GroupID); err != nil {
		return err
	}
	d, err := c.broker.DescribeSharers(c.ctx, out.GroupID)
	if err != nil {
		return err
	}
	out.GroupState, out.GroupEpoch, out.AssignmentEpoch, out.Assignor = string(d.State), d.Epoch, d.AssignmentEpoch, d.Assignor
	for _, m := range d.Members {
		member := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: m.ID, RackID: orNull(m.Rack), MemberEpoch: m.Epoch, ClientID: m.ClientID, ClientHost: "/" + m.ClientHost, SubscribedTopicNames: m.Topics,
		}
		for _, t := range c.namedAssignment(m.Assigned).TopicPartitions {
			member.Assignment.TopicPartitions = append(member.Assignment.TopicPartitions, kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition(t))
		}
		out.Members = append(out.Members, member)
	}
	return nil
}
