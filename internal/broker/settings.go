package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Alteration changes settings, all or none.
type Alteration struct {
	Changes []meta.Change
	// Replace first unsets every setting that was given before and that Kafka has. Kafka's
	// tools know nothing of the others, so leaving one out is no wish to unset it. The shared settings stay too.
	Replace bool
	// ToBuiltIn makes unsetting a default also remove the one that a node was started with.
	ToBuiltIn bool
	DryRun    bool
}

// changesTo spells out what a does to the settings that were given before.
func (a Alteration) changesTo(given settings.Values) []meta.Change {
	var changes []meta.Change
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if a.Replace && !settings.KafkaLacks(name) && !settings.IsShared(name) {
			changes = append(changes, meta.Change{Name: name, Op: meta.Unset})
		}
	}
	return append(changes, a.Changes...)
}

// TopicSettings returns each of a topic's settings with its value and source, in order of name.
func (b *topicOps) TopicSettings(ctx context.Context, name string) ([]meta.Setting, error) {
	if _, err := b.topicFor(ctx, acl.DescribeConfigs, name); err != nil {
		return nil, err
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	t, err := v.Topic(name)
	if err != nil {
		return nil, err
	}
	all := v.DescribeTopic(t)
	for i, s := range all {
		if s.Name == settings.MinInSync && s.Source == meta.SourceBuiltIn {
			all[i].Value = strconv.Itoa(len(v.Shards.Get(t.Partitions[0]).Goal())/2 + 1)
		}
	}
	return all, nil
}

// AlterTopic returns once every partition has the new settings.
func (b *topicOps) AlterTopic(ctx context.Context, name string, a Alteration) (*meta.Topic, error) {
	req, _, next, err := b.tryTopic(ctx, name, a)
	if err != nil || a.DryRun {
		return next, err
	}
	t, _, err := changeTopic(ctx, b, meta.AlterTopic, req, req.ID, false)
	return t, err
}

// tryTopic returns the command for an alteration, and the topic without and with it.
func (b *topicOps) tryTopic(ctx context.Context, name string, a Alteration) (req *meta.AlterRequest, old, next *meta.Topic, err error) {
	if old, err = b.topicFor(ctx, acl.AlterConfigs, name); err != nil {
		return nil, nil, nil, err
	}
	v, err := b.FreshView(ctx)
	if err == nil {
		old, err = v.TopicByID(old.ID)
	}
	if err != nil {
		return nil, nil, nil, err
	}
	if err := meta.RequireRules(b.router.Rules(), a.Changes); err != nil {
		return nil, nil, nil, err
	}
	req = &meta.AlterRequest{ID: old.ID, Changes: a.changesTo(old.Overrides)}
	tried, err := meta.AlterTopic.Try(v, req)
	if err != nil {
		return nil, nil, nil, err
	}
	next = tried.Topics.Get(name)
	return req, old, next, cmp.Or(b.node.CheckTopicPromises(v, tried, next), settings.CheckQuota(old.Overrides, next.Overrides, tried.Given(next.Overrides)))
}

// NodeSettings returns this node's settings as they are in effect, in order of name, with the topic defaults
// under Kafka's names for them.
func (b *topicOps) NodeSettings(ctx context.Context) ([]meta.Setting, error) {
	if err := b.Authorize(ctx, acl.DescribeConfigs, acl.Cluster); err != nil {
		return nil, err
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	all := v.DescribeDefaults()
	for i, s := range all {
		if settings.IsShared(s.Name) && s.Source == meta.SourceBuiltIn && settings.KeepsLess(s.Name, b.Settings().Given, nil) {
			all[i].Value, all[i].Source = b.Settings().Given[s.Name], meta.SourceNode // It is not stored yet.
		}
		if s.BrokerName != "" {
			all[i].Name = s.BrokerName
		}
	}
	inEffect := b.node.InEffect(v)
	all = append(all, b.node.Facts()...)
	for _, info := range settings.BrokerInfos() {
		if settings.IsShared(info.Name) {
			continue
		}
		s := meta.Setting{Info: info, Value: info.Default, Source: meta.SourceBuiltIn}
		if given, ok := b.Settings().Given[info.Name]; ok {
			s.Value, s.Source = given, meta.SourceNode
		}
		if live, ok := v.LiveDefaults[info.Name]; ok {
			s.Value, s.Source = live, meta.SourceLiveDefault
		}
		s.Value = cmp.Or(inEffect[info.Name], s.Value)
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b meta.Setting) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

// PortLimits returns the limits of the Kafka port, and whether a request has changed them.
func (b *topicOps) PortLimits() (limits node.ConnectionLimits, changed bool) {
	return b.node.KafkaConnectionLimits()
}
