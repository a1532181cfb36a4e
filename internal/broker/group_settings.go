package broker

import (
	"cmp"
	"context"
	"errors"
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
func (b *queueOps) viewForGroup(ctx context.Context, op acl.Operation, name string) (*meta.View, error) {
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
func (b *queueOps) GroupSettings(ctx context.Context, name string) ([]meta.Setting, error) {
	v, err := b.viewForGroup(ctx, acl.DescribeConfigs, name)
	if err != nil {
		return nil, err
	}
	q, err := b.queueRecord(ctx, name)
	if err != nil && !errors.Is(err, fault.UnknownQueue) {
		return nil, err
	}
	return b.groupSettingsIn(v, name, q != nil && q.Native), nil
}

// groupSettingsIn is GroupSettings in a View. native says that the group is a queue that no Kafka client made.
func (b *queueOps) groupSettingsIn(v *meta.View, name string, native bool) (all []meta.Setting) {
	for _, info := range settings.GroupInfos() {
		if value, ok := settings.NativeDefault(info.Name); ok && native {
			info.Default = value
		}
		s := meta.Setting{Info: info, Value: info.Default, Source: meta.SourceBuiltIn}
		if value, ok := v.GroupSettings[name][info.Name]; ok {
			s.Value, s.Source = value, meta.SourceGroup
		} else if value, ok := b.Settings().Given[info.BrokerName]; ok {
			s.Value, s.Source = value, meta.SourceNode
		}
		all = append(all, s)
	}
	return all
}

// AlterGroup changes a group's settings. Each member learns them at its next heartbeat.
func (b *queueOps) AlterGroup(ctx context.Context, name string, a Alteration) error {
	v, err := b.viewForGroup(ctx, acl.AlterConfigs, name)
	if err = cmp.Or(err, shard.Require(b.router.Rules(), meta.AlterGroup.FirstRules(), "changing a group's settings")); err != nil {
		return err
	}
	req := &meta.GroupAlteration{Group: name}
	if a.Replace {
		for _, setting := range slices.Sorted(maps.Keys(v.GroupSettings[name])) {
			if !settings.KafkaLacks(setting) {
				req.Changes = append(req.Changes, meta.Change{Name: setting, Op: meta.Unset})
			}
		}
	}
	if req.Changes, err = b.signDeadLetters(ctx, append(req.Changes, a.Changes...)); err != nil {
		return err
	}
	tried, err := meta.AlterGroup.Try(v, req)
	if err != nil {
		return err
	}
	if err := b.Settings().CheckGroup(tried.GroupSettings[name]); err != nil || a.DryRun {
		return err
	}
	if err := node.Command(ctx, b.node, meta.AlterGroup, req); err != nil {
		return err
	}
	if slices.ContainsFunc(req.Changes, func(c meta.Change) bool { return settings.OfQueues(c.Name) }) {
		b.spreadPolicy(ctx, name)
	}
	return nil
}

// GroupsWithSettings returns, in order, the groups that have settings of their own and that the caller may describe.
func (b *queueOps) GroupsWithSettings(ctx context.Context) ([]string, error) {
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.GroupSettings)), func(name string) bool { return !b.MayDescribe(ctx, acl.Group(name)) }), nil
}
