// Package claim stores each ID once in a topic, whichever partition its record goes to.
//
// Each ID has a home: one of the topic's first partitions, chosen by a hash of the ID. An append
// takes these steps:
//
//  1. The partition's leader numbers an attempt, and claims the IDs at their homes. A home says which it
//     has seen and durably holds the rest, or it names the claims that are in the way and holds nothing.
//  2. The append is proposed with its [Grant], and leaves out the IDs that were seen. Its Apply is the
//     commit point: the partition keeps the attempt's outcome, and the producer is answered.
//  3. The partition sends each home a [Verdict], along with its next claims. The home remembers
//     the IDs or frees them. In a transaction, that waits for the marker.
//  4. Whoever meets a claim in its way, and a home whose claim has grown old, asks the claim's partition.
//
// [State] is the replicated part, which every partition has: the claims that it holds as a home, and the
// outcomes of its own attempts. [Leader] is a leading partition's queue of appends, and [Claimer] carries
// the messages of all of a node's leaders.
//
// # Invariants
//
//   - Only a verdict from the claim's own partition ends a claim. None times out.
//   - An attempt that was called void is never stored. Within a term the leader gives it up before it
//     says so, and Apply refuses an attempt of any earlier term.
//   - An outcome is kept until every home has confirmed its verdict.
//   - A record is dropped only for an ID that is seen, or that its own transaction has stored.
//   - A partition's appends are proposed in the order of their arrival.
//   - An append waits only for older ones, since it makes younger ones start again. So waits form no cycle.
//   - An append that gives way claims nothing until the older one's attempt has ended. So the oldest gets through.
//
// # Locks
//
// The order is Claimer.mu, topic.mu. State.mu is taken alone, or under the partition's lock.
// None is held while proposing or sending.
package claim
