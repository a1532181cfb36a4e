//go:build unix

package datadir

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

// HandBack gives the store's files that root has made in dir to the directory's owner, so that
// a server running as that user can open them. It does nothing unless this process is root.
func HandBack(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	root, err := os.OpenRoot(dir) // No link can then lead out of dir.
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	var owner *syscall.Stat_t
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		top, _, _ := strings.Cut(path, "/")
		switch {
		case path == ".":
			if owner = stat; owner.Uid == 0 {
				return fs.SkipAll
			}
		case !isOwn(top) && entry.IsDir():
			return fs.SkipDir
		case isOwn(top) && stat.Uid == 0 && (entry.IsDir() || stat.Nlink == 1): // A second name may be outside.
			return root.Lchown(path, int(owner.Uid), int(owner.Gid))
		}
		return nil
	})
}
