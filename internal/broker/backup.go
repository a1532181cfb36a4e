package broker

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/acl"
	"github.com/oncelog/oncelog/internal/backup"
	"github.com/oncelog/oncelog/internal/fault"
	"github.com/oncelog/oncelog/internal/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// backupLinkDir holds, within the data directory, hard links to the files of the backup under way.
const backupLinkDir = "backup.links"

// Backup passes to send a copy of every shard on this node, as of one position in its journal.
// Writes go on meanwhile. The copy holds every topic, user and key, so it takes the right to
// alter the cluster.
func (b *Broker) Backup(ctx context.Context, send func(backup.Chunk) error) (err error) {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	cutter, ok := b.driver.(shard.Cutter)
	if !ok {
		return fault.New(fault.Unsupported, "this node cannot be backed up while it runs")
	}
	if !b.backingUp.CompareAndSwap(false, true) {
		return fault.New(fault.PolicyViolation, "a backup of this node is already under way")
	}
	defer func() {
		err = errors.Join(err, b.removeBackupLinks())
		b.backingUp.Store(false)
	}()
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()

	m := &backup.Manifest{Taken: b.now().UTC(), ClusterID: b.ClusterID(), NodeID: int32(b.NodeID()), Member: b.Clustered()}
	linkDir := filepath.Join(b.cfg.Dir, backupLinkDir)
	cut, err := cutter.Cut(ctx, linkDir)
	if err == nil && b.Clustered() {
		err = b.makeAlone(cut)
	}
	if err != nil {
		return err
	}
	return backup.Send(b.cfg.FS, linkDir, cut, m, func(c backup.Chunk) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return send(c)
	})
}

// makeAlone turns a member's cut into a single node's, which can be restored without the others.
func (b *Broker) makeAlone(cut *shard.Cut) error {
	held := map[shard.ID]*shard.Saved{}
	for i := range cut.Shards {
		if saved := &cut.Shards[i].Saved; saved.Index > 0 {
			held[saved.Spec.ID] = saved
		}
	}
	wanted := []shard.Spec{meta.Spec}
	if saved := held[shard.MetaID]; saved != nil {
		var err error
		if saved.State, wanted, err = meta.Alone(saved.State, b.NodeID()); err != nil {
			return err
		}
	}
	if missing := slices.DeleteFunc(wanted, func(s shard.Spec) bool { return held[s.ID] != nil }); len(missing) > 0 {
		return fault.New(fault.PolicyViolation, "node %d has no copy of %d of the cluster's shards, such as %s, so its backup would lack them; "+
			"back up a node that holds every shard, or try again if they are new", b.NodeID(), len(missing), missing[0])
	}
	return nil
}

// removeBackupLinks also runs at start, since links left by a crash would keep deleted data on disk.
func (b *Broker) removeBackupLinks() error {
	return b.cfg.FS.RemoveAll(filepath.Join(b.cfg.Dir, backupLinkDir))
}
