// Package mirror keeps copies of other clusters' topics. A Runner does a node's share of that.
//
// The leader of each mirrored partition copies it. A session holds a node's partitions of one mirror,
// and places each with the fetcher of the source's broker that leads it. The metadata's leader surveys
// the source for all else: topics, settings, positions and ACLs.
//
// Invariants:
//   - How far a copy has got is stored only in its partition. After any failure the fetcher
//     gives the partition back, and the session reads that again once no stretch is on its way.
//   - A copy goes on over a new connection only if the source still has its last record, or nothing at that offset.
//   - A group's position is copied only once the partition knows that the source has used the offsets below it.
//   - Nobody waits for the node's budget of bytes while holding some of it.
//
// Lock order: Runner.mu, then session.mu. Neither is held while waiting.
package mirror
