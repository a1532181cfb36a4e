package claim_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

func numbered(from, to int) (ids []string) {
	for i := from; i < to; i++ {
		ids = append(ids, strconv.Itoa(i))
	}
	return ids
}

func TestRivalsStoreEachIDOnceOverALossyNetwork(t *testing.T) {
	const partitions, ids = 5, 240
	for seed := range uint64(25) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, seed, partitions, 3)
			r.lossy.Store(true)
			var senders sync.WaitGroup
			for sender := range 8 {
				senders.Go(func() {
					txn := &partition.Txn{ProducerID: int64(sender)}
					for from := 0; from < ids; {
						batch, index := numbered(from, min(ids, from+1+r.intN(30))), r.intN(partitions)
						var err error
						done := true
						if sender < 6 {
							_, err = r.send(index, nil, batch...)
						} else {
							other := (index + 1) % partitions
							txn.Number++
							r.begin(txn, index, other)
							if _, err = r.send(index, txn, batch...); err == nil {
								_, err = r.send(other, txn, batch...)
							}
							done = err == nil && r.intN(3) > 0
							r.end(txn, done, index, other)
						}
						switch {
						case errors.Is(err, fault.IDLocked):
							time.Sleep(time.Duration(r.intN(20)) * time.Millisecond)
						case err != nil:
							t.Errorf("seed %d: %v", seed, err)
							return
						case done:
							from += len(batch)
						}
					}
				})
			}
			senders.Wait()
			r.lossy.Store(false)
			r.wantSettled()
			var got []string
			for i := range partitions {
				got = append(got, r.values(i)...)
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(numbered(0, ids)))) {
				t.Fatalf("seed %d: the topic holds %d records: %v", seed, len(got), got)
			}
		})
	}
}

// Each partition is sent the same IDs in the other's reverse order, so each queue holds what the head of the other wants.
func TestQueuesThatWantEachOthersIDsKeepTheirOrder(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, seed, 2, 2)
			r.lossy.Store(seed > 0)
			var appends sync.WaitGroup
			done := shard.CompletionFunc(func(_ any, err error) {
				defer appends.Done()
				if err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			})
			const count = 40
			for i := range count {
				for index, first := range []int{3 * i, 3 * (count - 1 - i)} {
					records := append(withIDs(numbered(first, first+3)...), record.Record{Value: fmt.Append(nil, "turn ", i)})
					appends.Add(1)
					r.partition(index).Append(t.Context(), &partition.AppendRequest{Records: records}, done)
				}
			}
			appends.Wait()
			stored := 0
			for index := range 2 {
				turn := 0
				for _, value := range r.values(index) {
					if value == fmt.Sprint("turn ", turn) {
						turn++
					} else {
						stored++
					}
				}
				if turn != count {
					t.Errorf("seed %d: partition %d is out of order: %v", seed, index, r.values(index))
				}
			}
			if stored != 3*count {
				t.Errorf("seed %d: %d records with IDs are stored, want %d", seed, stored, 3*count)
			}
		})
	}
}

func TestATransactionsIDsCountFromItsCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ids := newRig(t, 0, 3, 3), numbered(0, 20)
		for number, commit := range []bool{false, true} {
			txn := &partition.Txn{ProducerID: 1, Number: uint64(number + 1)}
			r.begin(txn, 0, 1)
			r.wantStored(20, 0, txn, ids...)
			r.wantStored(0, 1, txn, ids...)
			time.Sleep(time.Minute) // No claim times out.
			r.crash()
			if _, err := r.send(2, nil, ids[7]); !errors.Is(err, fault.IDLocked) {
				t.Fatalf("an ID of an open transaction gives %v", err)
			}
			r.end(txn, commit, 0, 1)
		}
		r.wantStored(1, 2, nil, numbered(0, 21)...)
		r.wantSettled()
	})
}

