package broker

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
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
func (b *clusterOps) ClusterStatus(ctx context.Context) (*ClusterStatus, error) {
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
func (b *clusterOps) Move(ctx context.Context, moves ...meta.Move) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	if err := node.CheckMovePromises(b.View(), moves); err != nil {
		return err
	}
	return node.Command(ctx, b.node, meta.Reassign, &meta.Moves{Moves: moves})
}

// Drain starts moving every replica off a node, or with undo lets it take replicas again.
func (b *clusterOps) Drain(ctx context.Context, id shard.NodeID, undo, dryRun bool) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	_, err := node.Change(ctx, b.node, meta.Drain, &meta.NodeRequest{ID: id, Undo: undo}, dryRun)
	return err
}

// RemoveNode forgets a node that has been drained.
func (b *clusterOps) RemoveNode(ctx context.Context, id shard.NodeID) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	v, err := b.FreshView(ctx)
	if err == nil {
		_, err = v.Node(id)
	}
	if err == nil {
		// It may be this node that goes, and then its own View need never show that.
		_, err = meta.RemoveNode.Call(ctx, b.router, shard.MetaID, &meta.NodeRequest{ID: id})
	}
	return err
}

// ElectPreferred returns once a partition's first replica leads it. It fails with
// fault.ElectionNotNeeded if that one already does.
func (b *clusterOps) ElectPreferred(ctx context.Context, p Partition) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	return b.node.ElectPreferred(ctx, p)
}

// RotateKey replaces the key that fingerprints new IDs, and returns the generations in use, newest first.
func (b *clusterOps) RotateKey(ctx context.Context) ([]idstore.Generation, error) {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return nil, err
	}
	return b.node.RotateKey(acl.Trusted(ctx))
}

// Backup passes to send a consistent copy of every shard. The copy holds every topic, user
// and key, so it takes the right to alter the cluster.
func (b *clusterOps) Backup(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) error {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	ctx, stop := b.WhileAllowed(ctx, acl.Alter, acl.Cluster)
	defer stop()
	return b.node.Backup(ctx, base, send)
}
