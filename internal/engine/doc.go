// Package engine orders, stores and applies the entries of a node's shards. It holds the [Driver]
// interface and the parts that its two implementations, single and cluster, are built from:
//
//   - The [Writer] writes and syncs one batch of journal records while the next one fills.
//     First the shards that have much in the batch stage it in their own files, side by side.
//   - The [Appliers] give committed entries to the machines, different shards side by side.
//   - The [Checkpointer] records which shards exist, recovers them, and checkpoints them so that
//     the journal can be reused. It knows each shard by its [Extent].
//
// A driver decides what goes into a batch, and when an entry counts as committed.
//
// Invariants:
//
//   - A reply is released only after its entry is durable (or, with SyncNever, written) and flushed.
//   - A shard's checkpoint, its tail, and its records in the journal from the checkpoint's
//     position on are together all of its history.
//   - A reference is journaled only after its staged bytes are durable, and its shard holds them
//     until a checkpoint covers it. Drivers and machines are only ever given whole records.
//   - A shard's files are deleted only after its removal is durable.
//
// The Writer and the Appliers are guarded by locks that the driver lends them, and release those
// for I/O and for calls to a machine. The Checkpointer's lock order is saveMu, mu, Extent.mu.
// Completions run with no lock held.
package engine
