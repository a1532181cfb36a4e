package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
)

// sendNumbered appends the events in [from, to), and returns the numbers of those that were stored.
func (w *world) sendNumbered(part broker.Partition, from, to int) (stored []int) {
	w.t.Helper()
	req := new(partition.AppendRequest)
	for i := from; i < to; i++ {
		req.Records = append(req.Records, record.Record{ID: fmt.Sprint(i), Value: []byte("event")})
	}
	results, err := w.running()[0].Append(ctx, part, req)
	w.check(err)
	for i, result := range results {
		if !result.Duplicate {
			stored = append(stored, from+i)
		}
	}
	return stored
}

func TestRecoveryFromCopiesOfDifferentAgesKeepsEachEventOnce(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		w.grow(4, 5)
		parts := w.createTopic("t", 6, settings.Values{"dedup.window.ms": "1h"})
		for i, part := range parts {
			w.moveTo(part.Shard, []nodeIDs{{3, 4, 1}, {3, 4, 2}}[i%2]...)
		}
		var lost []int
		for i := range 12 {
			if i == 6 { // From here on the even partitions' copies that survive fall behind.
				time.Sleep(time.Second)
				w.kill(1)
				time.Sleep(5 * time.Second)
			}
			if stored := w.sendNumbered(parts[i%6], 20*i, 20*i+20); i >= 6 && i%2 == 0 {
				lost = append(lost, stored...)
			}
		}
		time.Sleep(time.Second)
		w.recoverOn(nodeIDs{3, 4, 5}, 1, 2)
		if stored := w.sendNumbered(parts[1], 0, 240); len(lost) != 60 || !slices.Equal(stored, lost) {
			w.t.Errorf("events %v were stored again, and %v were lost", stored, lost)
		}
	})
}
