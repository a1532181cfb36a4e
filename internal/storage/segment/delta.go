package segment

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// Image is a checkpoint of a log, with its files in Dir. None of them is changed in place.
// Replicas cut their segments at different offsets but store the same batches, so one can
// extend its image with what another has from its end on.
type Image struct {
	FS    vfs.FS
	Dir   string
	State []byte
}

// Outline returns one past the last batch ever appended to a checkpoint's log, and the log's note.
func Outline(data []byte) (end int64, note []byte, err error) {
	st, err := decodeState(data)
	return st.End, st.Note, err
}

// Suffix returns the parts of the files that hold the batches from offset on. The first
// may be the tail of a segment, which starts at the boundary that is returned.
func (im Image) Suffix(offset int64) (parts []shard.Part, start Mark, err error) {
	st, err := decodeState(im.State)
	if err != nil {
		return nil, start, err
	}
	for _, m := range st.Segments {
		if m.End.Offset <= offset {
			continue
		}
		for _, f := range m.appendFiles(nil) {
			part := shard.Part{Name: f.Name, Size: f.Size}
			switch {
			case m.Base >= offset:
			case f.Name == m.name(SeekSuffix):
				continue
			case f.Name == m.name(LogSuffix):
				if start, err = im.boundary(m, offset); err != nil {
					return nil, start, err
				}
				part.Offset, part.Size = start.Pos, f.Size-start.Pos
			}
			parts = append(parts, part)
		}
	}
	return parts, start, nil
}

func (im Image) boundary(m meta, offset int64) (Mark, error) {
	l := New(im.FS, im.Dir, NewPool(PoolOptions{ReadOnly: true}))
	defer l.Close()
	l.segments = []*segment{l.newSegment(m)}
	v := l.fileView(l.segments[0])
	at, _, err := v.seekOffset(offset)
	return at, err
}

// Extend adds to the image the Suffix that another replica took from the image's end, and
// returns the new state. other's Dir holds the parts, which it uses up. It syncs what it
// writes, but no directory.
func (im Image) Extend(other Image, start Mark) ([]byte, error) {
	st, err := decodeState(im.State)
	if err != nil {
		return nil, err
	}
	theirs, err := decodeState(other.State)
	if err != nil {
		return nil, err
	}
	if theirs.End < st.End {
		return nil, fmt.Errorf("a log that ends at %d cannot extend one that ends at %d", theirs.End, st.End)
	}
	for _, m := range theirs.Segments {
		switch {
		case m.End.Offset <= st.End:
			continue
		case m.Base < st.End:
			m, err = im.copyTail(other, m, start, st.End)
		default:
			for _, f := range m.appendFiles(nil) {
				err = cmp.Or(err, im.FS.Rename(filepath.Join(other.Dir, f.Name), filepath.Join(im.Dir, f.Name)))
			}
		}
		if err != nil {
			return nil, err
		}
		if n := len(st.Segments); n > 0 {
			st.Segments[n-1].Active = false
		}
		st.Segments = append(st.Segments, m)
	}
	// The note stays: what this replica has compacted is its own affair.
	st.End, st.Generation = theirs.End, max(st.Generation, theirs.Generation)
	data, err := shard.Marshal(&st)
	return append([]byte{stateVersion}, data...), err
}

// copyTail makes the tail of another replica's segment a segment of its own, starting at
// base. The tail needs new indexes, and is checked on the way.
func (im Image) copyTail(other Image, whole meta, start Mark, base int64) (meta, error) {
	l := New(im.FS, im.Dir, NewPool(PoolOptions{}))
	defer l.Close()
	s := l.newSegment(newMeta(base, 0, whole.Interval))
	l.segments = []*segment{s}
	s.FirstAppend, s.LastAppend, s.Active = whole.FirstAppend, whole.LastAppend, whole.Active

	path := filepath.Join(other.Dir, whole.name(LogSuffix))
	end, err := indexTail(other.FS, path, whole.End.Pos-start.Pos, start, s)
	if err == nil && end != whole.End {
		err = &fault.CorruptionError{Path: path, Err: errChain}
	}
	if err == nil {
		err = im.FS.Rename(path, s.log.path)
	}
	if err == nil && whole.Aborts.Count > 0 {
		err = copyAborts(other.FS, filepath.Join(other.Dir, whole.name(TxnSuffix)), whole.Aborts, s)
	}
	if err == nil {
		err = s.txn.sync()
	}
	return s.meta, err // Its marks go to a file with the next checkpoint.
}

// indexTail accounts in s for the batches in a file, and returns the boundary after them.
func indexTail(fsys vfs.FS, path string, size int64, at Mark, s *segment) (Mark, error) {
	f, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return at, err
	}
	defer f.Close()
	var buf []byte
	for want := int64(scanBytes); s.End.Pos < size; {
		if want = min(want, size-s.End.Pos); int64(cap(buf)) < want {
			buf = make([]byte, want)
		}
		data, from := buf[:want], s.End.Pos
		if err := vfs.ReadFull(f, data, from); err != nil {
			return at, err
		}
		for b := range batch.All(data) {
			if _, err := batch.Check(b); err != nil || b.BaseOffset() < s.End.Offset {
				return at, &fault.CorruptionError{Path: path, Pos: s.End.Pos, Err: cmp.Or(err, errChain)}
			}
			s.add(b)
			at = at.after(b)
		}
		if s.End.Pos > from {
			continue
		}
		// The next batch is larger than the buffer.
		if batch.CheckHeader(data) != nil || int64(batch.Batch(data).Size()) > size-from {
			return at, &fault.CorruptionError{Path: path, Pos: from, Err: errCutShort}
		}
		want = int64(batch.Batch(data).Size())
	}
	return at, nil
}

// copyAborts gives s the entries of a transaction index whose markers it holds.
func copyAborts(fsys vfs.FS, path string, sum txnindex.Sum, s *segment) error {
	f, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	index := txnindex.Index{File: f, Sum: sum}
	entries, _, err := index.Collect(nil, s.Base, s.End.Offset+1)
	err = cmp.Or(index.Check(), err)
	for i := 0; err == nil && i < len(entries); i++ {
		err = s.appendAbort(entries[i])
	}
	return errors.Join(err, f.Close())
}
