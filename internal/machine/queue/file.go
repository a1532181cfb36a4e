package queue

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/inspect"
)

// FileSuffix ends the name of a partition's state file, which holds its queues' items.
const FileSuffix = ".queues"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fileRef is the first Size bytes of a state file. There is none if Size is zero.
type fileRef struct {
	Generation uint64 `cbor:"1,keyasint,omitempty"`
	Size       int64  `cbor:"2,keyasint,omitempty"`
	CRC        uint32 `cbor:"3,keyasint,omitempty"`
	Changes    int    `cbor:"4,keyasint,omitempty"`
}

func (r *fileRef) name() string { return fmt.Sprintf("%020d%s", r.Generation, FileSuffix) }

// stateFile belongs to Restore and to the checkpoint that is under way.
type stateFile struct {
	fileRef
	fs  vfs.FS
	dir string
	// unsure says that the last write may not have become part of a checkpoint.
	unsure   bool
	hasFiles bool
}

// write appends data to the file that ref names, and moves ref on.
func (f *stateFile) write(ref *fileRef, data []byte) (err error) {
	defer func() {
		if vfs.IsNoSpace(err) {
			err = fault.New(fault.DiskFull, "store the state of queues: %v", err)
		}
	}()
	if ref.Size == 0 {
		if err := vfs.MkdirAllSynced(f.fs, f.dir); err != nil {
			return err
		}
	}
	file, err := f.fs.OpenFile(filepath.Join(f.dir, ref.name()), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, ref.Size); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil && ref.Size == 0 {
		err = f.fs.SyncDir(f.dir)
	}
	ref.Size, ref.CRC = ref.Size+int64(len(data)), crc32.Update(ref.CRC, castagnoli, data)
	return err
}

// read returns the file's checked bytes.
func (r *fileRef) read(fsys vfs.FS, dir string) ([]byte, error) {
	if r.Size == 0 {
		return nil, nil
	}
	path := filepath.Join(dir, r.name())
	data, err := vfs.ReadFile(fsys, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, &fault.CorruptionError{Path: path, Err: errors.New("the file is missing")}
	case err != nil:
		return nil, err
	case r.Size < 0 || int64(len(data)) < r.Size:
		return nil, &fault.CorruptionError{Path: path, Pos: int64(len(data)), Err: io.ErrUnexpectedEOF}
	case crc32.Checksum(data[:r.Size], castagnoli) != r.CRC:
		return nil, &fault.CorruptionError{Path: path, Err: errors.New("the checksum of the queues' state is wrong")}
	}
	return data[:r.Size], nil
}

// restore reads the file, cuts it back, and removes those of other generations.
func (f *stateFile) restore() ([]byte, error) {
	data, err := f.read(f.fs, f.dir)
	if err != nil {
		return nil, err
	}
	if f.Size > 0 {
		file, err := f.fs.OpenFile(filepath.Join(f.dir, f.name()), os.O_WRONLY)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(file.Truncate(f.Size), file.Close()); err != nil {
			return nil, err
		}
	}
	return data, f.removeUnlisted()
}

func (f *stateFile) removeUnlisted() error {
	names, err := f.fs.List(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range names {
		if strings.HasSuffix(name, FileSuffix) && (f.Size == 0 || name != f.name()) {
			err = errors.Join(err, f.fs.Remove(filepath.Join(f.dir, name)))
		}
	}
	return err
}

// Files lists the files that a saved state needs. s may be nil, in this and the methods below.
func (s *Saved) Files() []shard.File {
	if s == nil || s.File.Size == 0 {
		return nil
	}
	return []shard.File{{Name: s.File.name(), Size: s.File.Size}}
}

// Parts returns the files as the parts of a snapshot. Replicas write theirs at different times, so they go whole.
func (s *Saved) Parts() (parts []shard.Part) {
	for _, f := range s.Files() {
		parts = append(parts, shard.Part{Name: f.Name, Size: f.Size})
	}
	return parts
}

// Adopt moves a snapshot's Parts into a follower's directory, in place of any file of the same name.
func (s *Saved) Adopt(fsys vfs.FS, partsDir, dir string) error {
	for _, f := range s.Files() {
		if err := fsys.Rename(filepath.Join(partsDir, f.Name), filepath.Join(dir, f.Name)); err != nil {
			return err
		}
	}
	return nil
}

// CheckPart returns a *fault.CorruptionError if a part is the state file, and is damaged.
func (s *Saved) CheckPart(fsys vfs.FS, dir string, part shard.Part) (err error) {
	if s != nil && part.Name == s.File.name() {
		_, err = s.File.read(fsys, dir)
	}
	return err
}

// Verify checks the state file of a partition that is not open, and reports whether it has repaired s. Without
// the file nothing says which records were settled, so each queue goes back to the first that it still needed.
func (s *Saved) Verify(in *inspect.Inspector, dir string) (repaired bool, err error) {
	if s == nil || s.File.Size == 0 {
		return false, nil
	}
	in.Files++
	_, damage := s.File.read(in.FS, dir)
	if err := in.Read(s.File.Size); err != nil || damage == nil {
		return false, err
	}
	path := filepath.Join(dir, s.File.name())
	f := in.Found(path, damage)
	f.Loss = "which records its queues have settled: each goes back to its oldest unsettled or dead record, and gives out all that follow again"
	if !in.Repair {
		return false, nil
	}
	if exists, err := vfs.Exists(in.FS, path); err != nil {
		return false, err
	} else if exists {
		if err := in.SetAside(f, 0, s.File.Size); err != nil {
			return false, err
		}
	}
	for i := range s.Queues {
		q := &s.Queues[i]
		q.Head.Frontier = max(q.Needs, q.Head.Floor)
		*q = savedQueue{Head: q.Head, Needs: q.Needs, History: (&history{horizon: q.Head.LastLease}).encode()}
	}
	s.File, s.Changes = fileRef{Generation: s.File.Generation}, nil
	return true, nil
}
