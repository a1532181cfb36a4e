package backup

import (
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

// Open returns the manifest of the backup in dir, and the file system through which to read
// its files. It changes nothing.
func Open(fsys vfs.FS, dir string) (*Manifest, vfs.FS, error) {
	m, err := readManifest(fsys, filepath.Join(dir, stagingName))
	if !errors.Is(err, fault.NotFound) {
		return m, stagedView{fsys}, err
	}
	m, err = readManifest(fsys, dir)
	return m, fsys, err
}

// stagedView reads a backup that was committed, and interrupted before all its files had their names.
type stagedView struct{ vfs.FS }

func (v stagedView) OpenFile(path string, flag int) (vfs.File, error) {
	if file, err := v.FS.OpenFile(path+stagedSuffix, flag); !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	return v.FS.OpenFile(path, flag)
}

func (v stagedView) Stat(path string) (fs.FileInfo, error) {
	if info, err := v.FS.Stat(path + stagedSuffix); !errors.Is(err, fs.ErrNotExist) {
		return info, err
	}
	return v.FS.Stat(path)
}

func (v stagedView) List(dir string) ([]string, error) {
	names, err := v.FS.List(dir)
	for i := range names {
		names[i] = strings.TrimSuffix(names[i], stagedSuffix)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func pathOf(dir, name string) string { return filepath.Join(dir, filepath.FromSlash(name)) }

// ReadRange passes size bytes of a file below dir to visit, in one chunk or more. A file that
// lacks them is damaged.
func ReadRange(fsys vfs.FS, dir, name string, offset, size int64, visit func([]byte) error) error {
	path := pathOf(dir, name)
	in, err := vfs.Open(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return &fault.CorruptionError{Path: path, Err: errors.New("the file is missing")}
	} else if err != nil {
		return err
	}
	defer in.Close()
	buf := make([]byte, min(size, ChunkBytes))
	for end := offset + size; ; {
		data := buf[:min(int64(len(buf)), end-offset)]
		if err := vfs.ReadFull(in, data, offset); errors.Is(err, io.ErrUnexpectedEOF) {
			length, _ := in.Size()
			return &fault.CorruptionError{Path: path, Pos: length, Err: errors.New("the file is cut short")}
		} else if err != nil {
			return err
		}
		offset += int64(len(data))
		if err := visit(data); err != nil || offset == end {
			return err
		}
	}
}

// readFile passes the first f.Size bytes of a file below dir to visit, and returns their checksum.
func readFile(fsys vfs.FS, dir string, f File, visit func([]byte) error) (crc uint32, err error) {
	err = ReadRange(fsys, dir, f.Name, 0, f.Size, func(data []byte) error {
		crc = crc32.Update(crc, castagnoli, data)
		return visit(data)
	})
	return crc, err
}

// Read passes a file of the backup in dir to visit, and then checks it against the manifest.
func (f File) Read(fsys vfs.FS, dir string, visit func([]byte) error) error {
	crc, err := readFile(fsys, dir, f, visit)
	if err == nil && crc != f.CRC {
		err = &fault.CorruptionError{Path: pathOf(dir, f.Name), Err: errors.New("its checksum is not the manifest's")}
	}
	return err
}
