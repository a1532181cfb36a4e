package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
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

func TestAfterARecoveryPartitionsThatLostNothingWaitForTheAudit(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		w.grow(4, 5)
		parts := w.createTopic("t", 9, settings.Values{"dedup.window.ms": "1h"})
		for _, home := range parts[:8] {
			w.moveTo(home.Shard, 1, 2, 3)
		}
		w.moveTo(parts[8].Shard, 4, 5, 3)
		w.kill(3)
		time.Sleep(5 * time.Second)
		w.sendNumbered(parts[8], 0, 20)
		time.Sleep(time.Second)
		w.kill(1, 2, 4, 5)
		w.declareLost(nodeIDs{4, 5}, 1, 2, 3)
		w.boot(1, 2, 3)
		for w.on(1).member.Driver().Stats().Leading+w.on(2).member.Driver().Stats().Leading == 0 {
			time.Sleep(100 * time.Microsecond)
		}
		w.kill(3) // It has the only copy that is old, and has not yet asked for an audit.
		time.Sleep(10 * time.Second)
		resent := &partition.AppendRequest{Records: []record.Record{{ID: "0", Value: []byte("event")}}}
		if results, err := w.on(1).Append(ctx, parts[0], resent); !errors.Is(err, fault.Busy) || !strings.Contains(err.Error(), "audit") {
			w.t.Fatalf("before the audit a lost record gave %+v, %v", results, err)
		}
		w.boot(3)
		time.Sleep(15 * time.Second)
		if stored := w.sendNumbered(parts[0], 0, 20); len(stored) != 20 {
			w.t.Errorf("of the lost events, %v were stored again", stored)
		}
	})
}
