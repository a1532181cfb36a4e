package shard

import "context"

// Snapshotter is a Machine that can bring a lagging replica up to date without sending all
// its files. Its methods work only on their arguments and Env.FS, never on the live state,
// and run beside every other method. If one fails, the whole of Checkpoint.Files is sent.
//
// Each dir is a scratch directory that holds hard links to the Files of the checkpoint whose
// state is given. Those may be longer than listed, and must not be changed in place.
type Snapshotter interface {
	// SnapshotBase runs on the follower, and says briefly what it has.
	SnapshotBase(state []byte) (base []byte, err error)
	// SnapshotDelta runs on the leader, and says what a follower with base lacks.
	// It returns nil if the follower must take a whole copy.
	SnapshotDelta(dir string, state, base []byte) (*Delta, error)
	// SnapshotMerge runs on the follower. The delta's parts are synced files in partsDir. It
	// makes dir a directory from which Restore can load the state that it returns, by linking,
	// renaming, removing and writing files. It syncs the files that it writes; the driver
	// syncs the directories, and afterwards replaces the machine with a new one.
	SnapshotMerge(dir string, state []byte, partsDir string, leaderState, note []byte) (merged []byte, err error)
}

// Delta is what a leader sends in place of all its files.
type Delta struct {
	Note  []byte // for SnapshotMerge
	Parts []Part
}

// Part is a range of a file in SnapshotDelta's dir. It arrives as a file of its own.
type Part struct {
	Name   string `cbor:"1,keyasint"` // slash-separated, in the leader's dir and then in partsDir
	Offset int64  `cbor:"2,keyasint,omitempty"`
	Size   int64  `cbor:"3,keyasint"`
}

// CopyChecker is a Machine that checks its files before they leave in a snapshot or a backup.
type CopyChecker interface {
	// CopyChecker returns the check for a checkpoint whose Files are linked in dir. Both
	// run beside every other method.
	CopyChecker(dir string, state []byte) (PartCheck, error)
}

// PartCheck returns a *fault.CorruptionError if a part is damaged.
type PartCheck func(context.Context, Part) error

// CheckCopy returns m's check, or one that passes everything if m has no files.
func CheckCopy(m Machine, dir string, state []byte) (PartCheck, error) {
	if c, ok := m.(CopyChecker); ok {
		return c.CopyChecker(dir, state)
	}
	return func(context.Context, Part) error { return nil }, nil
}

// DiskID names one life of a member's data directory. A wiped node comes back with another.
type DiskID uint64

// Founder is a node that a shard began on. Only that disk may ever create the shard empty.
type Founder struct {
	Node NodeID `cbor:"1,keyasint"`
	// Disk is zero for a shard that was made before its node grew into a cluster.
	Disk DiskID `cbor:"2,keyasint,omitempty"`
}
