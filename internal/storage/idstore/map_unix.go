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

func unmap(data []byte) error { return unix.Munmap(data) }

// allocate returns zeroed memory outside the Go heap, where the collector
// would count it twice, or nil if there is none.
func allocate(size int) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil
	}
	adviseHuge(memory)
	return memory
}
