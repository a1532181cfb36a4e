package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

// IncrementalAlterConfigs v0-1. Partitions have the new settings when the reply arrives.

func incrementalAlterConfigs(c *call, req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	key := func(r kmsg.IncrementalAlterConfigsRequestResource) configResource {
		return configResource{r.ResourceType, r.ResourceName}
	}
	repeated := repeats(req.Resources, key)
	for _, r := range req.Resources {
		a := broker.Alteration{DryRun: req.ValidateOnly}
		var err error
		for _, s := range r.Configs {
			if s.Value == nil && meta.ChangeOp(s.Op) != meta.Unset {
				err = nullSetting(s.Name)
			}
			a.Changes = append(a.Changes, meta.Change{Name: s.Name, Op: meta.ChangeOp(s.Op), Value: orEmpty(s.Value)})
		}
		if err == nil {
			err = key(r).alter(c, a, repeated)
		}
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: adminCode(err), ErrorMessage: errorMessage(err),
		})
	}
}
