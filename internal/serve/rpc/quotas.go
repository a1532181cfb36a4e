package rpc

import (
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/quota"
)

// quotaBytesMax is far above a request for one entity.
const quotaBytesMax = 64 << 10

type quotaService struct{ b *broker.Broker }

func (s quotaService) ListQuotas(ctx context.Context, _ *oncelogv1.ListQuotasRequest) (*oncelogv1.ListQuotasResponse, error) {
	table, err := s.b.Quotas(ctx)
	return &oncelogv1.ListQuotasResponse{Quotas: quotaMessages(table)}, err
}

func quotaMessages(table quota.Table) (messages []*oncelogv1.Quota) {
	for _, q := range table {
		user, client, values := q.Entity.User, q.Entity.Client, map[string]float64{}
		for kind := range quota.Kinds {
			if q.Rates[kind] != 0 {
				values[kind.String()] = q.Rates[kind]
			}
		}
		messages = append(messages, &oncelogv1.Quota{
			Entity: &oncelogv1.QuotaEntity{User: user.Text, DefaultUser: user.Default, ClientId: client.Text, DefaultClientId: client.Default},
			Values: values,
		})
	}
	return messages
}

func (s quotaService) AlterQuota(ctx context.Context, req *oncelogv1.AlterQuotaRequest) (*oncelogv1.AlterQuotaResponse, error) {
	entity := req.GetEntity()
	change := quota.Change{Entity: quota.Entity{
		User:   quota.Name{Text: entity.GetUser(), Default: entity.GetDefaultUser()},
		Client: quota.Name{Text: entity.GetClientId(), Default: entity.GetDefaultClientId()},
	}}
	for key, value := range req.Set {
		if err := change.Set(key, value); err != nil {
			return nil, err
		}
	}
	for _, key := range req.Remove {
		if err := change.Remove(key); err != nil {
			return nil, err
		}
	}
	nobody := s.b.Authenticator() == nil && entity.GetUser() != "" && entity.GetUser() != quota.Anonymous
	return &oncelogv1.AlterQuotaResponse{NotEnforced: nobody}, s.b.AlterQuotas(ctx, []quota.Change{change}, false)
}
