// Package disk keeps a node working when its disk fills.
//
// There are two defences. A [Guard] refuses appends, before they are proposed, while the
// free space is below a reserve or the data has reached a limit. That is enough when the
// node is what fills the disk. For when something else does, the guard holds a file of
// no content, and its file system gives that up piece by piece to writes that find no room.
// So what was acknowledged can still reach its segments, and a topic can still be deleted.
//
// Invariants:
//
//   - The journal gets only half of the reserve file, so that checkpoints, which are what
//     frees the journal, can still be written when it can take no more.
//   - The reserve file grows only out of space that appends would be allowed to use.
//
// Lock order: Guard.mu, reserve.mu.
package disk
