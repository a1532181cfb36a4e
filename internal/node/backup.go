package node

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

// backupLinkDir holds, within the data directory, hard links to the files of the backup under way.
const backupLinkDir = "backup.links"

// Backup passes to send a consistent copy of every shard, with all that was acknowledged
// before the call. Writes go on meanwhile.
func (n *Node) Backup(ctx context.Context, send func(backup.Chunk) error) (err error) {
	if !n.backingUp.CompareAndSwap(false, true) {
		return fault.New(fault.PolicyViolation, "a backup of this node is already under way")
	}
	defer func() {
		err = errors.Join(err, n.removeBackupLinks())
		n.backingUp.Store(false)
	}()
	ctx, cancel := n.whileOpen(ctx)
	defer cancel()

	m := &backup.Manifest{Taken: n.now().UTC(), ClusterID: n.ClusterID(), NodeID: int32(n.NodeID()), Member: n.Clustered()}
	linkDir := filepath.Join(n.cfg.Dir, backupLinkDir)
	var cut *engine.Cut
	if n.Clustered() {
		cut, err = n.cutMember(ctx, linkDir)
	} else {
		cut, err = n.driver.Cut(ctx, linkDir)
	}
	if err != nil {
		return err
	}
	m.Format = n.driver.Rules() // After the cut, so that nothing in it is newer.
	if err := n.checkCut(ctx, linkDir, cut); err != nil {
		return err
	}
	return backup.Send(n.cfg.FS, linkDir, cut, m, func(c backup.Chunk) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return send(c)
	})
}

// removeBackupLinks also runs at start, since links left by a crash would keep deleted data on disk.
func (n *Node) removeBackupLinks() error {
	return n.cfg.FS.RemoveAll(filepath.Join(n.cfg.Dir, backupLinkDir))
}
