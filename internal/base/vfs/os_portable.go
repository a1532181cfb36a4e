//go:build !linux

package vfs

import "os"

func bypassCache(*os.File) {}

// Sync is F_FULLFSYNC on macOS, where a plain fsync leaves data in the drive's
// cache, and FlushFileBuffers on Windows. The os package chooses.
func (f osFile) Sync() error { return f.f.Sync() }

func (f osFile) StartWriteback(off, n int64) {}

func (f osFile) Uncache(off, n int64) {}

func (f osFile) Writeback(off, n int64) error { return nil }

func (f osFile) WriteVecAt(bufs [][]byte, off int64) error {
	for _, b := range bufs {
		if _, err := f.f.WriteAt(b, off); err != nil {
			return err
		}
		off += int64(len(b))
	}
	return nil
}
