package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

// AlterConfigs v0-2. It replaces those of a resource's settings that Kafka has, and any other that it names.

func alterConfigs(c *call, req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	key := func(r kmsg.AlterConfigsRequestResource) configResource {
		return configResource{r.ResourceType, r.ResourceName}
	}
	repeated := repeats(req.Resources, key)
	for _, r := range req.Resources {
		a := broker.Alteration{Replace: true, DryRun: req.ValidateOnly}
		var err error
		for _, s := range r.Configs {
			if s.Value == nil {
				err = nullSetting(s.Name)
			}
			a.Changes = append(a.Changes, meta.Change{Name: s.Name, Value: orEmpty(s.Value)})
		}
		if err == nil {
			err = key(r).alter(c, a, repeated)
		}
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: adminCode(err), ErrorMessage: errorMessage(err),
		})
	}
}

func nullSetting(name string) error {
	return fault.New(fault.InvalidRequest, "%.100s has a null value", name)
}

func (r configResource) alter(c *call, a broker.Alteration, repeated map[configResource]bool) error {
	if repeated[r] {
		return namedTwice(r.name)
	}
	twice := repeats(a.Changes, func(c meta.Change) string { return c.Name })
	for _, change := range a.Changes {
		if twice[change.Name] {
			return namedTwice(change.Name)
		}
	}
	if err := r.check(c.broker); err != nil {
		return err
	}
	if r.kind == kmsg.ConfigResourceTypeTopic {
		_, err := c.broker.AlterTopic(c.ctx, r.name, a)
		return err
	}
	if r.kind == kmsg.ConfigResourceTypeGroupConfig {
		return c.broker.AlterGroup(c.ctx, r.name, a)
	}
	// All brokers share their defaults, so replacing one broker's must not clear the rest.
	a.Replace = a.Replace && r.name == ""
	return c.broker.AlterDefaults(c.ctx, a)
}
