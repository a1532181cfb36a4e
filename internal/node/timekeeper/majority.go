package timekeeper

import (
	"maps"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// verdict is what a member makes of its own clock and its peers'.
type verdict struct {
	wall   int64 // the time to go by
	agreed bool  // by a majority
	// wrong is how far each clock that disagrees with wall is ahead of it.
	wrong map[shard.NodeID]time.Duration
}

// judge finds the time that a majority of the members agrees on. Without one, it takes the
// earliest reading that is not before floor, or floor itself. With no floor it takes the latest,
// since a time that is too early would make what is stored now look old later.
func judge(self shard.NodeID, readings map[shard.NodeID]int64, members int, floor *int64) verdict {
	sorted := slices.Sorted(maps.Values(readings))
	v := verdict{wall: sorted[len(sorted)-1]}
	for _, candidate := range slices.Concat([]int64{readings[self]}, sorted) {
		votes := 0
		for _, reading := range sorted {
			if near(reading, candidate) {
				votes++
			}
		}
		if votes > members/2 {
			v.wall, v.agreed = candidate, true
			break
		}
	}
	if !v.agreed && floor != nil {
		v.wall = *floor
		if i, _ := slices.BinarySearch(sorted, *floor-int64(Tolerance)); i < len(sorted) {
			v.wall = sorted[i]
		}
	}
	for node, reading := range readings {
		if !near(reading, v.wall) {
			if v.wrong == nil {
				v.wrong = map[shard.NodeID]time.Duration{}
			}
			v.wrong[node] = time.Duration(reading - v.wall)
		}
	}
	return v
}
