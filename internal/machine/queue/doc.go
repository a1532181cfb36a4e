// Package queue is what a partition knows of its queues: which records have been given out, which
// wait for another attempt, and which are dead.
//
// A queue has looked at the log up to its frontier. Below it, a record that is not accepted has an
// item, and an offset without one needs nothing more. The leader reads on from the frontier and
// proposes what it found, together with a worker's request. Apply then picks the records, raises
// their attempts and grants one lease for them all. So Apply never reads the log, which compaction
// makes differ between replicas, and the journal orders every receive, settling and timeout.
//
// [State] is the replicated part, and [Leader] serves requests for one term.
//
// # Invariants
//
//   - A record is given out only by an entry, which also raises its attempts. So a deposed leader gives out nothing.
//   - A record has at most one lease. It ends by the shard's clock, or with the first entry of another Leader.
//   - A record that a transaction has settled is left alone until the marker.
//   - Under order by key, at most one record of a key is in flight, and it is the earliest that is neither accepted nor dead.
//   - What Apply decides follows from the items alone. The heaps and counts are indexes, which Restore builds again.
//   - At a limit the frontier stands still. Only the log's deletion, a seek or an operator drops an unsettled record.
//
// # Locks
//
// The order is a queue's planning slot, the partition's lock, State.mu. The first is held while reading
// the log and proposing, so nothing that the driver calls takes it.
package queue
