package broker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/model/record"
)

func TestPagesJoinUpWhereverASearchPauses(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		ctx, random := r.t.Context(), rand.New(rand.NewPCG(1, 2))
		topic, _, err := r.CreateTopic(ctx, NewTopic{Name: "paged", Partitions: 3, Replicas: Default})
		r.check(nil, err)
		want := map[string][]string{}
		for range 40 {
			records := make([]record.Record, 30)
			for i := range records {
				records[i] = record.Record{Partition: random.Int32N(3), Key: []byte("common"), Value: make([]byte, 16<<10)}
				if random.IntN(400) == 0 {
					records[i].Key = []byte("rare")
					copy(records[i].Value[random.IntN(16<<10-6):], "needle")
				}
			}
			results, err := r.AppendRouted(ctx, topic, records, true)
			r.check(nil, err)
			for i, at := range results {
				want[string(records[i].Key)] = append(want[string(records[i].Key)], fmt.Sprint(at.Partition, ":", at.Offset))
			}
		}
		for _, search := range []struct {
			sel Selection
			key string // of the records that it finds
		}{
			{Selection{Key: []byte("common")}, "common"}, {Selection{Key: []byte("rare")}, "rare"}, {Selection{Key: []byte("absent")}, "absent"},
			{Selection{ValueContains: []byte("needle")}, "rare"}, {Selection{ValueContains: []byte("needle"), Key: []byte("common")}, "absent"},
		} {
			var got []string
			sel, key, pages, passed := search.sel, search.key, 0, int64(0)
			for more := true; more; pages++ {
				room := 1 + random.IntN(200)
				page, err := r.ReadPage(ctx, topic, sel, 0, func(rec *record.Record) bool {
					if room--; room >= 0 {
						got = append(got, fmt.Sprint(rec.Partition, ":", rec.Offset))
					}
					return room >= 0
				})
				r.check(nil, err)
				sel.Resume, sel.Ends, more = page.Next, page.Ends, false
				passed += page.Passed
				for index, end := range page.Ends {
					more = more || page.Next[index] < end
				}
			}
			if passed != 40*30 {
				r.t.Errorf("the pages went through %d offsets of %d", passed, 40*30)
			}
			slices.Sort(got)
			if slices.Sort(want[key]); !slices.Equal(got, want[key]) || pages < 2 {
				r.t.Errorf("%d pages have %d records with the key %s, want %d in several", pages, len(got), key, len(want[key]))
			}
		}
		if page, err := r.ReadPage(ctx, topic, Selection{Key: []byte("absent"), Last: 5}, 0, nil); err != nil || !page.TooFar {
			r.t.Errorf("a search backwards with no time gave %+v, %v", page, err)
		}
	})
}

func TestAPageCountsAgainstTheReadersMemory(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		const count, size = 200, 64 << 10
		topic, _, err := r.CreateTopic(r.t.Context(), NewTopic{Name: "paged", Partitions: 1, Replicas: Default})
		r.check(nil, err)
		_, err = r.AppendRouted(r.t.Context(), topic, slices.Repeat([]record.Record{{Value: make([]byte, size)}}, count), true)
		r.check(nil, err)
		for _, bytesMax := range []int64{64 << 20, 8 << 20, 1 << 20} {
			memory, taken := budget.New(bytesMax), int64(0)
			ctx := budget.WithAccount(r.t.Context(), memory.Account("reader"))
			page, err := r.ReadPage(ctx, topic, Selection{}, 0, func(*record.Record) bool { taken++; return true })
			r.check(nil, err)
			if ample := bytesMax > 4*count*size; taken == 0 || page.Next[0] != taken || (taken == count) != ample || taken > 1 && memory.Used() < taken*size {
				r.t.Errorf("with %d bytes, a page took %d records, ended at %d and holds %d", bytesMax, taken, page.Next[0], memory.Used())
			}
		}
	})
}
