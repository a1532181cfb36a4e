package rpc

import (
	"cmp"
	"context"
	"slices"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
)

// accessBytesMax holds thousands of ACLs.
const accessBytesMax = 1 << 20

type accessService struct{ b *broker.Broker }

func userMessage(u *auth.User) *oncelogv1.User {
	message := &oncelogv1.User{Name: u.Name, Admin: u.Admin}
	for _, m := range auth.Mechanisms {
		if _, ok := u.Credentials[m]; ok {
			message.Mechanisms = append(message.Mechanisms, m.String())
		}
	}
	return message
}

func aclMessages(rules acl.List) (messages []*oncelogv1.ACL) {
	for _, r := range rules {
		messages = append(messages, &oncelogv1.ACL{
			User: r.User, Host: r.Host, Operation: r.Op.String(), Deny: r.Deny, ResourceType: r.Type.String(), Resource: r.Name, Prefixed: r.Prefixed,
		})
	}
	return messages
}

func parseACLs(messages []*oncelogv1.ACL) (rules []acl.Rule, err error) {
	for _, m := range messages {
		r := acl.Rule{User: m.User, Host: cmp.Or(m.Host, acl.Everyone), Deny: m.Deny, Name: m.Resource, Prefixed: m.Prefixed}
		if r.Op, err = acl.ParseOperation(m.Operation); err != nil {
			return nil, err
		}
		if r.Type, err = acl.ParseType(m.ResourceType); err != nil {
			return nil, err
		}
		if r.Type == acl.TypeCluster {
			r.Name = cmp.Or(r.Name, acl.Cluster.Name)
		}
		if r, err = r.Canonical(); err != nil {
			return nil, err
		}
		rules = append(rules, r)
	}
	return rules, nil
}

func (s accessService) PutUser(ctx context.Context, req *oncelogv1.PutUserRequest) (*oncelogv1.PutUserResponse, error) {
	u, existed, err := s.b.PutUser(ctx, req.Name, string(req.Password), req.Admin)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.PutUserResponse{User: userMessage(u), Existed: existed}, nil
}

func (s accessService) ListUsers(ctx context.Context, _ *oncelogv1.ListUsersRequest) (*oncelogv1.ListUsersResponse, error) {
	users, err := s.b.Users(ctx)
	res := new(oncelogv1.ListUsersResponse)
	for _, u := range users {
		res.Users = append(res.Users, userMessage(u))
	}
	return res, err
}

func (s accessService) DeleteUser(ctx context.Context, req *oncelogv1.DeleteUserRequest) (*oncelogv1.DeleteUserResponse, error) {
	removed, err := s.b.DeleteUser(ctx, req.Name, req.DryRun)
	return &oncelogv1.DeleteUserResponse{Removed: aclMessages(removed)}, err
}

func (s accessService) AddACLs(ctx context.Context, req *oncelogv1.AddACLsRequest) (*oncelogv1.AddACLsResponse, error) {
	rules, err := parseACLs(req.Acls)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.AddACLsResponse{NotEnforced: s.b.Authenticator() == nil}, s.b.AddACLs(ctx, rules)
}

func (s accessService) ListACLs(ctx context.Context, req *oncelogv1.ListACLsRequest) (*oncelogv1.ListACLsResponse, error) {
	rules, err := s.b.ACLs(ctx)
	rules = rules.Select(func(r acl.Rule) bool { return req.User == "" || r.User == req.User || r.User == acl.Everyone })
	return &oncelogv1.ListACLsResponse{Acls: aclMessages(rules)}, err
}

func (s accessService) RemoveACLs(ctx context.Context, req *oncelogv1.RemoveACLsRequest) (*oncelogv1.RemoveACLsResponse, error) {
	rules, err := parseACLs(req.Acls)
	if err != nil {
		return nil, err
	}
	removed, err := s.b.RemoveACLs(ctx, func(r acl.Rule) bool { return slices.Contains(rules, r) }, req.DryRun)
	return &oncelogv1.RemoveACLsResponse{Removed: aclMessages(removed)}, err
}
