package kafka

import (
	"cmp"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// CreateAcls, v1 to v3. Each ACL is refused or accepted on its own. Without logins all are
// refused, as by a Kafka with no authorizer: a reply has no other way to say that they do nothing.

func createACLs(c *call, req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse) {
	if c.broker.Authenticator() == nil {
		for range req.Creations {
			resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: kerr.SecurityDisabled.Code, ErrorMessage: new(
				"ACLs are not enforced, since the server runs without --auth; to store them for later, use `oncelog acl add`")})
		}
		return
	}
	var rules []acl.Rule
	refusals := make([]error, len(req.Creations))
	for i, creation := range req.Creations {
		var r acl.Rule
		if r, refusals[i] = ruleOf(creation); refusals[i] == nil {
			rules = append(rules, r)
		}
	}
	failure := c.broker.AddACLs(c.ctx, rules)
	for _, refusal := range refusals {
		err := cmp.Or(failure, refusal)
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: adminCode(err), ErrorMessage: errorMessage(err)})
	}
}

func ruleOf(c kmsg.CreateACLsRequestCreation) (acl.Rule, error) {
	user, isUser := strings.CutPrefix(c.Principal, userPrefix)
	r := acl.Rule{
		User: user, Host: c.Host, Op: acl.Operation(c.Operation), Deny: c.PermissionType == kmsg.ACLPermissionTypeDeny,
		Type: acl.ResourceType(c.ResourceType), Name: c.ResourceName, Prefixed: c.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed,
	}
	switch {
	case !isUser:
		return r, fault.New(fault.InvalidRequest, "the principal %.140q is not of the form User:NAME", c.Principal)
	case c.ResourcePatternType != patternOf(r) || c.PermissionType != permissionOf(r) || r.Type == acl.TypeIDSet:
		return r, fault.New(fault.InvalidRequest, "an ACL has a literal or prefixed pattern of one of Kafka's resources, and allows or denies")
	}
	return r.Canonical()
}
