package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

const stateVersion = 1

// state is a log's part of a checkpoint: one byte of version, then this as CBOR.
type state struct {
	Segments   []meta `cbor:"1,keyasint,omitempty"`
	End        int64  `cbor:"2,keyasint,omitempty"`
	Generation uint64 `cbor:"3,keyasint,omitempty"`
	Note       []byte `cbor:"4,keyasint,omitempty"`
}

func (st *state) files() (files []shard.File) {
	for i := range st.Segments {
		files = st.Segments[i].appendFiles(files)
	}
	return files
}

func decodeState(data []byte) (st state, err error) {
	if len(data) == 0 {
		return st, nil
	}
	if data[0] != stateVersion {
		return st, fault.New(fault.NewerFormat, "the list of segments has format version %d and this program reads version %d; run a newer oncelog", data[0], stateVersion)
	}
	if err := shard.Unmarshal(data[1:], &st); err != nil {
		return st, fault.New(fault.Damaged, "the list of segments cannot be read: %v", err)
	}
	end := int64(0)
	for i, m := range st.Segments {
		if m.Base < end || m.End.Offset <= m.Base || m.End.Offset > st.End || m.End.Pos <= 0 || m.Interval <= 0 ||
			m.Indexed < 0 || m.Aborts.Count < 0 || m.Active && i < len(st.Segments)-1 {
			return st, fault.New(fault.Damaged, "the list of segments is inconsistent at %s", m.name(LogSuffix))
		}
		end = m.End.Offset
	}
	return st, nil
}

// Checkpoint captures the log as it is now. The result's Sync returns the bytes to give to Restore.
func (l *Log) Checkpoint() (*shard.Checkpoint, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return nil, l.err
	}
	segments, garbage := slices.Clone(l.segments), slices.Clone(l.garbage)
	st := &state{Segments: make([]meta, len(segments)), End: l.end, Generation: l.generation, Note: l.note}
	for i, s := range segments {
		st.Segments[i] = s.meta
	}
	return &shard.Checkpoint{
		Sync: func() ([]byte, error) {
			if err := l.writeOut(segments, st.Segments); err != nil {
				return nil, err
			}
			if err := l.sync(segments); err != nil {
				return nil, l.fail(err)
			}
			data, err := shard.Marshal(st)
			return append([]byte{stateVersion}, data...), err
		},
		Files: st.files,
		Done: func(durable bool) {
			if durable {
				l.collect(garbage)
			}
		},
	}, nil
}

// writeOut puts in the segments' files all that metas describe. It may be tried again.
func (l *Log) writeOut(segments []*segment, metas []meta) error {
	l.mu.Lock()
	err := l.err
	if err == nil {
		err = l.flush()
	}
	l.mu.Unlock()
	for i := 0; i < len(segments) && err == nil; i++ {
		var n int
		if n, err = segments[i].spillMarks(&metas[i]); n > 0 {
			l.mu.Lock()
			segments[i].spilled(n)
			l.mu.Unlock()
		}
	}
	return err
}

// sync makes durable the segments' files, and every name on the way to them.
func (l *Log) sync(segments []*segment) error {
	created := false
	for _, s := range segments {
		for _, f := range s.files() {
			created = f.unnamed.Swap(false) || created
			if err := f.sync(); err != nil {
				return err
			}
		}
	}
	if !created {
		return nil
	}
	return l.syncDirs(vfs.FS.SyncDir)
}

// syncDirs makes durable the names in the log's directory, and those on the way to it.
func (l *Log) syncDirs(syncDir func(vfs.FS, string) error) error {
	dirs := []string{l.dir}
	parent := filepath.Dir(l.dir)
	if !l.dirDurable.Load() {
		dirs = append(dirs, parent)
		if _, durable := l.pool.syncedDirs.Load(parent); !durable {
			dirs = append(dirs, filepath.Dir(parent))
		}
	}
	for _, dir := range dirs {
		if err := syncDir(l.fs, dir); err != nil {
			return &ioError{fault.Storage, fmt.Errorf("sync %s: %w", dir, err)}
		}
	}
	l.dirDurable.Store(true)
	l.pool.syncedDirs.Store(parent, true)
	return nil
}

// collect deletes the files of segments that no checkpoint lists any more. A hold or a failure
// leaves them for the next checkpoint, and if a crash brings them back, Restore removes them.
func (l *Log) collect(garbage []*segment) {
	l.mu.Lock()
	garbage = slices.DeleteFunc(garbage, func(s *segment) bool { return len(s.holds) > 0 })
	l.mu.Unlock()
	gone := make(map[*segment]bool, len(garbage))
	for _, s := range garbage {
		err := s.remove()
		if gone[s] = err == nil; err != nil {
			l.pool.opts.Log.Warn("cannot delete a segment that is no longer needed", "error", err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.garbage = slices.DeleteFunc(l.garbage, func(s *segment) bool { return gone[s] })
	l.staged = slices.DeleteFunc(l.staged, func(s *segment) bool { return gone[s] })
}

// Restore loads what a checkpoint's Sync returned, or nothing if that is empty. It cuts the
// files back, removes segment files that are not listed, and rebuilds lost indexes. It spares
// the bytes that Hold has been told of.
// A listed segment that is missing or short gives a *fault.CorruptionError.
func (l *Log) Restore(data []byte) error {
	st, err := decodeState(data)
	if err != nil {
		return fmt.Errorf("restore %s: %w", l.dir, err)
	}
	views := l.load(st)
	listed := st.files()
	for _, name := range l.restoreHolds() {
		listed = append(listed, shard.File{Name: name})
	}
	for _, v := range views {
		if err := v.restore(); err != nil {
			return l.fail(err)
		}
	}
	l.mu.Lock()
	l.tidy()
	l.mu.Unlock()
	return l.removeUnlisted(listed)
}

// load adopts a state without looking at the files, and returns a view of each segment.
func (l *Log) load(st state) []view {
	l.disownRewrites()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reset()
	views := make([]view, len(st.Segments))
	for i, m := range st.Segments {
		l.segments = append(l.segments, l.newSegment(m))
		views[i] = l.fileView(l.segments[i])
		l.size += m.End.Pos
	}
	l.end, l.generation, l.note = st.End, st.Generation, st.Note
	l.dirDurable.Store(len(views) > 0)
	return views
}

func (v *view) restore() error {
	s := v.segment
	if err := s.log.cutBackTo(v.End.Pos, max(v.End.Pos, s.heldEnd())); err != nil {
		return err
	}
	if v.Indexed > 0 {
		err := s.seek.cutBack(seekPos(v.Indexed))
		if errors.Is(err, fault.Damaged) {
			err = v.rebuildSeekIndex(err)
		}
		if err != nil {
			return err
		}
	}
	if v.Aborts.Count == 0 {
		return nil
	}
	err := s.txn.cutBack(v.Aborts.Size())
	if errors.Is(err, fault.Damaged) {
		return v.log.rebuildTxnIndex(s, v.AbortsEnd, err)
	}
	return err
}

func (l *Log) removeUnlisted(files []shard.File) error {
	names, err := l.fs.List(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	listed := make(map[string]bool, len(files))
	for _, f := range files {
		listed[f.Name] = true
	}
	for _, name := range names {
		if err == nil && !listed[name] && fileName.MatchString(name) {
			err = l.fs.Remove(filepath.Join(l.dir, name))
		}
	}
	if err != nil {
		return l.fail(&ioError{fault.Storage, fmt.Errorf("restore %s: %w", l.dir, err)})
	}
	return nil
}
