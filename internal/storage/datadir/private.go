package datadir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// ownNames are the store's entries at the top of a data directory.
var ownNames = []string{IdentityFile, LockFile, "synced", "clock", "reserve", "new-users", "journal", "topics", "ids", "snapshots", "damaged", "backup.links"}

// lostAndFound is in a file system's top directory, and is nobody's data.
const lostAndFound = "lost+found"

func isOwn(name string) bool {
	return slices.Contains(ownNames, strings.TrimSuffix(name, vfs.TempSuffix))
}

// MakePrivate closes a data or backup directory that someone else made, or that holds files with wider
// modes, to all but its owner. A directory that also holds other things, such as a home
// directory or /tmp, keeps its mode, and only the store's entries in it are closed.
func MakePrivate(fsys vfs.FS, dir string) error {
	names, err := fsys.List(dir)
	if err != nil {
		return err
	}
	info, err := fsys.Stat(dir)
	if err != nil {
		return err
	}
	if info.Mode()&fs.ModeSticky == 0 && !slices.ContainsFunc(names, func(name string) bool { return !isOwn(name) && name != lostAndFound }) {
		if err := fsys.MakePrivate(dir); err != nil {
			return err
		}
	}
	if !slices.Contains(names, IdentityFile) {
		return nil // What has one of our names here is not ours.
	}
	for _, name := range names {
		if isOwn(name) {
			if err := makeTreePrivate(fsys, filepath.Join(dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// makeTreePrivate closes a directory after its contents. So one that is
// private need not be entered, and a start does not cost a walk of every file.
func makeTreePrivate(fsys vfs.FS, path string) error {
	info, err := fsys.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // A link that leads nowhere is for its reader to report.
	} else if err != nil || !vfs.Shared(info) {
		return err
	}
	if info.IsDir() {
		names, err := fsys.List(path)
		for i := 0; err == nil && i < len(names); i++ {
			err = makeTreePrivate(fsys, filepath.Join(path, names[i]))
		}
		if err != nil {
			return err
		}
	}
	return fsys.MakePrivate(path)
}
