// Package cursor is the reading side of a cursor, which the embedded library, the
// network client and the command line share.
//
// What has been acknowledged lives in the group shard. All that a reader adds is how far
// it has been given records, so a new reader starts with exactly what is unacknowledged.
//
// The order of locks is Reader.turn, Reader.changes, Reader.mu. Only the last is never held across a call.
package cursor
