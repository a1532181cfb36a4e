package kafka

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/quota"
)

// The types of entity that Kafka has quotas for. An address has none here.
const (
	entityUser     = "user"
	entityClientID = "client-id"
	entityIP       = "ip"
)

// DescribeClientQuotas, v0 and v1, lists the entities that match every component of a filter.
// A strict filter leaves out those that have a part which it does not mention.
func describeClientQuotas(c *call, req *kmsg.DescribeClientQuotasRequest, resp *kmsg.DescribeClientQuotasResponse) {
	table, failure := c.broker.Quotas(c.ctx)
	filter, refusal := quotaFilterOf(req.Components)
	if err := cmp.Or(failure, refusal); err != nil {
		resp.ErrorCode, resp.ErrorMessage = adminCode(err), errorMessage(err)
		return
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	for _, q := range table {
		if filter[entityIP] == nil && matchesName(filter[entityUser], q.Entity.User, req.Strict) && matchesName(filter[entityClientID], q.Entity.Client, req.Strict) {
			resp.Entries = append(resp.Entries, quotaEntry(q))
		}
	}
}

type quotaComponent = kmsg.DescribeClientQuotasRequestComponent

// quotaFilterOf returns a filter's components by their type of entity.
func quotaFilterOf(components []quotaComponent) (map[string]*quotaComponent, error) {
	filter := map[string]*quotaComponent{}
	for _, c := range components {
		switch {
		case c.EntityType == "" || filter[c.EntityType] != nil:
			return nil, fault.New(fault.InvalidRequest, "each component of a filter must have its own type of entity")
		case c.EntityType != entityUser && c.EntityType != entityClientID && c.EntityType != entityIP:
			return nil, fault.New(fault.Unsupported, "there are no quotas for entities of the type %.80q", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny || (c.Match != nil) != (c.MatchType == kmsg.QuotasMatchTypeExact):
			return nil, fault.New(fault.InvalidRequest, "a component matches a name that it gives, or without one the default or any name")
		}
		filter[c.EntityType] = &c
	}
	if filter[entityIP] != nil && len(filter) > 1 {
		return nil, fault.New(fault.InvalidRequest, "a filter cannot have an address together with a user or client ID")
	}
	return filter, nil
}

func matchesName(c *quotaComponent, name quota.Name, strict bool) bool {
	switch {
	case c == nil:
		return name.Absent() || !strict
	case c.MatchType == kmsg.QuotasMatchTypeExact:
		return name.Text != "" && name.Text == *c.Match
	case c.MatchType == kmsg.QuotasMatchTypeDefault:
		return name.Default
	}
	return !name.Absent()
}

func quotaEntry(q quota.Quota) (entry kmsg.DescribeClientQuotasResponseEntry) {
	add := func(entityType string, name quota.Name) {
		if name.Default {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType})
		} else if name.Text != "" {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: &name.Text})
		}
	}
	add(entityUser, q.Entity.User)
	add(entityClientID, q.Entity.Client)
	for kind := range quota.Kinds {
		if q.Rates[kind] != 0 {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: kind.String(), Value: q.Rates[kind]})
		}
	}
	return entry
}
