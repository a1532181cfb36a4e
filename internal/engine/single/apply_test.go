package single_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

// slow is a machine whose Apply says that it has begun, and then waits to be released.
type slow struct {
	sink
	begun, release chan struct{}
}

func (m *slow) Apply(*shard.Entry) (any, error) {
	m.begun <- struct{}{}
	<-m.release
	return nil, nil
}

func TestShardsAreAppliedSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begun, release, done := make(chan struct{}, 2), make(chan struct{}), make(signal, 2)
		h := shardtest.NewWith(t, engine.Config{Appliers: 2, Factory: func(shard.Env) (shard.Machine, error) {
			return &slow{begun: begun, release: release}, nil
		}}, shard.Spec{ID: 2}, shard.Spec{ID: 3})
		h.Replica(2).Propose(ctx, 1, nil, nil, done)
		h.Replica(3).Propose(ctx, 1, nil, nil, done)
		h.Dispatch()
		if synctest.Wait(); len(begun) != 2 || len(done) != 0 {
			t.Errorf("%d shards are being applied and %d have replied, want 2 and 0", len(begun), len(done))
		}
		close(release)
		must(t, <-done)
		must(t, <-done)
	})
}

func TestACutHasEveryShardAtOnePosition(t *testing.T) {
	ids := []shard.ID{2, 3, 4, 5, 6}
	h := lists(t, engine.Config{}, ids...)
	line, err := shard.Marshal("x")
	must(t, err)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		done := make(signal, len(ids))
		for range 300 { // Each batch has one entry for each shard.
			for _, id := range ids {
				h.Replica(id).Propose(ctx, shardtest.Add.Code(), line, nil, done)
			}
			h.Commit()
			for range ids {
				if err := <-done; err != nil {
					t.Error(err)
				}
			}
		}
	})
	for i := range 50 {
		cut, err := h.Cut(ctx, fmt.Sprint("links", i))
		must(t, err)
		for _, one := range cut.Shards {
			if first := cut.Shards[0].Saved; one.Saved.Index != first.Index {
				t.Fatalf("a cut has %s at entry %d and %s at entry %d", first.Spec, first.Index, one.Saved.Spec, one.Saved.Index)
			}
		}
	}
}
