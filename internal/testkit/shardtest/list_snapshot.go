package shardtest

import (
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

var _ shard.Snapshotter = (*List)(nil)

// SnapshotBase implements shard.Snapshotter. A list's state is the size of its file.
func (l *List) SnapshotBase(state []byte) ([]byte, error) { return state, nil }

// SnapshotDelta implements shard.Snapshotter.
func (l *List) SnapshotDelta(_ string, state, base []byte) (*shard.Delta, error) {
	var ours, theirs int64
	if shard.Unmarshal(state, &ours) != nil || shard.Unmarshal(base, &theirs) != nil || theirs > ours {
		return nil, nil
	}
	return &shard.Delta{Parts: []shard.Part{{Name: ListFile, Offset: theirs, Size: ours - theirs}}}, nil
}

// SnapshotMerge implements shard.Snapshotter.
func (l *List) SnapshotMerge(dir string, state []byte, partsDir string, leaderState, _ []byte) ([]byte, error) {
	var size int64
	if err := shard.Unmarshal(state, &size); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, ListFile)
	own, err := vfs.ReadFile(l.env.FS, path)
	if err != nil {
		return nil, err
	}
	rest, err := vfs.ReadFile(l.env.FS, filepath.Join(partsDir, ListFile))
	if err == nil {
		err = l.env.FS.Remove(path) // It is a link to the live file.
	}
	if err != nil {
		return nil, err
	}
	return leaderState, vfs.WriteFile(l.env.FS, path, append(own[:size], rest...))
}
