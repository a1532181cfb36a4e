package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const userPrefix = "User:"

func patternOf(r acl.Rule) kmsg.ACLResourcePatternType {
	if r.Prefixed {
		return kmsg.ACLResourcePatternTypePrefixed
	}
	return kmsg.ACLResourcePatternTypeLiteral
}

func permissionOf(r acl.Rule) kmsg.ACLPermissionType {
	if r.Deny {
		return kmsg.ACLPermissionTypeDeny
	}
	return kmsg.ACLPermissionTypeAllow
}

// aclFilter selects ACLs for DescribeAcls and DeleteAcls. Kafka's tools know
// no ID sets, so it never selects their rules.
type aclFilter kmsg.DeleteACLsRequestFilter

func (f *aclFilter) check() error {
	if f.ResourceType == kmsg.ACLResourceTypeUnknown || f.ResourcePatternType == kmsg.ACLResourcePatternTypeUnknown ||
		f.Operation == kmsg.ACLOperationUnknown || f.PermissionType == kmsg.ACLPermissionTypeUnknown {
		return fault.New(fault.InvalidRequest, "the filter has an unknown resource type, pattern type, operation or permission")
	}
	return nil
}

func (f *aclFilter) matches(r acl.Rule) bool {
	switch {
	case r.Type == acl.TypeIDSet,
		f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceType != kmsg.ACLResourceType(r.Type),
		f.Operation != kmsg.ACLOperationAny && f.Operation != kmsg.ACLOperation(r.Op),
		f.PermissionType != kmsg.ACLPermissionTypeAny && f.PermissionType != permissionOf(r),
		f.Principal != nil && *f.Principal != userPrefix+r.User,
		f.Host != nil && *f.Host != r.Host && acl.CanonicalHost(*f.Host) != r.Host:
		return false
	case f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch:
		return f.ResourceName == nil || r.Covers(*f.ResourceName)
	}
	return (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == patternOf(r)) &&
		(f.ResourceName == nil || *f.ResourceName == r.Name)
}
