package partition

import (
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

func TestFindingAnIDHeaderAllocatesNothing(t *testing.T) {
	c := newRig(t, nil).nextConfig(settings.Values{"dedup.window.ms": "1h"})
	other := []record.Header{{Key: "to", Value: []byte("x")}}
	records := []record.Record{{ID: "a", Value: []byte("v"), Headers: other}, {Value: []byte("v"), Headers: other}}
	data := batch.Build(nil, records, batch.Options{ID: c.idSource(), Now: time.UnixMilli(1e12)})
	var it batch.Iter
	k, spec := new(collector), &shard.Spec{Name: "t"}
	allocations := testing.AllocsPerRun(10, func() {
		k.reset(&c, spec, false)
		for it.Reset(data); it.Next(); {
			_, err := k.finder.inRecord(&c, "t", &records[it.Index])
			if refusal := k.visit(&it.Record); refusal != nil || err != nil {
				t.Fatal(refusal, err)
			}
		}
	})
	if allocations != 0 || k.ids.prints.Len() != 1 {
		t.Errorf("finding %d IDs took %v allocations", k.ids.prints.Len(), allocations)
	}
}
