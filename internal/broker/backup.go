package broker

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// backupLinkDir holds, within the data directory, hard links to the files of the backup under way.
const backupLinkDir = "backup.links"

// Backup passes to send a consistent copy of every shard, with all that was acknowledged
// before the call. Writes go on meanwhile. The copy holds every topic, user and key, so it
// takes the right to alter the cluster.
func (b *Broker) Backup(ctx context.Context, send func(backup.Chunk) error) (err error) {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return err
	}
	cutter, ok := b.driver.(engine.Cutter)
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
	ctx, stop := b.WhileAllowed(ctx, acl.Alter, acl.Cluster)
	defer stop()

	m := &backup.Manifest{Taken: b.now().UTC(), ClusterID: b.ClusterID(), NodeID: int32(b.NodeID()), Member: b.Clustered()}
	linkDir := filepath.Join(b.cfg.Dir, backupLinkDir)
	var cut *engine.Cut
	if member, ok := cutter.(memberCutter); ok {
		cut, err = b.cutMember(ctx, member, linkDir)
	} else {
		cut, err = cutter.Cut(ctx, linkDir)
	}
	if err != nil {
		return err
	}
	m.Format = b.driver.Rules() // After the cut, so that nothing in it is newer.
	if err := b.checkCut(ctx, linkDir, cut); err != nil {
		return err
	}
	return backup.Send(b.cfg.FS, linkDir, cut, m, func(c backup.Chunk) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return send(c)
	})
}

// removeBackupLinks also runs at start, since links left by a crash would keep deleted data on disk.
func (b *Broker) removeBackupLinks() error {
	return b.cfg.FS.RemoveAll(filepath.Join(b.cfg.Dir, backupLinkDir))
}
