// Package vfs is the one door to the disk. [OS] is the real file system, and [Mem]
// is one in memory that can fail, stall or lose power at any step.
//
// Mem promises no more than POSIX does: data survives a power cut only after
// [File.Sync], and a name only after [FS.SyncDir] on the directory that holds it.
//
// Mem has one lock, and never holds it while a [Hook] runs.
package vfs
