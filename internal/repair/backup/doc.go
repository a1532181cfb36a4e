// Package backup copies a cut of a running store to a directory, and makes a data directory
// from such a copy. See docs/format/backup.md.
//
// A backup is each shard's files, under the names that they have in a data directory, and a
// manifest with each shard's state and each file's length and checksum. [Store] offers what the
// directory holds already as a [Base], and [Send] leaves out the bytes that are the same.
//
// Invariants:
//
//   - No byte that a manifest lists is changed. A file only grows in place, and any other new
//     content waits under another name.
//   - The manifest in the staging directory is the commit point. [Open] shows the earlier backup
//     before it, and the new one after it, however many of its files have been renamed.
//   - Bytes are reused only if their SHA-256 is the same on both sides. Names and lengths prove nothing.
//   - A restore writes the identity last, so an unfinished one cannot be opened.
//
// The package has no goroutines. Store and Restore lock the directory that they write.
package backup
