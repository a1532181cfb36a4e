package idstore

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	stateVersion = 1
	// inlineMax is the most entries that a checkpoint carries in its state.
	// That spares a quiet shard a file and a sync for each checkpoint.
	inlineMax = 384
)

// state follows the version byte. The checkpoint that holds it has the checksum.
type state struct {
	Mark   stamp                `cbor:"1,keyasint,omitempty"`
	Newest Generation           `cbor:"2,keyasint,omitempty"`
	Used   map[Generation]stamp `cbor:"3,keyasint,omitempty"`
	Runs   []runRef             `cbor:"4,keyasint,omitempty"` // oldest first
	Inline []byte               `cbor:"5,keyasint,omitempty"`
}

type runRef struct {
	Seq uint64 `cbor:"1,keyasint"`
	CRC uint32 `cbor:"2,keyasint"`
}

// Checkpoint captures the store as shard.Machine's Checkpoint does, with Sync, Files and
// Done all set. The shard calls each from its own, and keeps the state inside its own.
func (s *Store) Checkpoint() (*shard.Checkpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	maps.DeleteFunc(s.used, func(g Generation, _ stamp) bool { return !s.inUse(g) })
	st := state{Mark: s.mark, Newest: s.newest, Used: maps.Clone(s.used)}
	if s.active != nil && s.active.entries <= inlineMax && s.active.homes <= 2*inlineMax {
		for _, slot := range s.active.slots {
			if slot.at != absent {
				st.Inline = le.AppendUint64(slot.f.Append(st.Inline), uint64(slot.at))
			}
		}
	} else {
		s.freeze()
	}
	s.startSealing()
	s.serial++
	serial, layers := s.serial, slices.Clone(s.layers)
	// Only a run that the last durable checkpoint lists is known to have a durable name.
	named := true
	for _, l := range layers {
		named = named && l.listed == s.durable && s.durable == serial-1
		l.listed = serial
	}
	return &shard.Checkpoint{
		Sync: func() ([]byte, error) { return s.syncState(st, layers, named) },
		Files: func() []shard.File {
			files := make([]shard.File, len(layers))
			for i, l := range layers {
				files[i] = shard.File{Name: path.Join(Dir, runName(l.run.seq)), Size: l.run.size()}
			}
			return files
		},
		Done: func(durable bool) {
			if durable {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.durable = serial
				s.sweep()
			}
		},
	}, nil
}

func (s *Store) syncState(st state, layers []*layer, named bool) ([]byte, error) {
	if err := s.awaitSealed(layers); err != nil {
		return nil, err
	}
	for _, l := range layers {
		st.Runs = append(st.Runs, runRef{l.run.seq, l.run.crc})
	}
	if !named {
		if err := s.syncDirs(); err != nil {
			return nil, err
		}
	}
	body, err := shard.Marshal(&st)
	return append([]byte{stateVersion}, body...), err
}

func (s *Store) awaitSealed(layers []*layer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range layers {
		for l.run == nil {
			if s.err != nil {
				return s.err
			}
			if !s.sealing {
				return fault.New(fault.DiskFull, "no room to write remembered IDs to %s; free some space", s.dir)
			}
			s.changed.Wait()
		}
	}
	return nil
}

// syncDirs syncs the store's directory and, once, each above it up to the data directory.
// Checkpoints come one at a time, so rooted needs no lock.
func (s *Store) syncDirs() error {
	dirs := 1
	if !s.rooted {
		dirs = strings.Count(path.Join(s.env.Spec.Dir, Dir), "/") + 2
	}
	for dir := s.dir; dirs > 0; dir, dirs = filepath.Dir(dir), dirs-1 {
		if err := s.env.FS.SyncDir(dir); err != nil {
			return err
		}
	}
	s.rooted = true
	return nil
}

func decodeState(data []byte) (st state, err error) {
	if len(data) == 0 {
		return st, nil
	}
	if data[0] != stateVersion {
		return st, fault.New(fault.NewerFormat, "remembered IDs have format version %d, and this release reads %d; upgrade oncelog", data[0], stateVersion)
	}
	if err := shard.Unmarshal(data[1:], &st); err != nil {
		return st, fault.New(fault.Damaged, "the checkpoint's remembered IDs cannot be decoded: %v", err)
	}
	if st.Mark < 0 || len(st.Inline)%slotBytes != 0 || len(st.Inline) > inlineMax*slotBytes {
		return st, fault.New(fault.Damaged, "the checkpoint's remembered IDs are malformed")
	}
	return st, nil
}

// Restore loads a checkpoint's state, or starts empty if there is none, and deletes
// the files in Dir that it does not list. It replaces whatever the store held.
func (s *Store) Restore(data []byte) error {
	st, err := decodeState(data)
	if err != nil {
		return err
	}
	s.stopWork()
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.reset()
	s.stop, s.rooted, s.durable = make(chan struct{}), false, s.serial
	s.closing.Store(false)
	if err == nil {
		err = s.load(st)
	}
	if err != nil {
		s.err = err
	}
	return err
}

func (s *Store) load(st state) error {
	s.mark, s.newest, s.used = st.Mark, st.Newest, st.Used
	listed := map[string]bool{}
	for _, ref := range st.Runs {
		name := runName(ref.Seq)
		r, err := openRun(s.env.FS, filepath.Join(s.dir, name), ref.Seq, s.pool)
		if errors.Is(err, fs.ErrNotExist) {
			return fault.New(fault.Damaged, "%s is missing; restore it from a backup or from another replica", filepath.Join(s.dir, name))
		} else if err != nil {
			return err
		}
		s.ordered++
		s.layers = append(s.layers, &layer{run: r, order: s.ordered, listed: s.durable})
		if r.crc != ref.CRC {
			return r.damaged(0, errors.New("it is not the run that the checkpoint lists"))
		}
		listed[name] = true
		s.nextRun = max(s.nextRun, ref.Seq+1)
	}
	names, err := s.env.FS.List(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range names {
		if strings.HasSuffix(name, RunSuffix) && !listed[name] {
			if err := s.env.FS.Remove(filepath.Join(s.dir, name)); err != nil {
				return fmt.Errorf("remove a run that no checkpoint lists: %w", err)
			}
		}
	}
	for b := st.Inline; len(b) > 0; b = b[slotBytes:] {
		at := stamp(le.Uint64(b[FingerprintBytes:]))
		if at == absent || at < tombstone {
			return fault.New(fault.Damaged, "the checkpoint holds an ID with no commit time")
		}
		if err := s.put(ReadFingerprint(b), at); err != nil {
			return err
		}
	}
	return nil
}
