package shard

import "time"

// Clock is where a driver reads the time that it puts in entries.
type Clock interface {
	// Read returns the system clock in Unix nanoseconds, which may step either way,
	// and the time since some fixed moment, which never falls.
	Read() (wall int64, elapsed time.Duration)
}

// Timekeeper is a Clock that allows for a wrong system clock. A driver takes any other at its word.
type Timekeeper interface {
	Clock
	// Recover is called once, before any shard leads, with the Wall of each one's last entry.
	Recover(stored []int64)
	// Since returns how long ago, at least, Read returned wall.
	Since(wall int64) time.Duration
	// System is Read with no correction.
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

// ClockOrigin returns what to add to c's elapsed time to read the clock of a shard
// that last read clock when the system clock read wall. Both are zero for a new shard.
func ClockOrigin(c Clock, clock Time, wall int64) Time {
	now, elapsed := c.Read()
	gap := time.Duration(max(now-wall, 0))
	if keeper, ok := c.(Timekeeper); ok && wall != 0 {
		gap = keeper.Since(wall)
	}
	return clock.Add(gap - elapsed)
}
