package source

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
)

// Settings fills in each topic's settings in effect, or else its Err. Inherited values are included,
// so that no default of ours replaces them. Settings that have no effect here are left out.
func (s *Source) Settings(ctx context.Context, topics []Topic) []Skipped {
	left := leftOut{}
	for lot := range inRequests(topics) {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for name, t := range lot {
			t.Settings = nil
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
		}
		failure := ask(ctx, s, req, func(resp *kmsg.DescribeConfigsResponse) error {
			for _, r := range resp.Resources {
				switch t, err := lot[r.ResourceName], kerr.ErrorForCode(r.ErrorCode); {
				case t == nil:
				case denied(err):
					t.Err = fault.New(fault.SourceRefused, "the source's user lacks the right to describe the topic's settings (DescribeConfigs)")
				case err != nil:
					t.Err = Explain(err)
				default:
					t.Settings, t.Err = topicSettings(t.Name, r.Configs, left)
				}
			}
			return nil
		})
		for _, t := range lot {
			if t.Settings == nil {
				t.Err = cmp.Or(t.Err, failure, error(fault.New(fault.SourceUnavailable, "the source did not describe the topic's settings")))
			}
		}
	}
	return left.list()
}

type config = kmsg.DescribeConfigsResponseResourceConfig

func topicSettings(topic string, configs []config, left leftOut) (settings.Values, error) {
	values := settings.Values{}
	var skew string
	for _, c := range configs {
		value, own := text(c.Value), c.Source == kmsg.ConfigSourceDynamicTopicConfig
		info, unknown := settings.TopicInfo(c.Name)
		switch {
		case c.Value == nil:
		case c.Name == "message.timestamp.difference.max.ms":
			skew = value
		case unknown != nil:
			if own {
				left.add(c.Name, "There is no such setting here.", topic)
			}
		case info.NoEffect:
			if own && value != info.Default {
				left.add(c.Name, info.Doc, topic)
			}
		case info.BrokerName != "" || value != info.Default:
			values[c.Name] = value
		}
	}
	for _, name := range []string{"message.timestamp.before.max.ms", "message.timestamp.after.max.ms"} {
		// One limit stood for both until Kafka 3.6, and until 4.0 it applied where they were not set.
		if skew != "" && skew != noLimit && cmp.Or(values[name], noLimit) == noLimit || skew == noLimit && values[name] == "" {
			values[name] = skew
		}
	}
	values, err := settings.CanonicalTopic(values)
	if err != nil {
		return nil, fmt.Errorf("a setting of the source cannot be copied: %w", err)
	}
	return values, nil
}

const noLimit = "9223372036854775807"

// leftOut holds the topics or groups that have a setting which is not copied, by that setting and the reason.
type leftOut map[Skipped][]string

func (l leftOut) add(setting, reason, of string) {
	key := Skipped{Kind: "setting", Name: setting, Reason: reason}
	l[key] = append(l[key], of)
}

func (l leftOut) list() (all []Skipped) {
	for _, key := range slices.SortedFunc(maps.Keys(l), compareSkipped) {
		of := l[key]
		key.Name += " of " + slices.Min(of)
		if len(of) > 1 {
			key.Name += fmt.Sprintf(" and %d more", len(of)-1)
		}
		all = append(all, key)
	}
	return all
}

// groupSettings fills in the settings that each group has of its own, and those in effect for a share group.
func (s *Source) groupSettings(ctx context.Context, groups []Group) ([]Skipped, error) {
	// Groups have settings from Kafka 4.0, whose brokers all have the consumer protocol's requests.
	if ok, err := s.offers(ctx, kmsg.ConsumerGroupDescribe); !ok {
		return nil, err
	}
	left := leftOut{}
	for lot := range slices.Chunk(groups, groupsInRequest) {
		req, named := kmsg.NewPtrDescribeConfigsRequest(), map[string]*Group{}
		for i, g := range lot {
			named[g.Name] = &lot[i]
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: g.Name})
		}
		err := ask(ctx, s, req, func(resp *kmsg.DescribeConfigsResponse) error {
			for _, r := range resp.Resources {
				switch g, err := named[r.ResourceName], kerr.ErrorForCode(r.ErrorCode); {
				case denied(err):
					left.add("any", "The source's user lacks the right to describe the group's settings (DescribeConfigs).", r.ResourceName)
				case kerr.IsRetriable(err):
					return err
				case g != nil:
					g.takeSettings(r.Configs, left)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return left.list(), nil
}

func (g *Group) takeSettings(configs []config, left leftOut) {
	for _, c := range configs {
		info, unknown := settings.GroupInfo(c.Name)
		// A queue's defaults depend on its node, and on whether a Kafka client made it.
		inherited := g.Share && unknown == nil && settings.OfQueues(c.Name) && !info.NoEffect && text(c.Value) != info.Default
		if c.Value == nil || c.Source != kmsg.ConfigSourceGroupConfig && !inherited {
			continue
		}
		if unknown != nil {
			left.add(c.Name, "There is no such setting here.", g.Name)
			continue
		}
		if g.Settings == nil {
			g.Settings = settings.Values{}
		}
		g.Settings[c.Name] = *c.Value
	}
}
