package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// Rights answers what a caller may do, so that it need not find out by being refused. Authorize still decides.
type Rights struct {
	who  *acl.Principal // nil may do anything
	acls acl.List
}

// Rights returns the caller's rights as they are now. They say nothing of which resources exist.
func (b *core) Rights(ctx context.Context) (Rights, error) {
	who, acls, err := b.caller(ctx)
	return Rights{who, acls}, err
}

// Unlimited reports whether no ACL applies to the caller.
func (r Rights) Unlimited() bool { return r.who == nil }

// On reports whether an operation is allowed on a resource.
func (r Rights) On(op acl.Operation, on acl.Resource) bool {
	return r.who == nil || r.acls.Allow(r.who, op, on)
}

// OnSome reports whether an operation is allowed on some name of a type.
func (r Rights) OnSome(op acl.Operation, t acl.ResourceType) bool {
	return r.who == nil || r.acls.AllowSome(r.who, op, t)
}

// OnAll reports whether an operation is allowed on every name of a type.
func (r Rights) OnAll(op acl.Operation, t acl.ResourceType) bool {
	return r.who == nil || r.acls.AllowAll(r.who, op, t)
}
