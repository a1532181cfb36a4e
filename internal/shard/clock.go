package shard

import "time"

// Clock is where a driver reads the time that it puts in entries.
type Clock interface {
	// Read returns the system clock in Unix nanoseconds, which may step either way,
	// and the time since some fixed moment, which never falls.
	Read() (wall int64, elapsed time.Duration)
}

// Timekeeper is a Clock that allows for a wrong system clock.
type Timekeeper interface {
	Clock
	// Recover is called once, before any shard leads, with the Wall of each one's last entry.
	Recover(stored []int64)
	// Since returns how long ago, at least, Read returned wall.
	Since(wall int64) time.Duration
	// System is Read with no correction, for the peers to compare. Zero offers them no reading.
	System() (wall int64, elapsed time.Duration)
	// Compare takes the peers' system clocks, each less this node's elapsed time, and the
	// number of nodes in the cluster. It does no I/O, and keeps the map.
	Compare(peers map[NodeID]int64, members int)
}

// SystemClock returns the machine's clock.
func SystemClock() Clock { return systemClock{time.Now()} }

type systemClock struct{ start time.Time }

func (c systemClock) Read() (int64, time.Duration) {
	now := time.Now()
	return now.UnixNano(), now.Sub(c.start)
}
