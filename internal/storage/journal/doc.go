// Package journal stores what all the shards of a node share: one stream of records,
// spread over reusable files, and one log of checkpoints that says which part of the
// stream each shard still needs. It knows nothing of what records and checkpoints mean.
// The formats are in docs/format/journal.md and docs/format/checkpoint.md.
//
// Invariants:
//
//   - A file is synced before the next is written, and none is appended to after a
//     restart. So only the newest file can have a torn tail.
//   - Each frame says how much of the stream was synced when it was written. An
//     unreadable frame is a torn tail unless a later frame or a checkpoint vouches for it.
//   - A checkpoint is saved only once the stream is synced through its From, and a
//     file is reused only once the checkpoint log durably says that it is free.
//   - The witness, a file beside the journal's directory, never records more than is durable.
//     A journal that holds less than the witness records has lost synced data.
//   - A staged record takes as much of the stream, and of the journal's cap, as it would whole.
//     So a record's position is known before it is decided whether to stage it.
//   - After a failed sync nothing more is written.
//
// Lock order: Journal.writeMu, pool.prepareMu, pool.mu. The checkpoint log's lock stands apart
// from those. witness.mu comes last, after any of them or witness.syncMu.
package journal
