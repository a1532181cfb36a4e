package partition

import (
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// A replica that the journal has left behind keeps its files. It gets the leader's batches
// from its own end on, the runs of IDs newer than its own, and all the rest of the state.

var _ shard.Snapshotter = (*Partition)(nil)

// snapshotBase is what a follower has.
type snapshotBase struct {
	End           int64      `cbor:"1,keyasint,omitempty"`
	IDHorizon     shard.Time `cbor:"2,keyasint,omitempty"`
	ConfigVersion uint64     `cbor:"3,keyasint,omitempty"`
}

// snapshotNote says where a delta's parts begin.
type snapshotNote struct {
	Start      segment.Mark     `cbor:"1,keyasint"`
	OmittedIDs idstore.Omission `cbor:"2,keyasint"`
}

func (s *state) configVersion() uint64 {
	if s.Config == nil {
		return 0
	}
	return s.Config.Version
}

// SnapshotBase implements shard.Snapshotter.
func (p *Partition) SnapshotBase(state []byte) ([]byte, error) {
	s, err := decodeSaved(state)
	if err != nil {
		return nil, err
	}
	base := snapshotBase{ConfigVersion: s.State.configVersion()}
	if base.End, _, err = segment.Outline(s.Log); err != nil {
		return nil, err
	}
	if base.IDHorizon, err = idstore.Horizon(s.IDs); err != nil {
		return nil, err
	}
	return shard.Marshal(&base)
}

// SnapshotDelta implements shard.Snapshotter.
func (p *Partition) SnapshotDelta(dir string, state, follower []byte) (*shard.Delta, error) {
	var base snapshotBase
	s, err := decodeSaved(state)
	if err = errors.Join(err, shard.Unmarshal(follower, &base)); err != nil {
		return nil, err
	}
	end, progress, err := segment.Outline(s.Log)
	if err != nil {
		return nil, err
	}
	// A follower that never saw a tombstone or marker which is gone here would keep
	// the deleted key, or the aborted records, for good.
	if dropped, err := cleaner.DroppedBy(progress); err != nil || dropped > base.End || base.End > end {
		return nil, err
	}
	if base.ConfigVersion != s.State.configVersion() {
		base.IDHorizon = 0 // Deduplication may have been off in between, which forgets every ID.
	}
	if s.State.ForgotAt != 0 {
		base.IDHorizon = 0 // The follower's runs may hold IDs that have been forgotten.
	}

	var note snapshotNote
	var batches, runs []shard.Part
	if batches, note.Start, err = (segment.Image{FS: p.env.FS, Dir: dir, State: s.Log}).Suffix(base.End); err != nil {
		return nil, err
	}
	if runs, note.OmittedIDs, err = (idstore.Image{FS: p.env.FS, Dir: dir, State: s.IDs}).Suffix(base.IDHorizon); err != nil {
		return nil, err
	}
	encoded, err := shard.Marshal(&note)
	return &shard.Delta{Note: encoded, Parts: slices.Concat(batches, runs, s.Queues.Parts())}, err
}

// SnapshotMerge implements shard.Snapshotter.
func (p *Partition) SnapshotMerge(dir string, state []byte, partsDir string, leaderState, encoded []byte) ([]byte, error) {
	var note snapshotNote
	ours, oursErr := decodeSaved(state)
	s, err := decodeSaved(leaderState)
	if err = errors.Join(oursErr, err, shard.Unmarshal(encoded, &note)); err != nil {
		return nil, err
	}
	s.Lost = joinSpans(append(s.Lost, ours.Lost...))
	fs := p.env.FS
	if err := fs.MkdirAll(dir); err != nil {
		return nil, err
	}
	s.Log, err = segment.Image{FS: fs, Dir: dir, State: ours.Log}.Extend(segment.Image{FS: fs, Dir: partsDir, State: s.Log}, note.Start)
	if err != nil {
		return nil, err
	}
	s.IDs, err = idstore.Image{FS: fs, Dir: dir, State: ours.IDs}.Extend(idstore.Image{FS: fs, Dir: partsDir, State: s.IDs}, note.OmittedIDs)
	if err != nil {
		return nil, err
	}
	if err := s.Queues.Adopt(fs, partsDir, dir); err != nil {
		return nil, err
	}
	return s.encode()
}
