package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/shard"
)

// accessView returns fresh metadata to a caller with a right on the cluster. As in
// Kafka, describing it shows users and ACLs, and altering it changes them.
func (b *accessOps) accessView(ctx context.Context, op acl.Operation) (*meta.View, error) {
	if err := b.Authorize(ctx, op, acl.Cluster); err != nil {
		return nil, err
	}
	return b.FreshView(ctx)
}

// Users returns the users in order of name. Their credentials must not be sent on.
func (b *accessOps) Users(ctx context.Context) ([]*auth.User, error) {
	v, err := b.accessView(ctx, acl.Describe)
	if err != nil {
		return nil, err
	}
	return v.SortedUsers(), nil
}

// PutUser adds a user, or gives one that exists a new password. A nil admin leaves that as it is.
func (b *accessOps) PutUser(ctx context.Context, name, password string, admin *bool) (u *auth.User, existed bool, err error) {
	v, err := b.accessView(ctx, acl.Alter)
	if err != nil {
		return nil, false, err
	}
	old := v.Users[name]
	if admin == nil {
		admin = new(old != nil && old.Admin)
	}
	if u, err = auth.NewUser(name, password, *admin); err == nil {
		err = node.ChangeAccess(ctx, b.node, meta.PutUser, u)
	}
	return u, old != nil, err
}

// AlterCredentials sets and deletes a user's credentials, as Kafka's tools do.
func (b *accessOps) AlterCredentials(ctx context.Context, req *meta.CredentialsRequest) error {
	v, err := b.accessView(ctx, acl.Alter)
	if err != nil {
		return err
	}
	for _, m := range req.Delete {
		if u := v.Users[req.Name]; u == nil || u.Credentials[m].Iterations == 0 {
			return fault.New(fault.NotFound, "user %.140q has no %s credential to delete", req.Name, m)
		}
	}
	if u := v.Users[req.Name]; u != nil && b.router.Rules() < shard.Rules2 {
		// Replicas on the first rules keep every credential that is not named, and with it the old password.
		// They record no time, so any credential counts as recent.
		req = &meta.CredentialsRequest{Name: req.Name, Set: req.Set, Delete: append(req.Outdates(u, true), req.Delete...)}
	}
	return node.ChangeAccess(ctx, b.node, meta.AlterCredentials, req)
}

// DeleteUser deletes a user, and returns the ACLs that went with it. Its connections and streams end.
func (b *accessOps) DeleteUser(ctx context.Context, name string, dryRun bool) (acl.List, error) {
	v, err := b.accessView(ctx, acl.Alter)
	if err != nil {
		return nil, err
	}
	if v.Users[name] == nil {
		return nil, fault.New(fault.NotFound, "there is no user %.140q", name)
	}
	if dryRun {
		_, err = meta.DeleteUser.Try(v, &name)
	} else {
		err = node.ChangeAccess(ctx, b.node, meta.DeleteUser, &name)
	}
	return v.ACLs.Select(func(r acl.Rule) bool { return r.User == name }), err
}

// ACLs returns every ACL, in order of user.
func (b *accessOps) ACLs(ctx context.Context) (acl.List, error) {
	v, err := b.accessView(ctx, acl.Describe)
	if err != nil {
		return nil, err
	}
	return v.ACLs, nil
}

// AddACLs adds ACLs, all or none. One that exists already is no error.
func (b *accessOps) AddACLs(ctx context.Context, rules []acl.Rule) (err error) {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	canonical := make([]acl.Rule, len(rules))
	for i, r := range rules {
		if canonical[i], err = r.Canonical(); err != nil {
			return err
		}
	}
	if len(rules) > 0 {
		err = node.ChangeAccess(ctx, b.node, meta.AddACLs, &canonical)
	}
	return err
}

// RemoveACLs removes the ACLs that match accepts, and returns them.
func (b *accessOps) RemoveACLs(ctx context.Context, match func(acl.Rule) bool, dryRun bool) (acl.List, error) {
	v, err := b.accessView(ctx, acl.Alter)
	if err != nil {
		return nil, err
	}
	rules := v.ACLs.Select(match)
	if len(rules) > 0 && !dryRun {
		err = node.ChangeAccess(ctx, b.node, meta.RemoveACLs, new([]acl.Rule(rules)))
	}
	return rules, err
}
