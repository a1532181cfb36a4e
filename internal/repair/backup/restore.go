package backup

import (
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// Restore makes dataDir, which must be new or empty, a store with the contents of the backup
// in dir. pace hears of the bytes copied, and its error ends the restore. After a failure
// Restore removes what it wrote.
//
// The result is always a single node. The copy of a cluster gets a new cluster ID,
// so that it can never mix with the old cluster's other nodes.
func Restore(fsys vfs.FS, dir, dataDir string, pace func(bytes int64) error) (*Manifest, error) {
	m, files, err := Open(fsys, dir)
	if err != nil {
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
	if err := t.restore(m, files, dir, pace); err != nil {
		t.discard(datadir.IdentityFile, journal.WitnessName, journal.DirName)
		if now, _, _ := Open(fsys, dir); now != nil && !slices.Equal(now.Files, m.Files) {
			err = fault.New(fault.Busy, "a newer backup replaced the one in %s while it was being restored; restore it again", dir)
		}
		return nil, err
	}
	return m, nil
}

func (t *tree) restore(m *Manifest, files vfs.FS, dir string, pace func(int64) error) error {
	for _, f := range m.Files {
		err := f.Read(files, dir, func(data []byte) error {
			return errors.Join(t.append(f.Name, data), pace(int64(len(data))))
		})
		if err != nil {
			return err
		}
	}
	cut, unused := new(engine.Cut), lostOffsetsMax(time.Since(m.Taken))
	for _, s := range m.Shards {
		if err := passLostHistory(&s, unused); err != nil {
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

// lostOffsetsMax is more offsets than a partition can have given out since a backup of some age.
// It grows with the age, so that a second restore of one backup also passes what the first gave out.
func lostOffsetsMax(age time.Duration) int64 {
	const (
		perOffset = 250 * time.Nanosecond
		// ageMax keeps offsets exact as JSON numbers, whatever the clock says.
		ageMax = 20 * 365 * 24 * time.Hour
	)
	return shard.Leap + int64(min(max(age, 0), ageMax)/perOffset)
}

// passLostHistory keeps a restored shard from giving out again the IDs, epochs and offsets that
// its store gave out after the backup. Clients may still hold those.
func passLostHistory(s *engine.Saved, unusedOffsets int64) (err error) {
	s.Index += shard.Leap
	switch s.Spec.Kind {
	case shard.KindMeta:
		s.State, err = meta.Restored(s.State)
	case shard.KindPartition:
		s.State, err = partition.Restored(s.State, unusedOffsets)
	case shard.KindTxn:
		s.State, err = txn.Restored(s.State)
	}
	return err
}
