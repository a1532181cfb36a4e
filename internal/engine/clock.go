package engine

import (
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// trustingTimekeeper is the Timekeeper that takes a clock at its word, and compares it with no other.
type trustingTimekeeper struct{ shard.Clock }

func (trustingTimekeeper) Recover([]int64)                     {}
func (trustingTimekeeper) Compare(map[shard.NodeID]int64, int) {}
func (trustingTimekeeper) System() (int64, time.Duration)      { return 0, 0 }

func (t trustingTimekeeper) Since(wall int64) time.Duration {
	now, _ := t.Read()
	return time.Duration(max(now-wall, 0))
}

// ClockOrigin returns what to add to k's elapsed time to read the clock of a shard
// that last read clock when the system clock read wall. Both are zero for a new shard.
func ClockOrigin(k shard.Timekeeper, clock shard.Time, wall int64) shard.Time {
	now, elapsed := k.Read()
	gap := time.Duration(max(now, 0))
	if wall != 0 {
		gap = k.Since(wall)
	}
	return clock.Add(gap - elapsed)
}
