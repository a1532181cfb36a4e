package vfs

import (
	"io"
	"io/fs"
	"os"
	"slices"
)

// Records may be private, so other users of the machine cannot read them.
const (
	FileMode = 0o600
	DirMode  = 0o700
)

// OS returns the operating system's file system.
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) OpenFile(path string, flag int) (File, error) {
	f, err := openFile(path, flag&^Direct)
	if err != nil {
		return nil, err
	}
	if flag&Direct != 0 {
		bypassCache(f)
	}
	return osFile{f}, nil
}

func (osFS) List(dir string) ([]string, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	names, err := d.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

func (osFS) Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, FileMode)
	if err != nil {
		return nil, err
	}
	if err := lockFile(f); err != nil {
		f.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}

func (osFS) Space(path string) (Space, error) {
	s, err := space(path)
	return s, PathError("statfs", path, err)
}

func (osFS) MkdirAll(path string) error            { return os.MkdirAll(path, DirMode) }
func (osFS) Stat(path string) (fs.FileInfo, error) { return os.Stat(path) }
func (osFS) Rename(from, to string) error          { return rename(from, to) }
func (osFS) Link(from, to string) error            { return os.Link(from, to) }
func (osFS) Remove(path string) error              { return os.Remove(path) }
func (osFS) RemoveAll(path string) error           { return os.RemoveAll(path) }
func (osFS) SyncDir(dir string) error              { return syncDir(dir) }

type osFile struct{ f *os.File }

func (f osFile) ReadAt(p []byte, off int64) (int, error)  { return f.f.ReadAt(p, off) }
func (f osFile) WriteAt(p []byte, off int64) (int, error) { return f.f.WriteAt(p, off) }
func (f osFile) Truncate(size int64) error                { return f.f.Truncate(size) }
func (f osFile) Close() error                             { return f.f.Close() }
func (f osFile) OS() *os.File                             { return f.f }

func (f osFile) Size() (int64, error) {
	info, err := f.f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// PathError names the operation and the file in an error, unless it is nil.
func PathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
