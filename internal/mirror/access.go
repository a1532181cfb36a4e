package mirror

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/quota"
)

// readAccess returns the source's ACLs and quotas. Those that it will not list stay as they were copied.
func (s *surveying) readAccess(ctx context.Context, topics sourceTopics) (*meta.MirrorAccess, error) {
	rules, ofACLs, err := s.origin.ACLs(ctx)
	if err != nil {
		return nil, err
	}
	quotas, ofQuotas, err := s.origin.Quotas(ctx)
	if err != nil {
		return nil, err
	}
	passwords, err := s.origin.Passwords(ctx)
	if err != nil {
		return nil, err
	}
	s.skipped = slices.Concat(s.skipped, ofACLs, ofQuotas, passwords)
	access := s.mirror.Access
	if !unlisted(ofACLs) {
		var refused []source.Skipped
		access.ACLs, refused = source.Narrow(s.node.View().ScopeOf(s.mirror, source.Names(topics)), rules)
		s.skipped = append(s.skipped, refused...)
	}
	if len(rules) > 0 && s.broker.Authenticator() == nil {
		s.skipped = append(s.skipped, source.Skipped{Kind: "acl", Name: "enforcement", Reason: "This server runs without --auth, so whoever reaches it may do anything."})
	}
	if table, err := quota.Table(nil).With(quotas); err != nil {
		s.skipped = append(s.skipped, source.Skipped{Kind: "quota", Name: "all", Reason: sentence(err)})
	} else if !unlisted(ofQuotas) {
		access.Quotas = table
	}
	return &access, nil
}

func unlisted(skipped []source.Skipped) bool {
	return slices.ContainsFunc(skipped, func(s source.Skipped) bool { return s.Name == "all" })
}

func sentence(err error) string { return "It is refused here: " + err.Error() + "." }

// followAccess costs a write only if something has changed.
func (s *surveying) followAccess(ctx context.Context, access *meta.MirrorAccess) error {
	v, req := s.node.View(), &meta.AccessRequest{Mirror: s.mirror.Ref(), Source: *access}
	tried, err := meta.FollowAccess.Try(v, req)
	if err != nil {
		return fmt.Errorf("the source's ACLs and quotas cannot be copied: %w", err)
	}
	was, now := &v.Mirrors[s.mirror.Name].Access, &tried.Mirrors[s.mirror.Name].Access
	if slices.Equal(was.ACLs, now.ACLs) && slices.Equal(was.Quotas, now.Quotas) && maps.EqualFunc(was.GroupSettings, now.GroupSettings, maps.Equal) {
		return nil
	}
	return node.ChangeAccess(ctx, s.node, meta.FollowAccess, req)
}

// followGroupSettings leaves alone the groups that are not listed, whose topics may have been promoted.
func (s *surveying) followGroupSettings(ctx context.Context, access *meta.MirrorAccess, groups []source.Group) error {
	v, all := s.node.View(), map[string]settings.Values{}
	maps.Copy(all, access.GroupSettings)
	for _, g := range groups {
		if maps.Equal(g.Settings, all[g.Name]) {
			continue
		}
		if _, err := meta.AlterGroup.Try(v, &meta.GroupAlteration{Group: g.Name, Changes: meta.Changes(g.Settings)}); err != nil {
			s.skipped = append(s.skipped, source.Skipped{Kind: "setting", Name: "those of " + g.Name, Reason: sentence(err)})
		} else if all[g.Name] = g.Settings; len(g.Settings) == 0 {
			delete(all, g.Name)
		}
	}
	access.GroupSettings = all
	return s.followAccess(ctx, access)
}
