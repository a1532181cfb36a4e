//go:build darwin || freebsd

package vfs

import "golang.org/x/sys/unix"

func space(path string) (Space, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return Space{}, err
	}
	return Space{
		TotalBytes: int64(s.Blocks) * int64(s.Bsize),
		FreeBytes:  int64(s.Bavail) * int64(s.Bsize),
		Kind:       unix.ByteSliceToString(s.Fstypename[:]),
	}, nil
}
