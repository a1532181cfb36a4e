package engine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// Cut is every shard of a node as of one position in its journal.
type Cut struct {
	Shards []CutShard `cbor:"1,keyasint"`
}

// CutShard is one shard's state, and the files that go with it.
type CutShard struct {
	Saved Saved        `cbor:"1,keyasint"`
	Files []shard.File `cbor:"2,keyasint,omitempty"`
}

// Cut does the work of Driver.Cut. The driver runs no Create or Forget meanwhile.
func (k *Checkpointer) Cut(ctx context.Context, linkDir string) (*Cut, error) {
	var ids []shard.ID
	for _, e := range k.all(func(extentState) bool { return true }) {
		ids = append(ids, e.Spec.ID)
	}
	return k.CutShards(ctx, linkDir, ids, func(map[shard.ID]uint64) {})
}

// CutShards does the work of Driver.CutShards. The driver runs no Create or Forget meanwhile.
func (k *Checkpointer) CutShards(ctx context.Context, linkDir string, ids []shard.ID, captured func(map[shard.ID]uint64)) (*Cut, error) {
	extents, err := k.lookup(ids)
	if err != nil {
		return nil, err
	}
	cut := new(Cut)
	link := func(c *Capture) error {
		one := CutShard{Saved: c.Saved, Files: c.Files()}
		one.Saved.Raft = nil
		cut.Shards = append(cut.Shards, one)
		return LinkFiles(k.cfg.FS, c.Saved.Spec.Path(k.cfg.Dir), c.Saved.Spec.Path(linkDir), one.Files)
	}
	err = k.submit(ctx, &request{job: func() error {
		captures, failures := k.capture(extents)
		indexes := map[shard.ID]uint64{}
		for _, c := range captures {
			if c.Err == nil {
				indexes[c.Extent.Spec.ID] = c.Saved.Index
			}
		}
		if len(indexes) == len(extents) {
			captured(indexes)
		}
		return firstError(extents, k.store(captures, failures, link))
	}})
	if err != nil {
		return nil, err
	}
	return cut, nil
}

// LinkFiles gives files in one directory the same names in another. It syncs nothing.
func LinkFiles(fsys vfs.FS, from, to string, files []shard.File) error {
	for _, f := range files {
		name := filepath.FromSlash(f.Name)
		target := filepath.Join(to, name)
		if err := fsys.MkdirAll(filepath.Dir(target)); err != nil {
			return err
		}
		if err := fsys.Link(filepath.Join(from, name), target); err != nil {
			return err
		}
	}
	return nil
}

// WriteCut gives dataDir, which has no journal yet, the checkpoints of a cut. The caller has
// put synced copies of the cut's files at dataDir/Spec.Dir/Name. Until WriteCut returns,
// the directory is not fit to open.
func WriteCut(fsys vfs.FS, dataDir string, cut *Cut) error {
	if exists, err := vfs.Exists(fsys, filepath.Join(dataDir, journal.DirName)); err != nil {
		return err
	} else if exists {
		return fmt.Errorf("%s already holds a store", dataDir)
	}
	changes := make([]journal.Change, len(cut.Shards))
	for i, one := range cut.Shards {
		if err := one.Saved.Spec.Check(); err != nil {
			return err
		}
		one.Saved.Term = max(one.Saved.Term, 1)
		changes[i] = one.Saved.change(0, nil)
	}
	j, err := journal.Open(fsys, dataDir, journal.Options{})
	if err != nil {
		return err
	}
	return errors.Join(j.Save(changes...), j.Close())
}

// Inspection is what Inspect found.
type Inspection struct {
	JournalFiles int
	JournalBytes int64
	Shards       []Saved // as last checkpointed, without those removed
	// Pending counts, for each shard, the records that a restart would replay.
	Pending map[shard.ID]int
}

// Inspect checks every checksum of the journal and the checkpoints in a directory that no
// driver has open, and writes nothing. Damage is a *fault.CorruptionError; if the
// checkpoints are whole, the Inspection is returned with it.
func Inspect(fsys vfs.FS, dataDir string) (*Inspection, error) {
	report, damage := journal.Inspect(fsys, dataDir, nil)
	if report == nil {
		return nil, damage
	}
	found := &Inspection{JournalFiles: report.Files, JournalBytes: report.Bytes, Pending: map[shard.ID]int{}}
	from := map[uint64]journal.Pos{}
	for _, c := range report.Checkpoints {
		saved, err := decodeSaved(c)
		if err == nil {
			err = journal.EachRecord(0, c.Tail, func(journal.Pos, journal.Record) error {
				found.Pending[saved.Spec.ID]++
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
		if !saved.Removed {
			found.Shards, from[c.Shard] = append(found.Shards, saved), c.From
		}
	}
	if report.Files > 0 {
		_, damage = journal.Inspect(fsys, dataDir, func(pos journal.Pos, r journal.Record) error {
			if start, ok := from[r.Shard]; ok && pos >= start {
				found.Pending[shard.ID(r.Shard)]++
			}
			return nil
		})
	}
	return found, damage
}
