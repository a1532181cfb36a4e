package claim_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

const firstShard = 10

// rig is a topic whose partitions reach each other as if each were on a node of its own.
// It needs a synctest bubble.
type rig struct {
	*shardtest.Harness
	t      *testing.T
	opts   *partition.Options
	shards []shard.ID
	config partition.Config

	// lossy makes the network lose, delay and repeat messages, and cut stops those to one shard.
	lossy atomic.Bool
	cut   atomic.Uint64
	slow  atomic.Int64 // how long each message, and each reply, may take
	late  sync.WaitGroup
	rngMu sync.Mutex
	rng   *rand.Rand
}

// newRig makes a topic of so many partitions, of which only the first homes are homes.
// With none, each partition remembers its own records' IDs.
func newRig(t *testing.T, seed uint64, partitions, homes int) *rig {
	r := &rig{t: t, rng: rand.New(rand.NewPCG(seed, 0))}
	r.opts = &partition.Options{
		Segments: segment.NewPool(segment.PoolOptions{}),
		Commit:   func() { r.Commit() },
	}
	t.Cleanup(func() { r.opts.Segments.Close() })
	defer close(r.newClaimer())
	r.Harness = shardtest.NewWith(t, engine.Config{Factory: partition.Factory(r.opts), Clock: shard.SystemClock()})
	t.Cleanup(r.stop)
	var err error
	r.config.Keys = idstore.Keys{{Generation: 1, Secret: [16]byte{1}}}
	r.config.Settings, err = settings.ParseTopic(settings.Values{"dedup.window.ms": "1h"})
	r.must(err)
	r.grow(partitions)
	if homes > 0 {
		r.config.Homes = claim.Homes{Shards: r.shards[:homes], Since: 1}
	}
	r.configure()
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// newClaimer returns a channel to close once the driver is open. The claimer's calls wait for that.
func (r *rig) newClaimer() chan struct{} {
	opened := make(chan struct{})
	r.opts.Claimer = claim.NewClaimer(claim.Options{
		Router:     network{r: r, opened: opened},
		Local:      func(shard.ID) shard.Replica { return nil },
		Dispatch:   func() { <-opened; r.Dispatch() },
		Partitions: func(string) []shard.ID { return r.shards },
	})
	return opened
}

func (r *rig) stop() {
	r.opts.Claimer.Close()
	r.late.Wait()
}

// crash cuts the power, and starts again.
func (r *rig) crash() {
	after := r.FS.PowerCut(memfs.DropUnsynced, 1)
	r.stop()
	defer close(r.newClaimer())
	r.Reopen(after)
}

func (r *rig) grow(partitions int) {
	for i := len(r.shards); i < partitions; i++ {
		spec := shard.Spec{ID: shard.ID(firstShard + i), Kind: shard.KindPartition, Dir: fmt.Sprint("topics/t-", i), Name: "t", Index: int32(i)}
		r.must(r.Start(context.Background(), spec))
		r.shards = append(r.shards, spec.ID)
	}
	r.config.Partitions = int32(partitions)
}

func (r *rig) configure() {
	r.config.Version++
	for _, id := range r.shards {
		_, err := partition.Configure.Call(context.Background(), r, id, new(r.config))
		r.must(err)
	}
}

func (r *rig) partition(index int) *partition.Partition {
	return shardtest.Machine[*partition.Partition](r.Harness, shard.ID(firstShard+index))
}

func (r *rig) intN(n int) int {
	r.rngMu.Lock()
	defer r.rngMu.Unlock()
	return r.rng.IntN(n)
}

func withIDs(ids ...string) []record.Record {
	records := make([]record.Record, len(ids))
	for i, id := range ids {
		records[i] = record.Record{ID: id, Value: []byte(id)}
	}
	return records
}

// send appends records with IDs, and returns how many were stored.
func (r *rig) send(index int, txn *partition.Txn, ids ...string) (int, error) {
	reply, err := partition.Append.Call(context.Background(), r, shard.ID(firstShard+index), &partition.AppendRequest{Records: withIDs(ids...), Txn: txn})
	if err != nil {
		return 0, err
	}
	return len(ids) - len(reply.Duplicates), nil
}

func (r *rig) wantStored(want, index int, txn *partition.Txn, ids ...string) {
	r.t.Helper()
	if got, err := r.send(index, txn, ids...); got != want || err != nil {
		r.t.Fatalf("partition %d stored %d of %v, %v; want %d", index, got, ids, err, want)
	}
}

func (r *rig) begin(txn *partition.Txn, partitions ...int) {
	for _, index := range partitions {
		_, err := partition.BeginTxn.Call(context.Background(), r, shard.ID(firstShard+index), txn)
		r.must(err)
	}
}

func (r *rig) end(txn *partition.Txn, commit bool, partitions ...int) {
	for _, index := range partitions {
		_, err := partition.EndTxn.Call(context.Background(), r, shard.ID(firstShard+index), &partition.Marker{Txn: *txn, Commit: commit})
		r.must(err)
	}
}

// values returns the committed values of a partition, in order.
func (r *rig) values(index int) (values []string) {
	for from := int64(0); ; {
		reply, err := r.partition(index).Read(context.Background(), &partition.ReadRequest{From: from, To: -1})
		r.must(err)
		for _, rec := range reply.Records {
			values = append(values, string(rec.Value))
		}
		if from = reply.Next; from >= reply.Ends.Stable {
			return values
		}
	}
}

// wantSettled checks that, given time, no claim or outcome is left.
func (r *rig) wantSettled() {
	r.t.Helper()
	time.Sleep(time.Minute)
	for i := range r.shards {
		if st := r.partition(i).Stats().Claims; st.Claims+st.IDs+st.Outcomes > 0 {
			r.t.Errorf("partition %d is left with %+v", i, st)
		}
	}
}

type network struct {
	shard.Router
	r      *rig
	opened chan struct{}
}

func (n network) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	<-n.opened
	r, lost := n.r, fault.New(fault.OutcomeUnknown, "the message was lost")
	if r.cut.Load() == uint64(to) {
		time.Sleep(time.Second)
		return nil, lost
	}
	if !r.lossy.Load() {
		if slow := int(r.slow.Load()); slow > 0 {
			time.Sleep(time.Duration(r.intN(slow)))
			defer time.Sleep(time.Duration(r.intN(slow)))
		}
		return r.Send(ctx, to, op, req)
	}
	time.Sleep(time.Duration(r.intN(3000)) * time.Microsecond)
	if r.intN(12) == 0 {
		delay := time.Duration(r.intN(1<<r.intN(14))) * time.Millisecond
		r.late.Go(func() {
			time.Sleep(delay)
			_, _ = r.Send(context.Background(), to, op, req)
		})
	}
	if r.intN(25) == 0 {
		return nil, lost
	}
	reply, err := r.Send(ctx, to, op, req)
	if time.Sleep(time.Duration(r.intN(3000)) * time.Microsecond); r.intN(25) == 0 {
		return nil, lost
	}
	return reply, err
}
