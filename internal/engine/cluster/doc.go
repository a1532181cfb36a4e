// Package cluster drives a node's shards as Raft groups, on go.etcd.io/raft, with the
// journal as their shared log. The peer protocol is in docs/format/peer.md.
//
// One lock, Driver.mu, guards every group's Raft state. Whoever has something for a group
// (a proposer, a connection, the ticker, the writer, an applier) takes it, steps the group,
// and sorts the results into queues: for the engine's writer, for each peer's sender, and
// for the engine's appliers. No I/O is done and no machine is called under it.
//
// Here a group always means the Raft group of one shard.
//
// An idle group sleeps: it is not ticked and sends nothing. Nodes ping each other and
// announce what they lead, and a sleeping follower wakes when its leader's node falls
// silent or withdraws its announcement.
//
// Invariants:
//
//   - A vote or an acknowledgement leaves the node only after the journal is synced.
//   - A replica's ID is never used twice: it is bound to one disk, and that disk remembers
//     having retired it. So no replica forgets a vote or an entry.
//   - A change of members is applied only once its commit is durable here, and a replica
//     deletes its files only when a peer that has applied its removal says so.
//   - A replica that has failed takes no part in Raft until it is replaced or restarted.
//
// Lock order: Driver.membersMu, replica.applyMu, Driver.mu, then any one of engine.Extent's lock,
// routes.mu and outbox.mu.
// Completions run with no lock held.
package cluster
