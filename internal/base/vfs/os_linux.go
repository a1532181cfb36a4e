package vfs

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// vectorsMax is the most buffers that one pwritev takes.
const vectorsMax = 1024

// control runs call on f's descriptor, which a concurrent Close cannot free meanwhile.
func control(f *os.File, op string, call func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var callErr error
	err = raw.Control(func(fd uintptr) {
		for callErr = call(int(fd)); errors.Is(callErr, unix.EINTR); {
			callErr = call(int(fd))
		}
	})
	if err != nil {
		callErr = os.ErrClosed
	}
	return PathError(op, f.Name(), callErr)
}

func bypassCache(f *os.File) {
	// A file system without direct I/O refuses, and the file works as it is.
	_ = control(f, "fcntl", func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_DIRECT)
		return err
	})
}

func (f osFile) Sync() error { return control(f.f, "fdatasync", unix.Fdatasync) }

func (f osFile) StartWriteback(off, n int64) {
	// Without a WAIT flag this does not consume a write error, so Sync still sees it.
	_ = control(f.f, "sync_file_range", func(fd int) error {
		return unix.SyncFileRange(fd, off, n, unix.SYNC_FILE_RANGE_WRITE)
	})
}

func (f osFile) Uncache(off, n int64) {
	// It is only advice, and dirty pages stay.
	_ = control(f.f, "fadvise", func(fd int) error { return unix.Fadvise(fd, off, n, unix.FADV_DONTNEED) })
}

func (f osFile) Writeback(off, n int64) error {
	err := control(f.f, "sync_file_range", func(fd int) error {
		return unix.SyncFileRange(fd, off, n, unix.SYNC_FILE_RANGE_WRITE|unix.SYNC_FILE_RANGE_WAIT_AFTER)
	})
	// Some sandboxes and file systems refuse the call, and then nothing has been tried.
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) {
		return nil
	}
	return err
}

func (f osFile) WriteVecAt(bufs [][]byte, off int64) error {
	for len(bufs) > 0 {
		if len(bufs[0]) == 0 {
			bufs = bufs[1:]
			continue
		}
		var n int
		err := control(f.f, "pwritev", func(fd int) (err error) {
			n, err = unix.Pwritev(fd, bufs[:min(len(bufs), vectorsMax)], off)
			if err == nil && n == 0 {
				return io.ErrShortWrite
			}
			return err
		})
		if err != nil {
			return err
		}
		off += int64(n)
		for len(bufs) > 0 && n >= len(bufs[0]) {
			n, bufs = n-len(bufs[0]), bufs[1:]
		}
		if n > 0 { // Finish a buffer that was cut short, leaving the caller's slice alone.
			rest, err := f.f.WriteAt(bufs[0][n:], off)
			if err != nil {
				return err
			}
			off, bufs = off+int64(rest), bufs[1:]
		}
	}
	return nil
}

var kinds = map[uint32]string{
	unix.EXT4_SUPER_MAGIC:      "ext4",
	unix.XFS_SUPER_MAGIC:       "xfs",
	unix.BTRFS_SUPER_MAGIC:     "btrfs",
	unix.F2FS_SUPER_MAGIC:      "f2fs",
	unix.TMPFS_MAGIC:           "tmpfs",
	unix.RAMFS_MAGIC:           "ramfs",
	unix.NFS_SUPER_MAGIC:       "nfs",
	unix.CIFS_SUPER_MAGIC:      "cifs",
	unix.SMB2_SUPER_MAGIC:      "cifs",
	unix.FUSE_SUPER_MAGIC:      "fuse",
	unix.OVERLAYFS_SUPER_MAGIC: "overlay",
	0x2fc12fc1:                 "zfs",
}

func space(path string) (Space, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return Space{}, err
	}
	unit := uint64(s.Frsize)
	return Space{TotalBytes: int64(s.Blocks * unit), FreeBytes: int64(s.Bavail * unit), Kind: kinds[uint32(s.Type)]}, nil
}
