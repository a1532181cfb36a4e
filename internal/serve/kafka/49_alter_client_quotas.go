package kafka

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/quota"
)

// AlterClientQuotas, v0 and v1. Each entity's changes are refused or accepted together. Quotas for
// addresses and controller_mutation_rate are refused, since nothing would enforce them.
func alterClientQuotas(c *call, req *kmsg.AlterClientQuotasRequest, resp *kmsg.AlterClientQuotasResponse) {
	all, refusals := make([]quota.Change, len(req.Entries)), make([]error, len(req.Entries))
	times := map[quota.Entity]int{}
	for i, entry := range req.Entries {
		all[i], refusals[i] = quotaChangeOf(entry)
		times[all[i].Entity]++
	}
	var changes []quota.Change
	for i, change := range all {
		if refusals[i] == nil && times[change.Entity] > 1 {
			refusals[i] = fault.New(fault.InvalidRequest, "the request has this entity twice")
		}
		if refusals[i] == nil {
			changes = append(changes, change)
		}
	}
	failure := c.broker.AlterQuotas(c.ctx, changes, req.ValidateOnly)
	for i, entry := range req.Entries {
		err := cmp.Or(failure, refusals[i])
		result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: adminCode(err), ErrorMessage: errorMessage(err)}
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		resp.Entries = append(resp.Entries, result)
	}
}

func quotaChangeOf(entry kmsg.AlterClientQuotasRequestEntry) (change quota.Change, err error) {
	for _, part := range entry.Entity {
		name := &change.Entity.User
		if part.Type == entityClientID {
			name = &change.Entity.Client
		} else if part.Type != entityUser {
			return quota.Change{}, fault.New(fault.InvalidRequest, "this server enforces quotas for users and client IDs, and none for %.80q", part.Type)
		}
		if !name.Absent() || part.Name != nil && *part.Name == "" {
			return quota.Change{}, fault.New(fault.InvalidRequest, "an entity has at most one %s, whose name is not empty", part.Type)
		}
		*name = quota.Name{Text: orEmpty(part.Name), Default: part.Name == nil}
	}
	for _, op := range entry.Ops {
		if op.Remove {
			err = change.Remove(op.Key)
		} else {
			err = change.Set(op.Key, op.Value)
		}
		if err != nil {
			return change, err
		}
	}
	return change, change.Check()
}
