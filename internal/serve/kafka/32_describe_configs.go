package kafka

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

// DescribeConfigs v1-4, for topics, groups and brokers. The broker with no name holds the topic
// defaults that were set while running.

// configResource is something that has settings.
type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

// check refuses a resource that is neither a topic, nor a group, nor this broker, nor all brokers.
func (r configResource) check(b *broker.Broker) error {
	switch {
	case r.kind == kmsg.ConfigResourceTypeTopic, r.kind == kmsg.ConfigResourceTypeGroupConfig:
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return fault.New(fault.InvalidRequest, "only topics, groups and brokers have settings, not resources of type %d (%s)", r.kind, r.kind)
	case r.name != "" && r.name != strconv.Itoa(int(b.NodeID())):
		return fault.New(fault.InvalidRequest, "this is broker %d, not %.100q", b.NodeID(), r.name)
	}
	return nil
}

func describeConfigs(c *call, req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse) {
	key := func(r kmsg.DescribeConfigsRequestResource) configResource {
		return configResource{r.ResourceType, r.ResourceName}
	}
	for _, r := range distinct(req.Resources, key) {
		all, err := key(r).settings(c)
		out := kmsg.DescribeConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: adminCode(err), ErrorMessage: errorMessage(err),
		}
		for _, s := range all {
			if len(r.ConfigNames) == 0 || slices.Contains(r.ConfigNames, s.Name) {
				out.Configs = append(out.Configs, describeSetting(req, r.ResourceType, s))
			}
		}
		resp.Resources = append(resp.Resources, out)
	}
}

func (r configResource) settings(c *call) ([]meta.Setting, error) {
	if err := r.check(c.broker); err != nil {
		return nil, err
	}
	if r.kind == kmsg.ConfigResourceTypeTopic {
		return c.broker.TopicSettings(c.ctx, r.name)
	}
	if r.kind == kmsg.ConfigResourceTypeGroupConfig {
		return c.broker.GroupSettings(c.ctx, r.name)
	}
	all, err := c.broker.NodeSettings(c.ctx)
	if r.name == "" {
		all = slices.DeleteFunc(all, func(s meta.Setting) bool { return s.Source != meta.SourceLiveDefault })
	}
	bound, advertised := c.conn.listenerAddresses()
	for i, s := range all {
		switch s.Name {
		case "listeners":
			all[i].Value, all[i].Source = bound, meta.SourceNode
		case "advertised.listeners":
			all[i].Value = advertised
		}
	}
	return all, err
}

// listenerAddresses lists where the server listens, and what it tells a client such as this one.
func (c *conn) listenerAddresses() (bound, advertised string) {
	s := c.server
	s.mu.Lock()
	listeners := maps.Clone(s.listeners)
	s.mu.Unlock()
	var binds, tells []string
	for l, name := range listeners {
		reached := netip.AddrPortFrom(addressOf(c.nc.LocalAddr()).Addr(), addressOf(l.Addr()).Port())
		binds = append(binds, name+"://"+l.Addr().String())
		tells = append(tells, name+"://"+cmp.Or(s.broker.KafkaAddress(&meta.Node{ID: s.broker.NodeID()}, name), reached.String()))
	}
	slices.Sort(binds)
	slices.Sort(tells)
	return strings.Join(binds, ","), strings.Join(tells, ",")
}

func describeSetting(req *kmsg.DescribeConfigsRequest, of kmsg.ConfigResourceType, s meta.Setting) kmsg.DescribeConfigsResponseResourceConfig {
	out := kmsg.DescribeConfigsResponseResourceConfig{
		Name: s.Name, Value: &s.Value, Source: kmsg.ConfigSource(s.Source), ConfigType: kmsg.ConfigType(s.Type),
	}
	if of == kmsg.ConfigResourceTypeBroker {
		out.ReadOnly = !settings.ChangesLive(s.Name)
		if s.Name == "broker.rack" && s.Value == "" {
			out.Value = nil
		}
	}
	if req.IncludeDocumentation {
		out.Documentation = &s.Doc
	}
	if req.IncludeSynonyms {
		add := func(source meta.Source, value string) {
			name := s.Name
			if source != meta.SourceTopic && source != meta.SourceGroup {
				name = cmp.Or(s.BrokerName, name)
			}
			out.ConfigSynonyms = append(out.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				Name: name, Value: &value, Source: kmsg.ConfigSource(source),
			})
		}
		if s.Source != meta.SourceBuiltIn {
			add(s.Source, s.Value)
		}
		add(meta.SourceBuiltIn, s.Default)
	}
	return out
}
