package rpc

import (
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/protoconv"
)

type idService struct{ b *broker.Broker }

// idsRequest is what the five operations' requests share.
type idsRequest interface {
	GetSet() string
	GetIds() [][]byte
	GetOwner() string
}

func (s idService) call(ctx context.Context, op idset.Op, req idsRequest, timeoutMs int64) (status, flagged []uint32, err error) {
	call := &idset.Call{Op: op, IDs: protoconv.IDStrings(req.GetIds()), Owner: req.GetOwner(), Timeout: settings.Millis(timeoutMs)}
	reply, err := s.b.CallIDs(ctx, req.GetSet(), call)
	if err != nil {
		return nil, nil, err
	}
	return idset.Convert[uint32](reply.Statuses), idset.Convert[uint32](reply.Flagged), nil
}

func (s idService) LockIDs(ctx context.Context, req *oncelogv1.LockIDsRequest) (*oncelogv1.LockIDsResponse, error) {
	status, retaken, err := s.call(ctx, idset.Lock, req, req.TimeoutMs)
	return &oncelogv1.LockIDsResponse{Status: status, Retaken: retaken}, err
}

func (s idService) CommitIDs(ctx context.Context, req *oncelogv1.CommitIDsRequest) (*oncelogv1.CommitIDsResponse, error) {
	status, unlocked, err := s.call(ctx, idset.Commit, req, 0)
	return &oncelogv1.CommitIDsResponse{Status: status, Unlocked: unlocked}, err
}

func (s idService) RollbackIDs(ctx context.Context, req *oncelogv1.RollbackIDsRequest) (*oncelogv1.RollbackIDsResponse, error) {
	status, _, err := s.call(ctx, idset.Rollback, req, 0)
	return &oncelogv1.RollbackIDsResponse{Status: status}, err
}

func (s idService) CheckIDs(ctx context.Context, req *oncelogv1.CheckIDsRequest) (*oncelogv1.CheckIDsResponse, error) {
	status, _, err := s.call(ctx, idset.Check, req, 0)
	return &oncelogv1.CheckIDsResponse{Status: status}, err
}

func (s idService) ForgetIDs(ctx context.Context, req *oncelogv1.ForgetIDsRequest) (*oncelogv1.ForgetIDsResponse, error) {
	status, _, err := s.call(ctx, idset.Forget, req, 0)
	return &oncelogv1.ForgetIDsResponse{Status: status}, err
}

func idSetOptions(set *oncelogv1.IDSet) broker.IDSetOptions {
	return broker.IDSetOptions{
		Window: settings.Millis(set.GetWindowMs()), LockTimeout: settings.Millis(set.GetLockTimeoutMs()), Shards: int(set.GetShards()),
	}
}

func idSetMessage(set *meta.IDSet) *oncelogv1.IDSet {
	if set == nil {
		return nil
	}
	return &oncelogv1.IDSet{
		Name: set.Name, WindowMs: set.Window.Milliseconds(), LockTimeoutMs: set.LockTimeout.Milliseconds(), Shards: int32(len(set.Shards)),
	}
}

func idStatsMessage(s idset.Stats) *oncelogv1.IDStats {
	return &oncelogv1.IDStats{
		Ids: s.Store.IDs, Locks: int64(s.Locks), OldestAgeMs: s.OldestAge.Milliseconds(),
		DiskBytes: s.Store.DiskBytes, GarbageBytes: s.Store.GarbageBytes, MemoryBytes: s.Store.MemoryBytes,
		Committed: s.Counts.Committed, Duplicates: s.Counts.Duplicates,
		Retaken: s.Counts.Retaken, Unlocked: s.Counts.Unlocked, Refused: s.Counts.Refused,
	}
}

func (s idService) CreateIDSet(ctx context.Context, req *oncelogv1.CreateIDSetRequest) (*oncelogv1.CreateIDSetResponse, error) {
	create := s.b.CreateIDSet
	if req.Ensure {
		create = s.b.EnsureIDSet
	}
	set, err := create(ctx, req.Set.GetName(), idSetOptions(req.Set))
	return &oncelogv1.CreateIDSetResponse{Set: idSetMessage(set)}, err
}

func (s idService) ListIDSets(ctx context.Context, _ *oncelogv1.ListIDSetsRequest) (*oncelogv1.ListIDSetsResponse, error) {
	sets, err := s.b.IDSets(ctx)
	res := new(oncelogv1.ListIDSetsResponse)
	for _, set := range sets {
		res.Sets = append(res.Sets, idSetMessage(set))
	}
	return res, err
}

func (s idService) DescribeIDSet(ctx context.Context, req *oncelogv1.DescribeIDSetRequest) (*oncelogv1.DescribeIDSetResponse, error) {
	set, err := s.b.IDSet(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	shards, err := s.b.DescribeIDSet(ctx, set)
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.DescribeIDSetResponse{Set: idSetMessage(set)}
	var total idset.Stats
	for i, id := range set.Shards {
		total.Add(shards[i])
		described := &oncelogv1.IDShard{Shard: int32(i), Leader: int32(s.b.Leader(id).Node), Stats: idStatsMessage(shards[i])}
		if placement := s.b.View().Shards.Get(id); placement != nil {
			for _, node := range placement.Replicas {
				described.Replicas = append(described.Replicas, int32(node))
			}
		}
		res.Shards = append(res.Shards, described)
	}
	res.Stats = idStatsMessage(total)
	return res, nil
}

func (s idService) AlterIDSet(ctx context.Context, req *oncelogv1.AlterIDSetRequest) (*oncelogv1.AlterIDSetResponse, error) {
	set, err := s.b.AlterIDSet(ctx, req.Set.GetName(), idSetOptions(req.Set))
	return &oncelogv1.AlterIDSetResponse{Set: idSetMessage(set)}, err
}

func (s idService) DeleteIDSet(ctx context.Context, req *oncelogv1.DeleteIDSetRequest) (*oncelogv1.DeleteIDSetResponse, error) {
	set, err := s.b.IDSet(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	return new(oncelogv1.DeleteIDSetResponse), s.b.DeleteIDSet(ctx, set)
}

func (s idService) RotateKey(ctx context.Context, _ *oncelogv1.RotateKeyRequest) (*oncelogv1.RotateKeyResponse, error) {
	generations, err := s.b.RotateKey(ctx)
	return &oncelogv1.RotateKeyResponse{Generations: idset.Convert[uint32](generations)}, err
}
