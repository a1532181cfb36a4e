// Package backup copies a cut of a running node to a directory, and makes a data directory
// from such a copy. See docs/format/backup.md.
//
// A backup is each shard's files, under the names that they have in a data directory, and a
// manifest with each shard's state and each file's length and checksum. The manifest is
// written last, so a backup without one is unfinished. A restore writes the identity last, so
// an unfinished one cannot be opened. Neither writes into a directory that holds anything.
//
// The package has no goroutines and takes no locks.
package backup
