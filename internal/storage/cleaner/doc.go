// Package cleaner compacts a replica's log: of the committed records with one key it keeps
// the last, and in time it drops tombstones and transaction markers too. It is local to a
// replica, keeps offsets, and works only on sealed segments below the last stable offset.
//
// A pass maps the keys of the records that no earlier pass has seen, as far as a fixed
// amount of memory goes, then rewrites the log from its start to there. Invariants:
//
//   - Segments are swapped oldest first and progress is recorded last, all in the log's own
//     checkpoint state. So whatever a crash keeps is a prefix of the work, and a tombstone
//     or marker never goes before the records that it stands for.
//   - Aborted records never enter the key map.
//   - The last record below the last stable offset stays, so the log never ends in a gap.
//   - An entry of the transaction index stays exactly as long as its marker.
//
// A Cleaner runs one job at a time in each of its lanes, and owns no goroutine. A job acquires
// its log, then takes its lane's turn. Cleaner.mu is never held while waiting.
package cleaner
