package backup

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// manifestBytesMax bounds what Store holds in memory for a server.
const manifestBytesMax = 2<<30 - 1

// Store durably writes to dir, which must be new or empty, the backup that source sends.
// After a failure it removes what it wrote.
func Store(fsys vfs.FS, dir string, source func(send func(Chunk) error) error) (m *Manifest, err error) {
	t, err := newTree(fsys, dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			t.discard(ManifestName)
		}
	}()
	var manifest []byte
	err = source(func(c Chunk) error {
		if c.Name != ManifestName {
			return t.append(c.Name, c.Data)
		}
		if len(c.Data) > manifestBytesMax-len(manifest) {
			return fault.New(fault.LimitReached, "the backup's manifest is larger than 2 GiB")
		}
		manifest = append(manifest, c.Data...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, ManifestName)
	if m, err = decodeManifest(path, manifest); err != nil || !slices.Equal(m.Files, t.files) {
		return nil, errors.Join(fault.New(fault.Damaged, "the backup did not arrive as it was sent; take it again"), err)
	}
	if err := t.sync(); err != nil {
		return nil, err
	}
	return m, vfs.WriteFileAtomic(fsys, path, manifest)
}

// Restore makes dataDir, which must be new or empty, a store with the contents of the backup
// in dir. pace hears of the bytes copied, and its error ends the restore. After a failure
// Restore removes what it wrote.
//
// The result is always a single node. The copy of a cluster's member gets a new cluster ID,
// so that it can never mix with the old cluster's other nodes.
func Restore(fsys vfs.FS, dir, dataDir string, pace func(bytes int64) error) (m *Manifest, err error) {
	if m, err = ReadManifest(fsys, dir); err != nil {
		return nil, err
	}
	// Look before locking, so as to leave no lock file in a directory that is someone else's.
	if _, err := newTree(fsys, dataDir); err != nil {
		return nil, err
	}
	lock, err := datadir.Lock(fsys, dataDir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	t, err := newTree(fsys, dataDir)
	if err != nil {
		return nil, err
	}
	if err := t.restore(m, dir, pace); err != nil {
		t.discard(datadir.IdentityFile, journal.WitnessName, journal.DirName)
		return nil, err
	}
	return m, nil
}

func (t *tree) restore(m *Manifest, dir string, pace func(int64) error) error {
	for _, f := range m.Files {
		err := f.Read(t.fs, dir, func(data []byte) error {
			return errors.Join(t.append(f.Name, data), pace(int64(len(data))))
		})
		if err != nil {
			return err
		}
	}
	cut := new(engine.Cut)
	for _, s := range m.Shards {
		if err := passLostHistory(&s); err != nil {
			return err
		}
		cut.Shards = append(cut.Shards, engine.CutShard{Saved: s})
	}
	if err := t.sync(); err != nil {
		return err
	}
	if err := engine.WriteCut(t.fs, t.root, cut); err != nil {
		return err
	}
	id := datadir.Identity{ClusterID: m.ClusterID, NodeID: m.NodeID, Format: m.Format}
	if m.Member {
		id.ClusterID = datadir.NewClusterID()
	}
	return datadir.Write(t.fs, t.root, id)
}

// passLostHistory keeps a restored shard from giving out again the IDs, epochs and numbers that
// its store gave out after the backup. Clients may still hold those.
func passLostHistory(s *engine.Saved) (err error) {
	s.Index += shard.Leap
	switch s.Spec.Kind {
	case shard.KindMeta:
		s.State, err = meta.Restored(s.State)
	case shard.KindTxn:
		s.State, err = txn.Restored(s.State)
	}
	return err
}
