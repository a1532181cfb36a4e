package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
)

// ErrNoLogin refuses a caller who has not logged in.
var ErrNoLogin error = fault.New(fault.Unauthenticated, "this server needs a login: give a user and password (--user and --password-file, or HTTP Basic), or a token or certificate if it takes them")

var errLoginEnded = fault.New(fault.Unauthenticated, "this login has ended: its session was closed, its password changed or its user deleted")

var (
	errLoginExpired = fault.New(fault.Unauthenticated, "this login has ended: its token or certificate has expired, or it was not renewed in time")
	errNameTaken    = fault.New(fault.Unauthenticated, "this login has ended: its name was given to a user with a password")
)

// CheckLogin refuses a caller whose login does not hold, whatever its rights.
func (b *core) CheckLogin(ctx context.Context) error {
	_, _, err := b.caller(ctx)
	return err
}

// MayDescribe reports whether a listing may name a resource to the caller.
func (b *core) MayDescribe(ctx context.Context, on acl.Resource) bool {
	p, acls, err := b.caller(ctx)
	return err == nil && (p == nil || acls.Allow(p, acl.Describe, on))
}

// Authorize refuses an operation that the caller in ctx has no right to. It is the only
// place where rights are checked, for every protocol. What no ACL allows is denied.
func (b *core) Authorize(ctx context.Context, op acl.Operation, on acl.Resource) error {
	// Describing goes on, so that an operator can see why the node has no majority.
	if op != acl.Describe && op != acl.DescribeConfigs && b.CheckCaughtUp() != nil && acl.PrincipalOf(ctx) != nil {
		b.awaitCatchUp(ctx)
		if err := b.CheckCaughtUp(); err != nil {
			return err
		}
	}
	p, acls, err := b.caller(ctx)
	if p == nil || acls.Allow(p, op, on) {
		return err
	}
	return acl.Denied(p, op, on)
}

// authorizeSome is Authorize for a right on any one resource of a type.
func (b *core) authorizeSome(ctx context.Context, op acl.Operation, t acl.ResourceType) bool {
	p, acls, err := b.caller(ctx)
	return err == nil && (p == nil || acls.AllowSome(p, op, t))
}

// caller returns whom to check against which ACLs. With no principal, err is the verdict.
func (b *core) caller(ctx context.Context) (*acl.Principal, acl.List, error) {
	p := acl.PrincipalOf(ctx)
	if p == nil {
		return nil, nil, nil
	}
	b.awaitCatchUp(ctx)
	if !b.cfg.Auth {
		return nil, nil, b.node.CheckAuthFlag()
	}
	v := b.View()
	switch u := v.Users[p.User]; {
	case p.User == "":
		return nil, nil, ErrNoLogin
	case p.Expired():
		return nil, nil, errLoginExpired
	case p.External && u != nil:
		return nil, nil, errNameTaken
	case p.External:
		return p, v.ACLs, nil
	case !u.HasStamp(p.Stamp) || p.Session != nil && p.Session.Err() != nil:
		return nil, nil, errLoginEnded
	case u.Admin:
		return nil, nil, nil
	}
	return p, v.ACLs, nil
}

// Authenticator returns what checks this node's logins, or nil if it needs none.
func (b *core) Authenticator() *auth.Authenticator { return b.authenticator }

func (b *core) newAuthenticator() *auth.Authenticator {
	if !b.cfg.Auth {
		return nil
	}
	return auth.NewAuthenticator(func(name string) *auth.User { return b.View().Users[name] }, b.node.Log())
}
