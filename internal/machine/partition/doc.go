// Package partition is the state machine of one partition of a topic. It decides every
// append, marker and trim, and serves reads from the segments that it keeps.
//
// An append takes two steps. On the caller's goroutine, Produce or Append checks all that
// needs no state and fingerprints the IDs (prepare.go, native.go). Then Apply checks the
// rest in a fixed order: a retry, the producer's epoch and sequence, the exclusive writer,
// the expected offset, the quota, duplicate IDs and ascending times (append.go). Nothing
// changes until all have passed, so a refusal uses no offset.
//
// # Invariants
//
//   - Start <= Stable <= High <= Next and Deleted <= Start, and none of them falls.
//   - High and Stable are each one past a stored record or marker, or Start. So no reader
//     sees a log that ends in a gap, and no stored batch is empty.
//   - An ID is remembered, or locked, by the entry that stores its record. It is forgotten
//     before its time only by an entry, when a repair has cut the record out (lost.go).
//   - A transaction's records are accepted only between its begin and its marker.
//   - Retention deletes nothing at or past Stable, and nothing on the word of a cursor
//     position that was read before the latest Hold or Configure.
//   - Every verdict follows from the entries alone. Segment boundaries, and so the bytes
//     that the leader's retention counts, are a replica's own.
//
// # Locks
//
// The order is forgetting, retaining, stamping, mu, viewMu. The first three are held while
// proposing, so nothing that the driver calls takes them. Readers take only viewMu, and see
// the log as of the last Flush.
package partition
