package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// viewForGroup checks a right on a group's settings, and returns the newest metadata.
func (b *groupOps) viewForGroup(ctx context.Context, op acl.Operation, name string) (*meta.View, error) {
	if err := b.Authorize(ctx, op, acl.Group(name)); err != nil {
		return nil, err
	}
	if err := group.CheckName(name); err != nil {
		return nil, fault.New(fault.InvalidRequest, "%v", err)
	}
	return b.FreshView(ctx)
}

// GroupSettings returns each of a group's settings with its value and source, in order of name.
// The group need not exist.
func (b *groupOps) GroupSettings(ctx context.Context, name string) (all []meta.Setting, err error) {
	v, err := b.viewForGroup(ctx, acl.DescribeConfigs, name)
	if err != nil {
		return nil, err
	}
	for _, info := range settings.GroupInfos() {
		s := meta.Setting{Info: info, Value: info.Default, Source: meta.SourceBuiltIn}
		if value, ok := v.GroupSettings[name][info.Name]; ok {
			s.Value, s.Source = value, meta.SourceGroup
		} else if value, ok := b.Settings().Given[info.BrokerName]; ok {
			s.Value, s.Source = value, meta.SourceNode
		}
		all = append(all, s)
	}
	return all, nil
}

// AlterGroup changes a group's settings. Each member learns them at its next heartbeat.
func (b *groupOps) AlterGroup(ctx context.Context, name string, a Alteration) error {
	v, err := b.viewForGroup(ctx, acl.AlterConfigs, name)
	if err = cmp.Or(err, shard.Require(b.router.Rules(), meta.AlterGroup.FirstRules(), "changing a group's settings")); err != nil {
		return err
	}
	req := &meta.GroupAlteration{Group: name}
	if a.Replace {
		for _, setting := range slices.Sorted(maps.Keys(v.GroupSettings[name])) {
			req.Changes = append(req.Changes, meta.Change{Name: setting, Op: meta.Unset})
		}
	}
	req.Changes = append(req.Changes, a.Changes...)
	tried, err := meta.AlterGroup.Try(v, req)
	if err != nil {
		return err
	}
	if err := b.Settings().CheckGroup(tried.GroupSettings[name]); err != nil || a.DryRun {
		return err
	}
	return node.Command(ctx, b.node, meta.AlterGroup, req)
}

// GroupsWithSettings returns, in order, the groups that have settings of their own and that the caller may describe.
func (b *groupOps) GroupsWithSettings(ctx context.Context) ([]string, error) {
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.GroupSettings)), func(name string) bool { return !b.MayDescribe(ctx, acl.Group(name)) }), nil
}
