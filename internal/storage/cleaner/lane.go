package cleaner

import (
	"math"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Lanes is how many jobs a Cleaner runs at once. Each lane takes jobs of one range of
// sizes, so that a long job delays only other long ones.
const Lanes = len(laneShapes)

// laneShapes gives each lane's largest log, and its sixteenths of the memory.
var laneShapes = [...]struct{ logBytes, sixteenths int64 }{
	{32 << 20, 1},
	{1 << 30, 3},
	{math.MaxInt64, 12},
}

// lane is the memory of one job at a time.
type lane struct {
	turn        chan struct{} // held by the job that runs, and guards keys and chunk
	memoryBytes atomic.Int64
	keys        keyMap
	chunk       []byte
}

// LaneOf returns the first lane that takes a log of the target's size, and can map its
// new keys in one pass. It does no I/O.
func (c *Cleaner) LaneOf(t Target) int {
	p, _ := loadProgress(t.Log) // The job reports a failure.
	records := recordsIn(t.Log, max(p.Clean, t.Start), t.Stable)
	for i := range Lanes - 1 {
		if t.Log.Size() <= laneShapes[i].logBytes && records <= keysMax(c.lanes[i].memoryBytes.Load()/slotBytes) {
			return i
		}
	}
	return Lanes - 1
}

// recordsIn returns no less than the number of records in [from, to).
func recordsIn(log *segment.Log, from, to int64) (records int64) {
	for _, s := range log.Segments() {
		if s.End > from && s.Base < to {
			records += s.Records
		}
	}
	return min(records, to-from)
}

// Rest gives back a lane's memory, unless a job is running there.
func (c *Cleaner) Rest(lane int) {
	l := &c.lanes[lane]
	select {
	case l.turn <- struct{}{}:
		l.keys, l.chunk = keyMap{}, nil
		<-l.turn
	default:
	}
}
