// Package segment stores one partition's record batches in a row of segment files,
// with their seek and transaction indexes. It knows offsets and bytes; the
// log start, stable offsets and producers belong to the partition above it.
//
// Invariants:
//
//   - The checkpoint state lists every file and its length. Only held bytes count besides:
//     Restore cuts each file back and removes those not listed. No file is ever renamed.
//   - A file is deleted only after a durable checkpoint no longer lists it. A cleaned
//     segment has a new name, so a swap is one change of state and a crash sees all or none.
//   - Appended bytes may wait in memory, since the journal holds them. Readers see them there.
//     A full buffer is written in the background, and every other write of the log waits for that one.
//   - Large batches may be staged: written and synced where their append is expected to put them, so
//     that the journal needs only a reference. Readers see them only once Append has adopted them.
//   - Staged bytes are held until Release. Nothing overwrites, cuts or deletes held bytes, not even
//     Restore: an append that would starts a new segment. So a wrong forecast costs only a copy.
//   - Offsets rise through the log and may have gaps. No segment or batch is empty.
//   - No batch is handed out unless this process has checked it, or has only just written it.
//   - A failed sync fails the log for good. A failed write leaves it as it was.
//
// Readers copy a segment's description under the lock and do their I/O outside it. If
// segments were dropped or swapped meanwhile, they start again.
//
// Lock order: Log.rewriteMu, Log.indexMu, Log.mu, Pool.turn, backlog.mu, Pool.mu.
// checked.mu comes last.
package segment
