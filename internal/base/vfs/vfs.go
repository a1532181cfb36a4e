package vfs

import (
	"io"
	"io/fs"
	"os"
)

// FS is the file system as the store sees it. Paths use the host's separator.
// A create, rename, link or removal is durable only after SyncDir on the
// directory that holds the name. Errors match fs.ErrNotExist and fs.ErrExist
// as the os package's do. All methods may run concurrently.
type FS interface {
	// OpenFile takes the os.O_* flags, except O_APPEND: writes name their position.
	OpenFile(path string, flag int) (File, error)
	// MkdirAll creates path and its parents. It syncs nothing.
	MkdirAll(path string) error
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	Stat(path string) (fs.FileInfo, error)
	Rename(from, to string) error
	// Link gives an existing file a second name.
	Link(from, to string) error
	Remove(path string) error
	RemoveAll(path string) error
	SyncDir(dir string) error
	// MakePrivate leaves a file or directory to its owner alone, if this process may change its mode.
	MakePrivate(path string) error
	// Lock takes an exclusive lock that ends with Close or with the process.
	Lock(path string) (io.Closer, error)
	// Space describes the file system that holds path.
	Space(path string) (Space, error)
}

// File is an open file. Its methods may run concurrently, and it stays readable
// after its name is removed.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// WriteVecAt writes all of bufs, one after another, starting at off.
	WriteVecAt(bufs [][]byte, off int64) error
	Size() (int64, error)
	Truncate(size int64) error
	// Sync makes the contents and the size durable. After a failure the
	// unsynced contents are unknown, so a caller must not try again.
	Sync() error
	// StartWriteback asks the system to begin writing a range out. It promises nothing.
	StartWriteback(off, n int64)
	// Uncache lets the system free the memory that holds a range, as far as that is on the disk.
	Uncache(off, n int64)
	// Writeback writes a range out and waits for it, where the system can. That is not yet
	// durable. Its failure counts as a failed Sync, and a later Sync may not repeat it.
	Writeback(off, n int64) error
	// OS returns the operating system's file, for sendfile and mmap, or nil if there is none.
	OS() *os.File
}

// Space is the size and kind of a file system.
type Space struct {
	TotalBytes int64
	FreeBytes  int64
	Kind       string // "ext4", "tmpfs", "nfs" and so on; empty if unknown
}
