package vfs

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
)

// sharedBits are the permissions of the group and of other users.
const sharedBits = 0o077

// Shared reports whether someone other than its owner has a permission on a file or directory.
func Shared(info fs.FileInfo) bool { return runtime.GOOS != "windows" && info.Mode()&sharedBits != 0 }

func (osFS) MakePrivate(path string) error {
	info, err := os.Stat(path)
	if err != nil || !Shared(info) {
		return err
	}
	// A volume's top directory may be another user's, and some file systems keep no modes.
	if err = os.Chmod(path, info.Mode()&^sharedBits); errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
