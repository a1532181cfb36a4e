// Package batch reads, checks, builds and filters Kafka's v2 record batches,
// which are both the wire format and the stored format of records.
//
// A Batch is a view of bytes. Its accessors assume a whole header, so bytes from
// outside go through Validate first, and bytes from a disk through Check. Nothing
// here allocates for each record, and decompression stops at BytesMax.
//
// The package has no state but pools of buffers and codecs, and takes no locks.
package batch
