//go:build unix

package idstore

import (
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

// mapFile maps a run, or returns nil if it cannot. Entries, which start at
// entriesAt, are read a bucket at a time, so reading ahead in them is waste.
func mapFile(f *os.File, size, entriesAt int64) []byte {
	if bits.UintSize < 64 {
		return nil
	}
	data, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil
	}
	page := int64(os.Getpagesize())
	if from := (entriesAt + page - 1) / page * page; from+ioBufferBytes < size {
		_ = unix.Madvise(data[from:], unix.MADV_RANDOM) // Only advice.
	}
	return data
}

func unmapFile(data []byte) error { return unix.Munmap(data) }
