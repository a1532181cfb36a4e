package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
)

// overfill gives node 3 a small disk and the lead of a partition, and appends far more than fits.
func (w *world) overfill() (part broker.Partition, records int) {
	part = w.createTopic("t", 1, settings.Values{"segment.bytes": "100000"})[0]
	w.moveTo(part.Shard, 3, 1, 2)
	w.nodes[2].diskBytes = 4 << 20
	w.kill(3)
	w.boot(3)
	time.Sleep(10 * time.Second)
	for records = 0; records < 300; records++ {
		w.check(w.tryAppend(w.running()[records%3], part, strings.Repeat("v", 20<<10)))
		time.Sleep(100 * time.Millisecond)
	}
	time.Sleep(10 * time.Second)
	return part, records
}

func TestAFullNodeNeitherLeadsNorHoldsUpTheOthers(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		part, records := w.overfill()
		if leading := w.on(3).member.Driver().Stats().Leading; leading > 0 {
			w.t.Errorf("the full node leads %d shards", leading)
		}
		if disk := w.on(3).DiskStats(); disk.UsedBytes > disk.LimitBytes {
			w.t.Errorf("the full node has passed its limit: %+v", disk)
		}
		for _, p := range w.running() {
			status, err := p.Status(ctx)
			w.check(err)
			if !slices.ContainsFunc(status.Problems, func(s string) bool { return strings.HasPrefix(s, "node 3 has no room") }) {
				w.t.Errorf("node %d reports %q", p.NodeID(), status.Problems)
			}
			if s := p.member.Driver().Stats(); s.LogBytes > 1<<10 || s.Journal.LiveBytes > s.JournalBytesMax {
				w.t.Errorf("node %d keeps %d bytes of entries, and %d of journal", p.NodeID(), s.LogBytes, s.Journal.LiveBytes)
			}
		}

		w.nodes[2].diskBytes = 0
		w.kill(3)
		w.boot(3)
		w.wantRecords(part, records)
	})
}

func TestAFullNodeGetsRoomFromATruncationThatItMissed(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		part, records := w.overfill()
		_, err := w.on(1).Truncate(ctx, part, record.AtOffset(int64(records-10)), false)
		w.check(err)
		w.wantRecords(part, 10)
		w.eventually(func() error {
			if leader := w.on(1).Driver().Leader(part.Shard).Node; leader != 3 || w.on(1).Full(3) {
				return fmt.Errorf("node %d leads, and node 3 has %+v", leader, w.on(3).DiskStats())
			}
			return nil
		})
	})
}
