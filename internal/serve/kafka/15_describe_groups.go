package kafka

// DescribeGroups, versions 0 to 6. A cursor is an empty group. An unknown group,
// or one that uses the consumer protocol, is Dead, which from version 6 is also an error.

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

var groupOperations = []acl.Operation{acl.Read, acl.Delete, acl.Describe, acl.DescribeConfigs, acl.AlterConfigs}

func describeGroups(c *call, req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse) {
	for _, name := range distinct(req.Groups, itself) {
		out := kmsg.NewDescribeGroupsResponseGroup()
		out.Group = name
		err := c.describeGroup(&out)
		if errors.Is(err, fault.UnknownGroup) {
			if out.State = "Dead"; req.Version < 6 {
				err = nil
			}
		}
		out.ErrorCode, out.ErrorMessage = coordinatorCode(err), errorMessage(err)
		if err == nil && req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = c.allowed(acl.Group(name), groupOperations)
		}
		resp.Groups = append(resp.Groups, out)
	}
}

func (c *call) describeGroup(out *kmsg.DescribeGroupsResponseGroup) error {
	if err := c.broker.Coordinates(c.ctx, acl.Describe, out.Group); err != nil {
		return err
	}
	d, err := c.broker.DescribeGroup(c.ctx, out.Group)
	if err != nil {
		return err
	}
	if d.Consumers {
		return fault.New(fault.UnknownGroup, "group %q is not a classic group; describe it with ConsumerGroupDescribe", out.Group)
	}
	out.State, out.ProtocolType, out.Protocol = string(d.State), d.ProtocolType, d.Protocol
	for _, m := range d.Members {
		out.Members = append(out.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.ID, InstanceID: orNull(m.InstanceID), ClientID: m.ClientID,
			ClientHost:       "/" + m.ClientHost, // As Java prints an address, which is what scripts expect.
			ProtocolMetadata: m.Metadata, MemberAssignment: m.Assignment,
		})
	}
	return nil
}
