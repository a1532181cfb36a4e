//go:build !unix

package idstore

import "os"

// mapFile returns nil: here a mapped file could not be deleted, so runs are read.
func mapFile(*os.File, int64, int64) []byte { return nil }

func unmap([]byte) error { return nil }

func allocate(size int) []byte { return make([]byte, size) }
