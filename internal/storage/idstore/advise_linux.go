package idstore

import "golang.org/x/sys/unix"

// adviseHuge asks for huge pages, which spare random probes most of their TLB misses.
func adviseHuge(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
