package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Defaults returns the topics' defaults and the shared settings that are not built in.
func (b *topicOps) Defaults(ctx context.Context) (settings.Values, error) {
	if err := b.Authorize(ctx, acl.DescribeConfigs, acl.Cluster); err != nil {
		return nil, err
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	given := v.Given(nil)
	for _, info := range settings.SharedInfos() {
		if given[info.Name] == info.Default && v.LiveDefaults[info.Name] == "" {
			delete(given, info.Name)
		}
	}
	return given, nil
}

// AlterDefaults changes the defaults of all topics, for the whole cluster and for good.
// It takes a topic setting's own name, Kafka's name for the broker's, or a shared or live setting.
func (b *topicOps) AlterDefaults(ctx context.Context, a Alteration) error {
	req, old, _, err := b.tryDefaults(ctx, a)
	if err != nil || a.DryRun || len(req.Changes) == 0 {
		return err
	}
	v, err := node.Change(ctx, b.node, meta.AlterDefaults, req, false)
	if err != nil {
		return err
	}
	b.node.LogDefaults(old, v, "a request")
	return b.node.AwaitConfigured(ctx, v, v.SortedTopics()...)
}

// tryDefaults returns the command for an alteration, and the View without and with it.
func (b *topicOps) tryDefaults(ctx context.Context, a Alteration) (req *meta.AlterRequest, old, next *meta.View, err error) {
	if err := b.Authorize(ctx, acl.AlterConfigs, acl.Cluster); err != nil {
		return nil, nil, nil, err
	}
	if a.Changes, err = topicChanges(a.Changes); err != nil {
		return nil, nil, nil, err
	}
	if i := slices.IndexFunc(a.Changes, func(c meta.Change) bool { return settings.IsShared(c.Name) }); i >= 0 {
		if err := shard.Require(b.router.Rules(), shard.Rules2, "changing "+a.Changes[i].Name); err != nil {
			return nil, nil, nil, err
		}
	}
	if err := meta.RequireRules(b.router.Rules(), a.Changes); err != nil {
		return nil, nil, nil, err
	}
	if old, err = b.FreshView(ctx); err != nil {
		return nil, nil, nil, err
	}
	req = &meta.AlterRequest{Changes: a.changesTo(old.LiveDefaults)}
	req.ToBuiltIn = a.ToBuiltIn && slices.ContainsFunc(req.Changes, func(c meta.Change) bool {
		_, stored := old.NodeDefaults[c.Name]
		return stored && c.Op == meta.Unset
	})
	if req.ToBuiltIn {
		if err := shard.Require(b.router.Rules(), shard.Rules2, "unsetting a default that a node was started with"); err != nil {
			return nil, nil, nil, err
		}
	}
	if next, err = meta.AlterDefaults.Try(old, req); err != nil {
		return nil, nil, nil, err
	}
	return req, old, next, b.node.CheckDefaultPromises(old, next)
}

// topicChanges gives changes of node settings the names of topic settings, and refuses those that cannot change.
func topicChanges(changes []meta.Change) (renamed []meta.Change, _ error) {
	for _, c := range changes {
		if name, ok := settings.TopicName(c.Name); ok || settings.ChangesLive(c.Name) {
			c.Name = cmp.Or(name, c.Name)
			renamed = append(renamed, c)
			continue
		}
		infos := settings.BrokerInfos()
		i := slices.IndexFunc(infos, func(info settings.Info) bool { return info.Name == c.Name })
		if _, err := settings.ParseBroker(settings.Values{c.Name: c.Value}); err != nil && c.Op == meta.Set {
			return nil, err
		}
		if i < 0 || !infos[i].NoEffect { // Kafka's reassignment tool sets and clears throttles, which have none.
			return nil, fault.New(fault.InvalidRequest, "%.100s cannot be changed while the server runs; give it to --set or --config and restart", c.Name)
		}
	}
	return renamed, nil
}
