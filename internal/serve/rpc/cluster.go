package rpc

import (
	"context"
	"slices"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

type clusterService struct{ b *broker.Broker }

func (s clusterService) GetCluster(ctx context.Context, req *oncelogv1.GetClusterRequest) (*oncelogv1.GetClusterResponse, error) {
	status, err := s.b.ClusterStatus(ctx)
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.GetClusterResponse{
		ClusterId: s.b.ClusterID(), Node: int32(s.b.NodeID()), TotalShards: int32(len(status.Shards)), Stale: status.Stale != nil,
		Rules: uint32(s.b.Rules()),
	}
	replicas, leaders := map[shard.NodeID]int32{}, map[shard.NodeID]int32{}
	for _, sh := range status.Shards {
		leaders[sh.Node]++
		for _, id := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(sh.Replicas, sh.Target)))) {
			replicas[id]++
		}
		if req.AllShards || sh.Target != nil || len(sh.InSync) < len(sh.Replicas) {
			res.Shards = append(res.Shards, &oncelogv1.ClusterShard{
				Id: uint64(sh.Spec.ID), Name: s.shardName(ctx, sh.Placement), Leader: int32(sh.Node), Term: sh.Term,
				Replicas: nodeNumbers(sh.Replicas), InSync: nodeNumbers(sh.InSync), Target: nodeNumbers(sh.Target),
			})
		}
	}
	for _, n := range status.View.SortedNodes() {
		res.Nodes = append(res.Nodes, &oncelogv1.ClusterNode{
			Id: int32(n.ID), Alive: s.b.Alive(n.ID), ReadOnly: n.ReadOnly, Draining: n.Draining, Rack: n.Rack,
			Peer: n.Peer, Http: n.HTTP, Kafka: n.Kafka, Replicas: replicas[n.ID], Leaders: leaders[n.ID], Full: s.b.Full(n.ID),
			Rules: uint32(s.b.NodeRules(n.ID)),
		})
	}
	return res, nil
}

// shardName does not name a topic or ID set that the caller may not describe. Its shard is still listed, since it may need attention.
func (s clusterService) shardName(ctx context.Context, p *meta.Placement) string {
	if consoleService(s).maySee(ctx, p.Spec) {
		return p.String()
	}
	return "(hidden)"
}

func (s clusterService) MoveShard(ctx context.Context, req *oncelogv1.MoveShardRequest) (*oncelogv1.MoveShardResponse, error) {
	// The right comes first, so that a refusal says nothing of what exists.
	if err := s.b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return nil, err
	}
	v, err := s.b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	move := meta.Move{}
	if move.Shard, err = shardToMove(v, req); err != nil {
		return nil, err
	}
	for _, id := range req.To {
		move.To = append(move.To, shard.NodeID(id))
	}
	return &oncelogv1.MoveShardResponse{Shard: uint64(move.Shard)}, s.b.Move(ctx, move)
}

func shardToMove(v *meta.View, req *oncelogv1.MoveShardRequest) (shard.ID, error) {
	if !req.Ids {
		t, err := v.Topic(req.Name)
		if err != nil {
			return 0, err
		}
		return t.Partition(req.Index)
	}
	set, err := v.IDSet(req.Name)
	if err != nil {
		return 0, err
	}
	if req.Index < 0 || int(req.Index) >= len(set.Shards) {
		return 0, fault.New(fault.NotFound, "ID set %q has no shard %d; its shards are 0 to %d", set.Name, req.Index, len(set.Shards)-1)
	}
	return set.Shards[req.Index], nil
}

func (s clusterService) DrainNode(ctx context.Context, req *oncelogv1.DrainNodeRequest) (*oncelogv1.DrainNodeResponse, error) {
	return &oncelogv1.DrainNodeResponse{}, s.b.Drain(ctx, shard.NodeID(req.Node), req.Undo, req.DryRun)
}

func (s clusterService) RemoveNode(ctx context.Context, req *oncelogv1.RemoveNodeRequest) (*oncelogv1.RemoveNodeResponse, error) {
	return &oncelogv1.RemoveNodeResponse{}, s.b.RemoveNode(ctx, shard.NodeID(req.Node))
}
