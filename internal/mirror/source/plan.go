package source

import (
	"cmp"
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/quota"
)

// Skipped is something of the source that is not copied.
type Skipped struct {
	// Kind is topic, setting, group, acl, quota or password.
	Kind   string
	Name   string
	Reason string
}

func compareSkipped(a, b Skipped) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Reason, b.Reason))
}

// Plan is all that a mirror would copy, and what it would not. A topic that cannot be copied has an Err.
type Plan struct {
	Listing
	Groups  []Group
	ACLs    []acl.Rule
	Quotas  []quota.Change
	Skipped []Skipped
}

// Plan reads everything about the chosen topics but their records.
func (s *Source) Plan(ctx context.Context, chosen Selector) (*Plan, error) {
	listing, err := s.Topics(ctx, chosen)
	if err != nil {
		return nil, err
	}
	p := &Plan{Listing: listing}
	ofTopics := s.Settings(ctx, p.Topics)
	if err := s.Offsets(ctx, p.Topics); fault.Retriable(err) {
		return nil, err
	}
	s.Sizes(ctx, p.Topics)
	var ofGroups, ofACLs, ofQuotas []Skipped
	if p.Groups, ofGroups, err = s.Groups(ctx, p.Topics); err != nil {
		return nil, err
	}
	if p.ACLs, ofACLs, err = s.ACLs(ctx); err != nil {
		return nil, err
	}
	if p.Quotas, ofQuotas, err = s.Quotas(ctx); err != nil {
		return nil, err
	}
	passwords, err := s.Passwords(ctx)
	if err != nil {
		return nil, err
	}
	p.Skipped = slices.Concat(ofTopics, ofGroups, ofACLs, ofQuotas, passwords)
	return p, nil
}
