package cluster

import (
	"context"
	"errors"
	"io/fs"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

// Cut implements shard.Cutter. Each shard is cut at the last entry that this node has applied.
func (d *Driver) Cut(ctx context.Context, linkDir string) (*shard.Cut, error) {
	if err := d.lockMembers(); err != nil {
		return nil, err
	}
	defer d.membersMu.Unlock()
	return d.keeper.Cut(ctx, linkDir)
}

// States checkpoints shards that have no files, and returns them as Cut would.
func (d *Driver) States(ctx context.Context, ids []shard.ID) (map[shard.ID]shard.Saved, error) {
	states := map[shard.ID]shard.Saved{}
	err := d.keeper.Visit(ctx, ids, func(c *shard.Capture) error {
		saved := c.Saved
		saved.Raft = nil
		states[saved.Spec.ID] = saved
		return nil
	})
	if err != nil {
		return nil, err
	}
	return states, nil
}

// CheckDiskFile checks the file that a member keeps apart from its shards, if there is one.
func CheckDiskFile(fsys vfs.FS, dataDir string) error {
	if _, err := readDiskFile(fsys, dataDir); !errors.Is(err, fs.ErrNotExist) && err != nil {
		return err
	}
	_, err := readRecoveryFile(shard.Config{FS: fsys, Dir: dataDir})
	return err
}
