package claim_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A round trip takes longer than any pause before a new attempt, as on an overloaded cluster.
func TestRivalsGetThroughOnASlowNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions, senders, batch, ids = 6, 9, 50, 500
		r := newRig(t, 1, partitions, partitions)
		r.slow.Store(int64(300 * time.Millisecond))
		var sending sync.WaitGroup
		for range senders {
			var all []string
			for i := range ids {
				all = slices.Insert(all, r.intN(i+1), fmt.Sprint("id", i))
			}
			for some := range slices.Chunk(all, batch) {
				index := r.intN(partitions)
				time.Sleep(time.Millisecond)
				sending.Go(func() {
					if _, err := r.send(index, nil, some...); err != nil {
						t.Error(err)
					}
				})
			}
		}
		began := time.Now()
		sending.Wait()
		t.Logf("took %v", time.Since(began))
		stored := 0
		for i := range partitions {
			stored += len(r.values(i))
		}
		if stored != ids {
			t.Errorf("%d records are stored, want %d", stored, ids)
		}
		r.wantSettled()
	})
}
