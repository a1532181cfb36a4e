package broker

import (
	"context"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/acl"
	"github.com/oncelog/oncelog/internal/fault"
	"github.com/oncelog/oncelog/internal/meta"
	"github.com/oncelog/oncelog/internal/settings"
)

// Alteration changes settings, all or none.
type Alteration struct {
	Changes []meta.Change
	// Replace first unsets every setting that was given before.
	Replace bool
	DryRun  bool
}

// TopicSettings returns each of a topic's settings with its value and source, in order of name.
func (b *Broker) TopicSettings(ctx context.Context, name string) ([]meta.Setting, error) {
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
	return v.Describe(t.Overrides), nil
}

// AlterTopic returns once every partition has the new settings.
func (b *Broker) AlterTopic(ctx context.Context, name string, a Alteration) (*meta.Topic, error) {
	t, err := b.topicFor(ctx, acl.AlterConfigs, name)
	if err != nil {
		return nil, err
	}
	t, _, err = changeTopic(ctx, b, meta.AlterTopic, &meta.AlterRequest{ID: t.ID, Changes: a.Changes, Replace: a.Replace}, t.ID, a.DryRun)
	return t, err
}

// NodeSettings returns this node's settings in order of name, with the topic defaults
// under Kafka's names for them.
func (b *Broker) NodeSettings(ctx context.Context) ([]meta.Setting, error) {
	if err := b.Authorize(ctx, acl.DescribeConfigs, acl.Cluster); err != nil {
		return nil, err
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	all := v.Describe(nil)
	for i, s := range all {
		if s.BrokerName != "" {
			all[i].Name = s.BrokerName
		}
	}
	for _, info := range settings.BrokerInfos() {
		s := meta.Setting{Info: info, Value: info.Default, Source: meta.SourceBuiltIn}
		if given, ok := b.cfg.Settings.Given[info.Name]; ok {
			s.Value, s.Source = given, meta.SourceNode
		}
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b meta.Setting) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

// AlterDefaults changes the defaults of all topics, for the whole cluster and for good.
// It takes a topic setting's own name, or Kafka's name for the broker's.
func (b *Broker) AlterDefaults(ctx context.Context, a Alteration) error {
	if err := b.Authorize(ctx, acl.AlterConfigs, acl.Cluster); err != nil {
		return err
	}
	req := &meta.AlterRequest{Replace: a.Replace}
	for _, c := range a.Changes {
		if name, ok := settings.TopicName(c.Name); ok {
			c.Name = name
			req.Changes = append(req.Changes, c)
			continue
		}
		infos := settings.BrokerInfos()
		if i := slices.IndexFunc(infos, func(info settings.Info) bool { return info.Name == c.Name }); i >= 0 && infos[i].NoEffect {
			continue // Kafka's reassignment tool sets and clears its throttles this way.
		}
		if _, err := settings.ParseBroker(settings.Values{c.Name: c.Value}); err != nil && c.Op == meta.Set {
			return err
		}
		return fault.New(fault.InvalidRequest, "%.100s cannot be changed while the server runs; give it to --set or --config and restart", c.Name)
	}
	if len(req.Changes) == 0 && !req.Replace {
		return nil
	}
	v, err := change(ctx, b, meta.AlterDefaults, req, a.DryRun)
	if err != nil || a.DryRun {
		return err
	}
	return b.awaitConfigured(ctx, v, v.SortedTopics()...)
}
