package cluster

import (
	"context"
	"errors"
	"io/fs"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// Cut implements engine.Driver. Each shard is cut at the last entry that this node has applied.
func (d *Driver) Cut(ctx context.Context, linkDir string) (*engine.Cut, error) {
	if err := d.lockMembers(); err != nil {
		return nil, err
	}
	defer d.membersMu.Unlock()
	return d.checkpointer.Cut(ctx, linkDir)
}

// CutShards implements engine.Driver.
func (d *Driver) CutShards(ctx context.Context, linkDir string, ids []shard.ID, captured func(map[shard.ID]uint64)) (*engine.Cut, error) {
	if err := d.lockMembers(); err != nil {
		return nil, err
	}
	defer d.membersMu.Unlock()
	return d.checkpointer.CutShards(ctx, linkDir, ids, captured)
}

// CheckDiskFile checks the file that a member keeps apart from its shards, if there is one.
func CheckDiskFile(fsys vfs.FS, dataDir string) error {
	if _, err := readDiskFile(fsys, dataDir); !errors.Is(err, fs.ErrNotExist) && err != nil {
		return err
	}
	_, err := readRecoveryFile(engine.Config{FS: fsys, Dir: dataDir})
	return err
}
