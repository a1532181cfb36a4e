package node

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/shard"
)

// backupLinkDir holds, within the data directory, hard links to the files of the backup under way.
const backupLinkDir = "backup.links"

var (
	errBackingUp = fault.New(fault.PolicyViolation, "a backup of this node is already under way")
	// errUpgraded refuses a member's cut that may hold claims, which nothing keeps in step for it.
	errUpgraded = fault.New(fault.Busy, "the cluster finished its upgrade during the backup; try again")
)

// Backup passes to send a consistent copy of every shard, with all that was acknowledged
// before the call. Writes go on meanwhile.
func (n *Node) Backup(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) (err error) {
	if err := base.CheckCluster(n.ClusterID()); err != nil {
		return err
	}
	ctx, cancel := n.whileOpen(ctx)
	defer cancel()
	if n.Clustered() && n.driver.Rules() >= shard.Rules2 {
		return n.backUpCluster(ctx, base, send)
	}
	if !n.backingUp.CompareAndSwap(false, true) {
		return errBackingUp
	}
	defer func() {
		err = errors.Join(err, n.removeBackupLinks())
		n.backingUp.Store(false)
	}()

	m := &backup.Manifest{Taken: n.now().UTC(), ClusterID: n.ClusterID(), NodeID: int32(n.NodeID()), Member: n.Clustered()}
	linkDir := n.linkDir()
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
	if n.Clustered() && m.Format >= shard.Rules2 {
		return errUpgraded
	}
	if err := n.checkCut(ctx, linkDir, cut); err != nil {
		return err
	}
	return backup.Send(ctx, linkedFiles{n}, cut, m, base, send)
}

// linkedFiles implements backup.Files.
type linkedFiles struct{ n *Node }

func (l linkedFiles) Sum(ctx context.Context, _ shard.ID, name string, size int64) (backup.Sum, error) {
	return backup.SumFile(ctx, l.n.cfg.FS, l.n.linkDir(), name, size)
}

func (l linkedFiles) Read(_ context.Context, _ shard.ID, name string, offset, size int64) (data []byte, err error) {
	err = backup.ReadRange(l.n.cfg.FS, l.n.linkDir(), name, offset, size, func(chunk []byte) error { data = chunk; return nil })
	return data, err
}

// removeBackupLinks also runs at start, since links left by a crash would keep deleted data on disk.
func (n *Node) removeBackupLinks() error {
	return n.cfg.FS.RemoveAll(n.linkDir())
}

func (n *Node) linkDir() string { return filepath.Join(n.cfg.Dir, backupLinkDir) }
