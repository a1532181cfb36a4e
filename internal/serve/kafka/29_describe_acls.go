package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// DescribeAcls, v1 to v3. ACLs can be managed without --auth too, ready for when it is turned on.

func describeACLs(c *call, req *kmsg.DescribeACLsRequest, resp *kmsg.DescribeACLsResponse) {
	filter := aclFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	rules, err := c.broker.ACLs(c.ctx)
	if err == nil {
		err = filter.check()
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = adminCode(err), errorMessage(err)
		return
	}
	places := map[acl.Rule]int{}
	for _, r := range rules.Select(filter.matches) {
		pattern := acl.Rule{Type: r.Type, Name: r.Name, Prefixed: r.Prefixed}
		if _, listed := places[pattern]; !listed {
			places[pattern] = len(resp.Resources)
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: kmsg.ACLResourceType(r.Type), ResourceName: r.Name, ResourcePatternType: patternOf(r),
			})
		}
		resource := &resp.Resources[places[pattern]]
		resource.ACLs = append(resource.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: userPrefix + r.User, Host: r.Host, Operation: kmsg.ACLOperation(r.Op), PermissionType: permissionOf(r),
		})
	}
}
