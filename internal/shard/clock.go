package shard

import "time"

// Clock is where a driver reads the time that it puts in entries.
type Clock interface {
	// Read returns the system clock in Unix nanoseconds, which may step either way,
	// and the time since some fixed moment, which never falls.
	Read() (wall int64, elapsed time.Duration)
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
	return clock + Time(max(now-wall, 0)) - Time(elapsed)
}
