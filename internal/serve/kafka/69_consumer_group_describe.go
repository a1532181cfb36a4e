package kafka

// ConsumerGroupDescribe, versions 0 and 1. A classic group or a cursor is not found,
// which sends clients on to DescribeGroups.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func consumerGroupDescribe(c *call, req *kmsg.ConsumerGroupDescribeRequest, resp *kmsg.ConsumerGroupDescribeResponse) {
	for _, name := range distinct(req.Groups, itself) {
		out := kmsg.NewConsumerGroupDescribeResponseGroup()
		out.Group = name
		err := c.describeConsumers(&out)
		out.ErrorCode, out.ErrorMessage = coordinatorCode(err), errorMessage(err)
		if err == nil && req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = c.allowed(acl.Group(name), groupOperations)
		}
		resp.Groups = append(resp.Groups, out)
	}
}

func (c *call) describeConsumers(out *kmsg.ConsumerGroupDescribeResponseGroup) error {
	if err := c.broker.Coordinates(c.ctx, acl.Describe, out.Group); err != nil {
		return err
	}
	if err := group.CheckName(out.Group); err != nil {
		return err
	}
	d, err := c.broker.DescribeConsumers(c.ctx, out.Group)
	if err != nil {
		return err
	}
	out.State, out.Epoch, out.AssignmentEpoch, out.AssignorName = string(d.State), d.Epoch, d.AssignmentEpoch, d.Assignor
	for _, m := range d.Members {
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.ID, InstanceID: orNull(m.InstanceID), RackID: orNull(m.Rack), MemberEpoch: m.Epoch,
			ClientID: m.ClientID, ClientHost: "/" + m.ClientHost, SubscribedTopics: m.Topics, SubscribedTopicRegex: &m.Pattern,
			Assignment: c.namedAssignment(m.Assigned), TargetAssignment: c.namedAssignment(m.Target),
		}
		if !m.Classic {
			member.MemberType = 1
		}
		out.Members = append(out.Members, member)
	}
	return nil
}

// namedAssignment leaves out the partitions of deleted topics.
func (c *call) namedAssignment(partitions []group.TopicPartition) (a kmsg.Assignment) {
	for _, in := range byTopicID(partitions) {
		if t, err := c.broker.View().TopicByID(in.TopicID); err == nil {
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: in.TopicID, Topic: t.Name, Partitions: in.Partitions})
		}
	}
	return a
}
