// Package idset is one shard of an ID set: a service that locks IDs while work is done,
// then commits or rolls them back. docs/deduplication.md has the table of statuses.
//
// Committed IDs are in an idstore.Store. Locks are in memory and in the checkpoint.
//
// Invariants:
//   - An ID is committed, or has a lock (live or timed out), or neither; never both.
//   - A live lock ends only by its deadline or by a call. It is never evicted.
//   - Every request carries the set's settings, and the shard keeps the newest it has seen,
//     so Apply depends on nothing outside its entries.
//
// Lock order: Machine.mu, then the store's.
package idset
