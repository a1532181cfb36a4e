package datadir

import (
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// unreadable has a directory that may be entered and not opened, as one of mode 0711 is to other users.
type unreadable struct {
	vfs.FS
	dir string
}

func (u unreadable) SyncDir(dir string) error {
	if dir == u.dir {
		return &fs.PathError{Op: "open", Path: dir, Err: fs.ErrPermission}
	}
	return u.FS.SyncDir(dir)
}

func TestTheParentNeedNotBeReadable(t *testing.T) {
	dir := t.TempDir()
	fsys := unreadable{vfs.OS(), filepath.Dir(dir)}
	lock, err := Lock(fsys, dir)
	if err != nil {
		t.Fatal(err)
	}
	lock.Close()
	if _, err := Lock(fsys, dir+"-new"); err == nil {
		t.Error("a directory was made whose name could not be synced")
	}
}
