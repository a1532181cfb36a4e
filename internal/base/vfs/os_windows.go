package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// ErrNoSpace is the error of a write to a full file system.
var ErrNoSpace error = windows.ERROR_DISK_FULL

// IsNoSpace reports whether err comes from a full file system.
func IsNoSpace(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}

// OpenFilesMax returns how many handles the process may have.
func OpenFilesMax() int { return 1 << 24 }

// openFile shares the file for deletion, which os.OpenFile does not, so that an
// open file can be renamed and removed as on other systems.
func openFile(path string, flag int) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, PathError("open", path, err)
	}
	access := uint32(windows.GENERIC_READ)
	if flag&(os.O_WRONLY|os.O_RDWR) != 0 {
		access |= windows.GENERIC_WRITE
	}
	disposition := uint32(windows.OPEN_EXISTING)
	switch flag & (os.O_CREATE | os.O_EXCL | os.O_TRUNC) {
	case os.O_CREATE | os.O_EXCL, os.O_CREATE | os.O_EXCL | os.O_TRUNC:
		disposition = windows.CREATE_NEW
	case os.O_CREATE | os.O_TRUNC:
		disposition = windows.CREATE_ALWAYS
	case os.O_CREATE:
		disposition = windows.OPEN_ALWAYS
	case os.O_TRUNC:
		disposition = windows.TRUNCATE_EXISTING
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	h, err := windows.CreateFile(name, access, share, nil, disposition, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, PathError("open", path, err)
	}
	return os.NewFile(uintptr(h), path), nil
}

func rename(from, to string) error {
	source, err := windows.UTF16PtrFromString(from)
	if err != nil {
		return PathError("rename", from, err)
	}
	target, err := windows.UTF16PtrFromString(to)
	if err != nil {
		return PathError("rename", to, err)
	}
	const flags = windows.MOVEFILE_REPLACE_EXISTING | windows.MOVEFILE_WRITE_THROUGH
	return PathError("rename", from, windows.MoveFileEx(source, target, flags))
}

// syncDir only checks that dir exists: NTFS logs changes to directories in order,
// and flushes that log with the next file that is synced.
func syncDir(dir string) error {
	_, err := os.Stat(dir)
	return err
}

func lockFile(f *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

func space(path string) (Space, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return Space{}, err
	}
	var free, total uint64
	if err := windows.GetDiskFreeSpaceEx(name, &free, &total, nil); err != nil {
		return Space{}, err
	}
	return Space{TotalBytes: int64(total), FreeBytes: int64(free)}, nil
}
