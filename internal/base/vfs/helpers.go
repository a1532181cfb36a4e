package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"
)

// ErrLocked is what Lock returns while another holder has the lock.
var ErrLocked = errors.New("locked by another process")

// Direct is an OpenFile flag that bypasses the page cache where the system can, and is
// otherwise ignored. Offsets, lengths and memory must be multiples of BlockBytes.
const Direct = 1 << 30

// BlockBytes is the alignment that Direct needs.
const BlockBytes = 4096

// TempSuffix ends the name of a file that WriteFileAtomic has not finished.
const TempSuffix = ".tmp"

// AlignedBuffer returns n zero bytes that start on a multiple of BlockBytes.
func AlignedBuffer(n int) []byte {
	b := make([]byte, n+BlockBytes)
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % BlockBytes)
	return b[skip : skip+n : skip+n]
}

// Open opens a file for reading.
func Open(fsys FS, path string) (File, error) { return fsys.OpenFile(path, os.O_RDONLY) }

// Create makes an empty file, replacing the contents of any that has the name.
func Create(fsys FS, path string) (File, error) {
	return fsys.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
}

// Exists reports whether path names a file or directory.
func Exists(fsys FS, path string) (bool, error) {
	_, err := fsys.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// ReadFull fills p from off, or returns io.ErrUnexpectedEOF if the file ends first.
func ReadFull(f io.ReaderAt, p []byte, off int64) error {
	n, err := f.ReadAt(p, off)
	switch {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	}
	return err
}

// ReadFile returns all of a file.
func ReadFile(fsys FS, path string) ([]byte, error) {
	f, err := Open(fsys, path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	if err := ReadFull(f, data, 0); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return data, nil
}

// WriteFile writes and syncs a file's contents. It does not sync the name.
func WriteFile(fsys FS, path string, data []byte) error {
	f, err := Create(fsys, path)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// WriteFileAtomic durably replaces a file. A crash leaves the old contents or
// the new, and perhaps a file whose name ends in TempSuffix.
func WriteFileAtomic(fsys FS, path string, data []byte) error {
	temp := path + TempSuffix
	err := WriteFile(fsys, temp, data)
	if err == nil {
		err = fsys.Rename(temp, path)
	}
	if err != nil {
		_ = fsys.Remove(temp) // Only to free its space: the next attempt overwrites it.
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// MkdirAllSynced creates dir and any missing parents, and makes their names durable.
// It syncs dir's parent even if dir exists, since whoever made it may not have, unless
// the parent cannot be read, as one of mode 0711 cannot by other users.
func MkdirAllSynced(fsys FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if parent == dir {
		return nil
	}
	exists, err := Exists(fsys, parent)
	if err == nil && !exists {
		err = MkdirAllSynced(fsys, parent)
	}
	if err == nil {
		exists, err = Exists(fsys, dir)
	}
	if err == nil {
		err = fsys.MkdirAll(dir)
	}
	if err != nil {
		return err
	}
	if err = fsys.SyncDir(parent); exists && errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// Walk calls visit for each file below dir, in order of name.
func Walk(fsys FS, dir string, visit func(path string, size int64) error) error {
	names, err := fsys.List(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		info, err := fsys.Stat(path)
		switch {
		case err != nil:
		case info.IsDir():
			err = Walk(fsys, path, visit)
		default:
			err = visit(path, info.Size())
		}
		// A running store removes files as we go.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
