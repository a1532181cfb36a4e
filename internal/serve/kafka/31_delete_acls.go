package kafka

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// DeleteAcls, v1 to v3. An ACL that several filters match is listed under the first.

func deleteACLs(c *call, req *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse) {
	firstMatch := func(r acl.Rule) int {
		return slices.IndexFunc(req.Filters, func(f kmsg.DeleteACLsRequestFilter) bool {
			return (*aclFilter)(&f).matches(r)
		})
	}
	removed, failure := c.broker.RemoveACLs(c.ctx, func(r acl.Rule) bool { return firstMatch(r) >= 0 }, false)
	for i := range req.Filters {
		err := cmp.Or(failure, (*aclFilter)(&req.Filters[i]).check())
		resp.Results = append(resp.Results, kmsg.DeleteACLsResponseResult{ErrorCode: adminCode(err), ErrorMessage: errorMessage(err)})
	}
	if failure != nil {
		return
	}
	for _, r := range removed {
		result := &resp.Results[firstMatch(r)]
		result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
			ResourceType: kmsg.ACLResourceType(r.Type), ResourceName: r.Name, ResourcePatternType: patternOf(r),
			Principal: userPrefix + r.User, Host: r.Host, Operation: kmsg.ACLOperation(r.Op), PermissionType: permissionOf(r),
		})
	}
}
