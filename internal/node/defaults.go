package node

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// SettingsIn returns the node's settings, with the shared ones as v has them.
func (n *Node) SettingsIn(v *meta.View) settings.Broker {
	return n.cfg.Settings.Under(v.NodeDefaults, v.LiveDefaults)
}

// ownDefaults returns those of this node's settings that may be stored. Older nodes would refuse the shared ones, and values new to them.
func (n *Node) ownDefaults(rules uint16) settings.Values {
	if rules < shard.Rules2 {
		own := maps.Clone(n.cfg.Settings.TopicDefaults)
		maps.DeleteFunc(own, settings.Rules1Refuses)
		return own
	}
	return n.cfg.Settings.Defaults()
}

// producerExpiry returns the expiry that a partition is to have in place of its current one.
// This node's View may be stale, so only a fresh one shortens it.
func (n *Node) producerExpiry(ctx context.Context, current time.Duration) time.Duration {
	if expiry := settings.Millis(n.SettingsIn(n.View()).ProducerIDExpirationMs); expiry >= current {
		return expiry
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	v, err := n.FreshView(ctx)
	if err != nil || !v.Ready() {
		return current
	}
	return settings.Millis(n.SettingsIn(v).ProducerIDExpirationMs)
}

// PublishDefaults merges the defaults that this node was started with into the stored
// ones, as settings.MergeDefaults says, and logs where the two still differ.
func (n *Node) PublishDefaults(ctx context.Context) error {
	for {
		old, err := n.FreshView(ctx)
		if err != nil {
			return err
		}
		swap := &meta.DefaultsSwap{From: old.NodeDefaults, To: n.mergeDefaults(old)}
		next, err := meta.SwapNodeDefaults.Try(old, swap)
		if err == nil {
			err = n.CheckDefaultPromises(old, next)
		}
		switch {
		case err != nil, maps.Equal(swap.From, swap.To):
		case n.router.Rules() >= shard.Rules2:
			_, err = command(ctx, n, meta.SwapNodeDefaults, swap)
		default:
			_, err = command(ctx, n, meta.SetNodeDefaults, &swap.To)
		}
		if err == nil {
			n.LogDefaults(old, next, "this node's settings")
			n.logOverruled(next)
		}
		if !errors.Is(err, fault.Busy) {
			return err
		}
		if err := retry.Sleep(ctx, reconcileEvery/10); err != nil {
			return err
		}
	}
}

func (n *Node) mergeDefaults(v *meta.View) settings.Values {
	merged := settings.MergeDefaults(v.NodeDefaults, n.ownDefaults(n.router.Rules()), n.Clustered())
	// Waiting for cursors keeps more, except that it wakes a backlog quota that evicts.
	const cursors = "retention.cursors"
	wakes := func(t *meta.Topic) bool {
		s := &t.Settings
		return s.BacklogEvict && s.BacklogQuotaBytes >= 0 && s.RetentionCursors == settings.CursorsIgnore && t.Overrides[cursors] == ""
	}
	if n.Clustered() && merged[cursors] == "wait" && v.NodeDefaults[cursors] != "wait" && slices.ContainsFunc(v.SortedTopics(), wakes) {
		delete(merged, cursors)
	}
	return merged
}

// LogDefaults logs each default that differs between two Views.
func (n *Node) LogDefaults(old, next *meta.View, cause string) {
	was := old.DescribeDefaults()
	for i, s := range next.DescribeDefaults() {
		if s.Value != was[i].Value {
			n.log.Info("a default changed", "setting", s.Name, "from", was[i].Value, "to", s.Value, "by", cause)
		}
	}
}

// logOverruled names each default that is not what this node's own settings would make it.
func (n *Node) logOverruled(v *meta.View) {
	own := n.ownDefaults(n.router.Rules())
	for _, s := range v.DescribeDefaults() {
		switch given, ok := own[s.Name]; {
		case ok && given != s.Value:
			n.log.Warn("a default that this node was started with is not in force; change it with 'oncelog topic defaults --set'",
				"setting", s.Name, "given", given, "in_force", s.Value)
		case !ok && s.Source == meta.SourceNode && s.Value != s.Default:
			n.log.Info("a stored default stays in force, though this node was started without it; remove it with 'oncelog topic defaults --unset'",
				"setting", s.Name, "in_force", s.Value)
		}
	}
}
