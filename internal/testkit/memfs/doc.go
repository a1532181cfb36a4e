// Package memfs is a vfs.FS in memory. A test can fail any of its calls, fill it, or cut its power
// and lose or tear what was not synced.
//
// It has one lock, and never holds it while a [Hook] runs.
package memfs
