package broker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Defaults returns the topics' defaults and the shared settings that are not built in.
func (b *Broker) Defaults(ctx context.Context) (settings.Values, error) {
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

// settingsIn returns the node's settings, with the shared ones as v has them.
func (b *Broker) settingsIn(v *meta.View) settings.Broker {
	return b.cfg.Settings.Under(v.NodeDefaults, v.LiveDefaults)
}

// ownDefaults returns those of this node's settings that may be stored. Older nodes would refuse the shared ones.
func (b *Broker) ownDefaults(rules uint16) settings.Values {
	if rules < shard.Rules2 {
		return b.cfg.Settings.TopicDefaults
	}
	return b.cfg.Settings.Defaults()
}

// producerExpiry returns the expiry that a partition is to have in place of its current one.
// This node's View may be stale, so only a fresh one shortens it.
func (b *Broker) producerExpiry(ctx context.Context, current time.Duration) time.Duration {
	if expiry := settings.Millis(b.settingsIn(b.View()).ProducerIDExpirationMs); expiry >= current {
		return expiry
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	v, err := b.FreshView(ctx)
	if err != nil || !v.Ready() {
		return current
	}
	return settings.Millis(b.settingsIn(v).ProducerIDExpirationMs)
}

// AlterDefaults changes the defaults of all topics, for the whole cluster and for good.
// It takes a topic setting's own name, Kafka's name for the broker's, or a shared setting.
func (b *Broker) AlterDefaults(ctx context.Context, a Alteration) error {
	req, old, _, err := b.tryDefaults(ctx, a)
	if err != nil || a.DryRun || len(req.Changes) == 0 {
		return err
	}
	v, err := change(ctx, b, meta.AlterDefaults, req, false)
	if err != nil {
		return err
	}
	b.logDefaults(old, v, "a request")
	return b.awaitConfigured(ctx, v, v.SortedTopics()...)
}

// tryDefaults returns the command for an alteration, and the View without and with it.
func (b *Broker) tryDefaults(ctx context.Context, a Alteration) (req *meta.AlterRequest, old, next *meta.View, err error) {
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
	return req, old, next, b.checkDefaultPromises(old, next)
}

// topicChanges gives changes of node settings the names of topic settings, and refuses those that have none and are not shared.
func topicChanges(changes []meta.Change) (renamed []meta.Change, _ error) {
	for _, c := range changes {
		if name, ok := settings.TopicName(c.Name); ok || settings.IsShared(c.Name) {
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

// PublishDefaults merges the defaults that this node was started with into the stored
// ones, as settings.MergeDefaults says, and logs where the two still differ.
func (b *Broker) PublishDefaults(ctx context.Context) error {
	for {
		old, err := b.FreshView(ctx)
		if err != nil {
			return err
		}
		swap := &meta.DefaultsSwap{From: old.NodeDefaults, To: b.mergeDefaults(old)}
		next, err := meta.SwapNodeDefaults.Try(old, swap)
		if err == nil {
			err = b.checkDefaultPromises(old, next)
		}
		switch {
		case err != nil, maps.Equal(swap.From, swap.To):
		case b.router.Rules() >= shard.Rules2:
			_, err = command(ctx, b, meta.SwapNodeDefaults, swap)
		default:
			_, err = command(ctx, b, meta.SetNodeDefaults, &swap.To)
		}
		if err == nil {
			b.logDefaults(old, next, "this node's settings")
			b.logOverruled(next)
		}
		if !errors.Is(err, fault.Busy) {
			return err
		}
		if err := sleep(ctx, reconcileEvery/10); err != nil {
			return err
		}
	}
}

func (b *Broker) mergeDefaults(v *meta.View) settings.Values {
	merged := settings.MergeDefaults(v.NodeDefaults, b.ownDefaults(b.router.Rules()), b.Clustered())
	// Waiting for cursors keeps more, except that it wakes a backlog quota that evicts.
	const cursors = "retention.cursors"
	wakes := func(t *meta.Topic) bool {
		s := &t.Settings
		return s.BacklogEvict && s.BacklogQuotaBytes >= 0 && s.RetentionCursors == settings.CursorsIgnore && t.Overrides[cursors] == ""
	}
	if b.Clustered() && merged[cursors] == "wait" && v.NodeDefaults[cursors] != "wait" && slices.ContainsFunc(v.SortedTopics(), wakes) {
		delete(merged, cursors)
	}
	return merged
}

func (b *Broker) logDefaults(old, next *meta.View, cause string) {
	was := old.DescribeDefaults()
	for i, s := range next.DescribeDefaults() {
		if s.Value != was[i].Value {
			b.log.Info("a default changed", "setting", s.Name, "from", was[i].Value, "to", s.Value, "by", cause)
		}
	}
}

// logOverruled names each default that is not what this node's own settings would make it.
func (b *Broker) logOverruled(v *meta.View) {
	own := b.ownDefaults(b.router.Rules())
	for _, s := range v.DescribeDefaults() {
		switch given, ok := own[s.Name]; {
		case ok && given != s.Value:
			b.log.Warn("a default that this node was started with is not in force; change it with 'oncelog topic defaults --set'",
				"setting", s.Name, "given", given, "in_force", s.Value)
		case !ok && s.Source == meta.SourceNode && s.Value != s.Default:
			b.log.Info("a stored default stays in force, though this node was started without it; remove it with 'oncelog topic defaults --unset'",
				"setting", s.Name, "in_force", s.Value)
		}
	}
}
