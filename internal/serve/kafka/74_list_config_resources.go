package kafka

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// ListConfigResources v0-1. No types means all. v0 asks only for client metrics, of which
// there are none, and there are no brokers' loggers either.

var listedConfigTypes = []kmsg.ConfigResourceType{kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeGroupConfig}

func listConfigResources(c *call, req *kmsg.ListConfigResourcesRequest, resp *kmsg.ListConfigResourcesResponse) {
	if resp.ErrorCode = errorCode(c.broker.Authorize(c.ctx, acl.DescribeConfigs, acl.Cluster)); resp.ErrorCode != 0 || req.Version == 0 {
		return
	}
	kinds := slices.Clone(listedConfigTypes)
	if len(req.ResourceTypes) > 0 {
		kinds = kinds[:0]
		for _, kind := range distinct(req.ResourceTypes, itself) {
			kinds = append(kinds, kmsg.ConfigResourceType(kind))
		}
	}
	for _, kind := range kinds {
		names, err := configResourceNames(c, kind)
		if err != nil {
			resp.ErrorCode, resp.ConfigResources = adminCode(err), nil
			return
		}
		for _, name := range names {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
}

// configResourceNames returns the resources of a type that the caller may describe.
func configResourceNames(c *call, kind kmsg.ConfigResourceType) (names []string, err error) {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		topics, err := c.broker.Topics(c.ctx)
		for _, t := range topics {
			names = append(names, t.Name)
		}
		return names, err
	case kmsg.ConfigResourceTypeBroker:
		for _, e := range c.conn.endpoints() {
			names = append(names, strconv.Itoa(int(e.node)))
		}
		return names, nil
	case kmsg.ConfigResourceTypeGroupConfig:
		return c.broker.GroupsWithSettings(c.ctx)
	case kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics:
		return nil, nil
	}
	return nil, fault.New(fault.Unsupported, "resources of type %d have no settings", kind)
}
