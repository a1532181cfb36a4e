// Package verify checks every checksum and index of a data directory that is not in use, or of
// a backup, and repairs a data directory. Each kind of file is checked by the package that owns it.
//
// A repair writes mended copies beside the damaged files and then changes the shards'
// checkpoints, so one that is interrupted has changed nothing that counts, and may be run again.
package verify
