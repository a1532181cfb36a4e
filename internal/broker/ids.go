package broker

import (
	"context"
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

var rightOfIDOp = map[idset.Op]acl.Operation{
	idset.Lock: acl.Write, idset.Commit: acl.Write, idset.Rollback: acl.Write, idset.Check: acl.Read, idset.Forget: acl.Delete,
}

// CallIDs runs one operation on a batch of IDs in a set. What it reports is durable.
//
// A call that is refused changes nothing. If some of the set's shards answer and others
// do not, the others' IDs have status idset.Failed, and may or may not have changed.
func (b *idSetOps) CallIDs(ctx context.Context, set string, call *idset.Call) (*idset.Reply, error) {
	right := rightOfIDOp[call.Op]
	if err := b.Authorize(ctx, right, acl.IDSet(set)); err != nil {
		return nil, err
	}
	if err := call.Validate(); err != nil {
		return nil, err
	}
	s, err := b.idSetFor(ctx, right, set)
	if err != nil {
		return nil, err
	}
	queued, err := b.node.AdmitIDs(s, call)
	if err != nil {
		return nil, err
	}
	defer queued()
	v := b.View()
	shares := b.splitIDs(v, s, call)
	replies := make([]*idset.Reply, len(shares))
	err = fanout.Each(ctx, shares, func(ctx context.Context, i int, share idset.Share) (err error) {
		replies[i], err = b.sendIDs(ctx, s, &share)
		if code := fault.CodeOf(err); code != fault.UnknownShard && code != fault.StaleKey {
			return err
		}
		// Nothing was applied: the shard is still starting, or this node had not heard of a new key.
		fresh, err := b.FreshView(ctx)
		if err == nil {
			err = b.node.TickIDs(ctx, fresh, s, s.Shards[share.Shard])
		}
		if err == nil {
			replies[i], err = b.sendIDs(ctx, s, &b.splitIDs(fresh, s, call)[i])
		}
		return err
	})
	err = b.node.ExplainIDs(s, err)
	if errors.Is(err, fault.UnknownIDSet) || err != nil && !slices.ContainsFunc(replies, func(r *idset.Reply) bool { return r != nil }) {
		return nil, err
	}
	return call.Join(shares, replies), nil
}

func (b *idSetOps) splitIDs(v *meta.View, s *meta.IDSet, call *idset.Call) []idset.Share {
	base := idset.Request{Settings: node.IDSettings(s), Timeout: s.LockTimeout, LocksMax: b.Settings().IDLocksMax}
	return call.Split(v.Keys, len(s.Shards), base)
}

// sendIDs never repeats a change: done twice, it could undo another caller's in between.
func (b *idSetOps) sendIDs(ctx context.Context, s *meta.IDSet, share *idset.Share) (*idset.Reply, error) {
	if share.Request.Op == idset.Check {
		return idset.Query.Call(ctx, b.router, s.Shards[share.Shard], &share.Request)
	}
	return idset.Change.Call(ctx, b.driver, s.Shards[share.Shard], &share.Request)
}
