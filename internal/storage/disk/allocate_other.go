//go:build !linux

package disk

import "github.com/oncelog/oncelog/internal/base/vfs"

// allocate would give a file blocks without writing them. Here zeros are written instead.
func allocate(vfs.File, int64, int64) bool { return false }
