package disk

import (
	"golang.org/x/sys/unix"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// allocate gives a file blocks without writing them, and reports whether it could.
func allocate(f vfs.File, off, n int64) bool {
	return f.OS() != nil && unix.Fallocate(int(f.OS().Fd()), 0, off, n) == nil
}
