// Package txn is the transaction coordinator: the shard that holds transactional IDs,
// fences their old producers, and decides each transaction's outcome.
//
// A transaction's participants are partitions and group shards. The coordinator records a
// participant, then sends it a begin, and only then lets the producer write there. To end
// the transaction it records the outcome, then sends each participant a marker until it
// answers. Begins and markers carry the transaction's number, which is the index of the
// entry that opened it, so they can be repeated or arrive late without harm.
//
// Invariants:
//   - Every participant that may hold a begin is in the stored state, so it gets a marker.
//   - A recorded outcome never changes, and whoever leads sends its markers.
//   - An ID's next transaction opens only after every marker of the last is durable.
//   - An epoch is given to one producer. An abort that the producer did not ask for raises it.
//   - After Advance no transaction opens under the epoch that it ended, so no late write of that epoch is stored.
//
// state.go is the deterministic part, and advance.go adds transactions v2 to it. leader.go holds what
// a leader does about it: markers and the timer. Coordinator.mu guards both, and is never held across a message.
package txn
