// Package vfs is the one door to the disk. [OS] is the real file system, and tests use
// package memfs, which can fail, stall or lose power at any step.
//
// An [FS] promises no more than POSIX does: data survives a power cut only after
// [File.Sync], and a name only after [FS.SyncDir] on the directory that holds it.
package vfs