func TestACrashBetweenTheStepsLosesAndRepeatsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, 3, 2)
		r.wantStored(20, 2, nil, numbered(0, 20)...)
		r.crash() // The homes have not been told.
		r.wantStored(0, 1, nil, numbered(0, 20)...)

		r.cut.Store(firstShard + 1)
		failed := make(chan error, 1)
		go func() {
			_, err := r.send(2, nil, numbered(20, 40)...)
			failed <- err
		}()
		time.Sleep(100 * time.Millisecond)
		if held := r.partition(0).Stats().Claims.IDs; held == 0 {
			t.Fatal("the home that can be reached holds nothing")
		}
		r.crash()
		if err := <-failed; err == nil {
			t.Fatal("the append was acknowledged without its claims")
		}
		r.cut.Store(0)
		r.wantSettled()
		r.wantStored(20, 1, nil, numbered(0, 40)...)
	})
}

func TestAnAppendWhoseHomeIsAwayIsRefusedInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, 3, 2)
		r.cut.Store(firstShard)
		start := time.Now()
		if _, err := r.send(2, nil, numbered(0, 20)...); !fault.Retriable(err) || time.Since(start) < claim.WaitMax {
			t.Fatalf("after %v it gives %v", time.Since(start), err)
		}
		r.cut.Store(0)
		r.wantStored(20, 1, nil, numbered(0, 20)...)
		r.wantSettled()
	})
}

func TestARefusedAppendFreesItsIDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, 2, 2)
		req := &partition.AppendRequest{Records: withIDs("a", "b", "c"), Expect: 9, HasExpect: true}
		if _, err := partition.Append.Call(t.Context(), r, firstShard, req); !errors.Is(err, fault.OffsetConflict) {
			t.Fatal(err)
		}
		r.wantStored(3, 1, nil, "a", "b", "c", "a")
	})
}

func TestARetriedKafkaBatchGetsItsFirstAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, 2, 2)
		r.wantStored(2, 1, nil, "x", "b")
		bases := make(chan int64, 6)
		done := shard.CompletionFunc(func(reply any, err error) {
			if err != nil {
				t.Error(err)
				reply = &partition.AppendReply{Base: -1}
			}
			bases <- reply.(*partition.AppendReply).Base
		})
		for range 3 { // The repeats are queued behind the first copies.
			for i, ids := range [][]string{{"a", "b"}, {"c", "a"}} {
				opts := batch.Options{ID: batch.IDSource{Header: "id"}, Now: time.Now(), Producer: &batch.Producer{ID: 5, Sequence: int32(2 * i)}}
				r.partition(1).Produce(t.Context(), batch.Build(nil, withIDs(ids...), opts), done)
			}
		}
		for i := range cap(bases) {
			if got, want := <-bases, int64(2+2*(i%2)); got != want {
				t.Errorf("batch %d is at %d, want %d", i, got, want)
			}
		}
		if got := r.values(1); !slices.Equal(got, []string{"x", "b", "a", "c"}) {
			t.Errorf("the partition holds %v", got)
		}
		r.wantSettled()
	})
}

func TestClaimsOutliveANewKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, txn := newRig(t, 0, 2, 2), &partition.Txn{ProducerID: 1, Number: 1}
		r.begin(txn, 0)
		r.wantStored(20, 0, txn, numbered(0, 20)...)
		r.cut.Store(firstShard)
		var waiting sync.WaitGroup
		waiting.Go(func() { r.wantStored(20, 1, nil, numbered(20, 40)...) })
		time.Sleep(time.Millisecond)
		r.config.Keys = append(idstore.Keys{{Generation: 2, Secret: [16]byte{2}}}, r.config.Keys...)
		r.configure()
		r.cut.Store(0)
		waiting.Wait()
		if key := r.partition(0).Stats().IDs.OldestKey; key != 1 {
			t.Errorf("the oldest key in use is %d, though claims were made under 1", key)
		}
		if _, err := r.send(1, nil, numbered(0, 20)...); !errors.Is(err, fault.IDLocked) {
			t.Errorf("an ID that is claimed under the old key gives %v", err)
		}
		r.end(txn, true, 0)
		r.wantStored(0, 1, nil, numbered(0, 40)...)
	})
}

func TestOnePartitionGrowsToMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, txn := newRig(t, 0, 1, 1), &partition.Txn{ProducerID: 1, Number: 1}
		r.wantStored(2, 0, nil, "a", "b")
		r.begin(txn, 0)
		r.wantStored(1, 0, txn, "c")
		if held := r.partition(0).Stats().Claims; held != (claim.Stats{}) {
			t.Errorf("a lone partition holds %+v", held)
		}
		r.grow(4)
		r.configure()
		r.begin(txn, 3)
		r.wantStored(1, 3, txn, "a", "c", "d")
		if _, err := r.send(2, nil, "c"); !errors.Is(err, fault.IDLocked) {
			t.Errorf("an ID that was locked before the growth gives %v", err)
		}
		r.end(txn, true, 0, 3)
		r.wantStored(1, 1, nil, "a", "b", "c", "d", "e")
		r.wantStored(0, 0, nil, "e")
	})
}

func TestIDsFromBeforeTheHomesAreFoundWhereTheyAre(t *testing.T) {
	for _, partitions := range []int{6, claim.StraysAskedMax + 1} {
		synctest.Test(t, func(t *testing.T) {
			r, ids := newRig(t, 0, partitions, 0), numbered(0, 60)
			for _, id := range ids {
				r.wantStored(1, int(record.PartitionOf([]byte(id), int32(partitions))), nil, id)
			}
			r.config.Homes = claim.Homes{Shards: r.shards[:6], Since: 7, Strays: int32(partitions)}
			r.grow(partitions + 2)
			r.configure()
			time.Sleep(10 * time.Minute)
			r.wantStored(1, partitions+1, nil, numbered(0, 61)...)
			r.crash()
			time.Sleep(30 * time.Minute)
			r.wantStored(0, 0, nil, numbered(0, 61)...)

			time.Sleep(21 * time.Minute) // A duplicate does not restart the window.
			r.wantStored(len(ids), 1, nil, ids...)
			if partitions > 6 {
				return
			}
			r.cut.Store(firstShard + 2) // Once its strays have expired, only IDs at home there need it.
			for _, id := range numbered(100, 120) {
				if r.config.Homes.Of([]byte(id)) != 2 {
					r.wantStored(1, 1, nil, id)
				}
			}
		})
	}
}

func TestTurningDeduplicationOffReleasesWaitingAppends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, 2, 1)
		r.cut.Store(firstShard)
		var appends sync.WaitGroup
		send := func(value string) {
			appends.Add(1)
			records := []record.Record{{Value: []byte(value), Headers: []record.Header{{Key: "id", Value: []byte("same")}}}}
			r.partition(1).Append(t.Context(), &partition.AppendRequest{Records: records}, shard.CompletionFunc(func(_ any, err error) {
				defer appends.Done()
				if err != nil {
					t.Error(err)
				}
			}))
		}
		send("first")
		r.config.Homes, r.config.Settings.DedupWindowMs = claim.Homes{}, 0
		r.configure()
		send("second")
		r.cut.Store(0)
		appends.Wait()
		if got := r.values(1); !slices.Equal(got, []string{"first", "second"}) {
			t.Errorf("the partition holds %v", got)
		}
	})
}

func TestLooksCountTowardsTheQueuesLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions = claim.StraysAskedMax
		r := newRig(t, 0, partitions, 0)
		for i := range partitions {
			r.wantStored(1, i, nil, fmt.Sprint("old ", i))
		}
		r.config.Homes = claim.Homes{Shards: r.shards[:2], Since: 7, Strays: partitions}
		r.configure()
		ended, cancel := context.WithCancel(t.Context())
		cancel() // So an append that would have to wait for room fails at once.
		r.cut.Store(firstShard)
		var full atomic.Bool
		done := shard.CompletionFunc(func(_ any, err error) {
			if errors.Is(err, context.Canceled) {
				full.Store(true)
			}
		})
		// A look takes over 200 bytes.
		for i := 0; i < claim.QueuedBytesMax/(200*partitions) && !full.Load(); i++ {
			r.partition(1).Append(ended, &partition.AppendRequest{Records: withIDs(strconv.Itoa(i))}, done)
		}
		if !full.Swap(true) {
			t.Error("the queue took more than its limit")
		}
	})
}
