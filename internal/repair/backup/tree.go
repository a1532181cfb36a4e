package backup

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// tree writes files, one after another, below a directory.
type tree struct {
	fs     vfs.FS
	root   string
	suffix string // is added to each file's name
	files  []File
	open   vfs.File // the last of files, until it is synced
	dirs   map[string]bool
}

// checkEmpty passes a directory that is missing, or has nothing but a lock.
func checkEmpty(fsys vfs.FS, dir string) error {
	names, err := fsys.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range names {
		// A file system's own top directory counts as empty.
		if name != "lost+found" && name != datadir.LockFile {
			return fault.New(fault.AlreadyExists, "%s is not empty: it holds %q; give a new or empty directory", dir, name)
		}
	}
	return nil
}

func newTree(fsys vfs.FS, root string) (*tree, error) {
	if err := checkEmpty(fsys, root); err != nil {
		return nil, err
	}
	if err := vfs.MkdirAllSynced(fsys, root); err != nil {
		return nil, err
	}
	return &tree{fs: fsys, root: filepath.Clean(root), dirs: map[string]bool{}}, datadir.MakePrivate(fsys, root)
}

func (t *tree) writing(name string) bool {
	return t.open != nil && t.files[len(t.files)-1].Name == name
}

// append adds data to the file of a name, which it creates unless it was the last one written.
func (t *tree) append(name string, data []byte) error {
	if !t.writing(name) {
		if err := t.create(name); err != nil {
			return err
		}
	}
	f := &t.files[len(t.files)-1]
	if _, err := t.open.WriteAt(data, f.Size); err != nil {
		return fmt.Errorf("write %s: %w", filepath.Join(t.root, name), err)
	}
	t.open.StartWriteback(f.Size, int64(len(data)))
	f.Size, f.CRC = f.Size+int64(len(data)), crc32.Update(f.CRC, castagnoli, data)
	return nil
}

func (t *tree) create(name string) (err error) {
	if err := errors.Join(t.closeFile(), checkName(name)); err != nil {
		return err
	}
	path := pathOf(t.root, name) + t.suffix
	for dir := filepath.Dir(path); dir != t.root; dir = filepath.Dir(dir) {
		t.dirs[dir] = true
	}
	if err := t.fs.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	file, err := t.fs.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err == nil {
		t.open, t.files = file, append(t.files, File{Name: name})
	}
	return err
}

// extend makes a file that lies elsewhere, and has exactly f's bytes, the one that append adds to.
func (t *tree) extend(path string, f File) error {
	if err := t.closeFile(); err != nil {
		return err
	}
	file, err := t.fs.OpenFile(path, os.O_RDWR)
	if err == nil {
		t.open, t.files = file, append(t.files, f)
	}
	return err
}

// list counts a file that lies elsewhere, and is whole, among those written.
func (t *tree) list(f File) error {
	err := t.closeFile()
	t.files = append(t.files, f)
	return err
}

func (t *tree) closeFile() error {
	file := t.open
	if t.open = nil; file == nil {
		return nil
	}
	return errors.Join(file.Sync(), file.Close())
}

// sync makes every file and name durable.
func (t *tree) sync() error {
	err := t.closeFile()
	for _, dir := range append(slices.Sorted(maps.Keys(t.dirs)), t.root) {
		if err == nil {
			err = t.fs.SyncDir(dir)
		}
	}
	return err
}

// discard removes what was written, and also the given names, so that another attempt can start.
func (t *tree) discard(names ...string) {
	if t.open != nil {
		_ = t.open.Close()
	}
	for dir := range t.dirs {
		if filepath.Dir(dir) == t.root {
			names = append(names, filepath.Base(dir))
		}
	}
	for _, name := range names {
		_ = t.fs.RemoveAll(filepath.Join(t.root, name)) // The failure that led here is the one to report.
	}
}
