// Package idstore remembers IDs on disk for a window of time. Partitions use it to
// drop duplicates, and ID sets to hold committed IDs.
//
// An ID is a keyed 128-bit fingerprint and a commit time. New IDs go to a table in
// memory. A full table is frozen, then sealed in the background into an immutable,
// sorted run with a Bloom filter. Runs adjacent in time are merged to keep their
// number small, and expiry drops whole runs. A large store also keeps a global filter
// over all its runs, so a new ID costs the same however many runs there are.
// docs/format/ids.md gives the bytes.
//
// Invariants:
//   - A verdict depends only on the calls made, never on how the IDs lie in tables
//     and runs, so replicas agree however their background work is timed.
//   - Layers are in commit order, and the newest that holds a fingerprint decides.
//     Only the oldest layers are ever dropped, so a tombstone outlives what it hides.
//   - The expiry mark never moves back.
//   - A file stays until no checkpoint that a restart could load lists it.
//
// The store keeps no log of its own: what was added since the last checkpoint comes
// back through the journal.
//
// Lock order: Store.mu, then Pool.mu. No two stores' locks are held together.
package idstore
