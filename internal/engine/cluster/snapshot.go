package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// scratchDirName holds the links and the copies of snapshots under way. Open empties it.
	scratchDirName = "snapshots"
	chunkBytes     = 256 << 10
)

// offer opens a snapshot. The follower answers with a verdict.
type offer struct {
	Spec  shard.Spec `cbor:"1,keyasint"`
	To    member     `cbor:"2,keyasint"`
	Term  uint64     `cbor:"3,keyasint"`
	Whole bool       `cbor:"4,keyasint,omitempty"`
	Bytes int64      `cbor:"5,keyasint,omitempty"` // about what the shard's files take
}

// verdict answers an offer, and then a manifest with its parts.
type verdict struct {
	Refusal *fault.Error `cbor:"1,keyasint,omitempty"`
	Base    []byte       `cbor:"2,keyasint,omitempty"` // from SnapshotBase
	// BytesMax, if set, is the most that the shard's files may take on the follower.
	BytesMax *int64 `cbor:"3,keyasint,omitempty"`
}

func (v verdict) err() error {
	if v.Refusal == nil {
		return nil
	}
	return v.Refusal
}

// manifest precedes the parts' bytes.
type manifest struct {
	Saved engine.Saved `cbor:"1,keyasint"`
	Parts []shard.Part `cbor:"2,keyasint,omitempty"`
	Delta bool         `cbor:"3,keyasint,omitempty"`
	Note  []byte       `cbor:"4,keyasint,omitempty"`

	bytes int64 // of all the checkpoint's files
}

func (d *Driver) scratchRoot() string { return filepath.Join(d.cfg.Dir, scratchDirName) }

func (d *Driver) newScratch() (string, error) {
	dir := filepath.Join(d.scratchRoot(), fmt.Sprintf("%d-%d", d.journal.End(), d.scratch.Add(1)))
	if err := d.cfg.FS.RemoveAll(dir); err != nil {
		return "", err
	}
	return dir, d.cfg.FS.MkdirAll(dir)
}

func (d *Driver) dropScratch(dir string) {
	if err := d.cfg.FS.RemoveAll(dir); err != nil && d.life.Err() == nil {
		d.cfg.Log.Warn("a snapshot's files remain until a restart", "error", err)
	}
}

// clearScratch leaves everything if a replica has stopped, since its checkpoint may still name a directory there.
func (d *Driver) clearScratch() error {
	for _, r := range d.replicas.Sorted() {
		if r.failure() != nil {
			return nil
		}
	}
	return d.cfg.FS.RemoveAll(d.scratchRoot())
}

// pin checkpoints a shard, and links the checkpoint's files into dir.
func (d *Driver) pin(ctx context.Context, spec shard.Spec, dir string) (saved engine.Saved, files []shard.File, err error) {
	err = d.checkpointer.Visit(ctx, []shard.ID{spec.ID}, func(c *engine.Capture) error {
		saved, files = c.Saved, c.Files()
		return engine.LinkFiles(d.cfg.FS, spec.Path(d.cfg.Dir), dir, files)
	})
	return saved, files, err
}

// syncTree makes durable every name in dir and below, and dir's own up to the data directory.
func (d *Driver) syncTree(dir string) error {
	dirs := map[string]bool{}
	var order []string
	add := func(dir string) {
		for ; !dirs[dir] && len(dir) >= len(filepath.Clean(d.cfg.Dir)); dir = filepath.Dir(dir) {
			dirs[dir], order = true, append(order, dir)
		}
	}
	add(dir)
	err := vfs.Walk(d.cfg.FS, dir, func(path string, _ int64) error {
		add(filepath.Dir(path))
		return nil
	})
	for _, dir := range order {
		if err == nil {
			err = d.cfg.FS.SyncDir(dir)
		}
	}
	return err
}

// unstage replaces a shard's files with the staged ones. They are linked and not moved,
// so that it can start over after a crash, until the checkpoint no longer names them.
func (d *Driver) unstage(h *engine.Extent, saved engine.Saved, s savedRaft) error {
	from, to := filepath.Join(d.scratchRoot(), filepath.FromSlash(s.Staged)), h.Spec.Path(d.cfg.Dir)
	var files []shard.File
	err := vfs.Walk(d.cfg.FS, from, func(path string, _ int64) error {
		name, err := filepath.Rel(from, path)
		files = append(files, shard.File{Name: filepath.ToSlash(name)})
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return &fault.CorruptionError{Path: from, Err: errors.New("a snapshot's files are missing")}
	}
	for _, step := range []func() error{
		func() error { return d.cfg.FS.RemoveAll(to) },
		func() error { return d.cfg.FS.MkdirAll(to) },
		func() error { return engine.LinkFiles(d.cfg.FS, from, to, files) },
		func() error { return d.syncTree(to) },
	} {
		if err == nil {
			err = step()
		}
	}
	if err != nil {
		return err
	}
	s.Staged = ""
	saved.Raft = encode(s)
	return d.checkpointer.Amend(h, saved)
}
