// Package engine orders, stores and applies the entries of shards, and
// drives such machines on a single node.
//
// A [Machine] is given committed entries by a [Driver]. The [Sequencer] is the driver of a
// single node: it gathers proposals into groups, writes and syncs each group to the journal
// while the one before is applied, and then releases the replies. The [Checkpointer], which the
// cluster's driver shares, checkpoints shards so that the journal can be reused.
//
// Invariants:
//
//   - A reply is released only after its entry is durable (or, with SyncNever, written) and flushed.
//   - A shard's checkpoint, its tail, and its records in the journal from the checkpoint's
//     position on are together all of its history.
//   - A shard's files are deleted only after its removal is durable.
//
// Lock order: Sequencer.membersMu, Sequencer.applyMu, Sequencer.mu; Checkpointer.saveMu, Checkpointer.mu,
// Extent.mu. Completions run with no lock held.
package engine
