package broker

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/quota"
	"github.com/oncelog/oncelog/internal/shard"
)

// Quotas returns the quotas that are set.
func (b *accessOps) Quotas(ctx context.Context) (quota.Table, error) {
	v, err := b.accessView(ctx, acl.DescribeConfigs)
	if err != nil {
		return nil, err
	}
	return v.Quotas, nil
}

// AlterQuotas makes changes, all or none. They apply to clients that are already connected.
func (b *accessOps) AlterQuotas(ctx context.Context, changes []quota.Change, dryRun bool) error {
	v, err := b.accessView(ctx, acl.AlterConfigs)
	if err != nil || len(changes) == 0 {
		return err
	}
	if err := shard.Require(b.router.Rules(), shard.Rules2, "a quota"); err != nil {
		return err
	}
	if _, err := v.Quotas.With(changes); err != nil || dryRun {
		return err
	}
	return node.ChangeAccess(ctx, b.node, meta.AlterQuotas, &changes)
}

// HasQuotas reports whether any quota is set. It costs one atomic load.
func (b *core) HasQuotas() bool { return len(b.View().Quotas) > 0 }

// QuotaClient returns the caller in ctx under one of its client IDs, with the quotas in force.
func (b *core) QuotaClient(ctx context.Context, clientID string) quota.Client {
	p := acl.PrincipalOf(ctx)
	if p == nil {
		return quota.Client{}
	}
	return b.limiter.Client(b.View().Quotas, p.User, clientID)
}

// Throttle makes a client wait for d, or until its quotas change.
func (b *core) Throttle(ctx context.Context, c *quota.Client, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	for v := b.View(); !c.Outdated(v.Quotas); v = b.View() {
		select {
		case <-v.Superseded():
		case <-timer.C:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// QuotaStats returns how much this node has throttled its clients.
func (b *core) QuotaStats() quota.Stats { return b.limiter.Stats() }

// stopwatch returns what times the caller's request for its quota, or nil.
func (b *core) stopwatch(ctx context.Context) *quota.Stopwatch {
	if !b.HasQuotas() {
		return nil
	}
	return quota.StopwatchOf(ctx)
}
