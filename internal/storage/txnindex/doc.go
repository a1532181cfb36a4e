// Package txnindex is the index of aborted transactions that a segment keeps, in
// Kafka's layout, and how to use it: which entries a read needs, which
// batches they hide, and how to derive them again from the log.
//
// Entries are in the order of their abort markers, and each lives with the segment
// that holds its marker. The layout has no room for a checksum, so the file's owner
// keeps a Sum of it. The package holds no files and takes no locks.
package txnindex
