// Package single is the driver of a node that runs alone. Every shard leads, and an entry is
// committed once the journal has it.
//
// Proposals are encoded straight into the writer's filling batch. While the next batch is written,
// the appliers run this one's shards side by side, and then its replies are released. A lone writer
// that calls Commit does all of that on its own goroutine.
//
// Invariants:
//
//   - One batch is applied at a time, and checkpoints are captured between batches. So a cut has
//     every shard at one position of the journal, and a restart brings every shard to its end.
//   - A shard's entries are applied in the journal's order. Within a batch, those of different
//     shards are applied in no particular order.
//   - The path from a proposal to its reply allocates nothing for each entry.
//
// Lock order: Driver.membersMu, Driver.applyMu, then either Driver.appliersMu or Driver.mu.
package single
