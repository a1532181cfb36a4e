package broker

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// ShardStatus is where a shard should be, and how it is doing.
type ShardStatus struct {
	*meta.Placement
	shard.Leadership
}

// ClusterStatus is the cluster as this node sees it.
type ClusterStatus struct {
	View   *meta.View
	Shards []ShardStatus // in order of ID
	// Stale is why View may be out of date, or nil.
	Stale error
}

// statusPatience is how long a status waits for the metadata's leader. An operator
// needs one most when there is none.
const statusPatience = 2 * time.Second

// ClusterStatus answers even without a majority.
func (b *Broker) ClusterStatus(ctx context.Context) (*ClusterStatus, error) {
	if err := b.Authorize(ctx, acl.Describe, acl.Cluster); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	_, stale := b.FreshView(ctx)
	status := &ClusterStatus{View: b.View(), Stale: stale}
	for _, p := range status.View.SortedShards() {
		status.Shards = append(status.Shards, ShardStatus{p, b.driver.Leader(p.Spec.ID)})
	}
	return status, nil
}

// Move starts moving shards, all or none, and does not wait. A move with no To cancels the
// one under way. Balancing then leaves those shards where they are.
func (b *Broker) Move(ctx context.Context, moves ...meta.Move) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	if err := checkMovePromises(b.View(), moves); err != nil {
		return err
	}
	_, err := command(ctx, b, meta.Reassign, &meta.Moves{Moves: moves})
	return err
}

// Drain starts moving every replica off a node, or with undo lets it take replicas again.
func (b *Broker) Drain(ctx context.Context, node shard.NodeID, undo, dryRun bool) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	_, err := change(ctx, b, meta.Drain, &meta.NodeRequest{ID: node, Undo: undo}, dryRun)
	return err
}

// RemoveNode forgets a node that has been drained.
func (b *Broker) RemoveNode(ctx context.Context, node shard.NodeID) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	v, err := b.FreshView(ctx)
	if err == nil {
		_, err = v.Node(node)
	}
	if err == nil {
		// It may be this node that goes, and then its own View need never show that.
		_, err = meta.RemoveNode.Call(ctx, b.router, shard.MetaID, &meta.NodeRequest{ID: node})
	}
	return err
}

type handOverRequest struct {
	Shard shard.ID     `cbor:"1,keyasint"`
	To    shard.NodeID `cbor:"2,keyasint"`
}

var handOver = shard.Define[handOverRequest, shard.None](0x0640, shard.ModeRequest, "node.HandOver")

func init() {
	handleNode(handOver, func(b *Broker, _ context.Context, req *handOverRequest) (*shard.None, error) {
		return &shard.None{}, b.cfg.Cluster.Transfer(req.Shard, req.To)
	})
}

// ElectPreferred returns once a partition's first replica leads it. It fails with
// fault.ElectionNotNeeded if that one already does.
func (b *Broker) ElectPreferred(ctx context.Context, p Partition) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	at := b.View().Shards[p.Shard]
	if at == nil {
		return p.deleted()
	}
	preferred, now := at.Goal()[0], b.driver.Leader(p.Shard)
	unavailable := fault.New(fault.PreferredUnavailable, "node %d, the preferred leader of %s, is down or behind", preferred, p)
	switch {
	case now.Node == preferred:
		return fault.New(fault.ElectionNotNeeded, "node %d already leads %s", preferred, p)
	case !slices.Contains(now.InSync, preferred):
		return unavailable
	}
	if _, err := callNode(ctx, b, now.Node, handOver, &handOverRequest{Shard: p.Shard, To: preferred}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, unavailable)
	defer cancel()
	for b.driver.Leader(p.Shard).Node != preferred {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
