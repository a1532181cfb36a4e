package broker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// deduplicating makes the rig's partition one of a topic with a window.
func (r *cursorRig) deduplicating(segmentBytes string) {
	values := settings.Values{"dedup.window.ms": "1h", "segment.bytes": segmentBytes}
	topic, _, err := r.CreateTopic(r.t.Context(), NewTopic{Name: "d", Partitions: 1, Replicas: Default, Settings: values})
	r.check(nil, err)
	r.c.Partition = PartitionsOf(topic)[0]
}

// produce sends a Kafka batch, whose duplicates leave gaps.
func (r *cursorRig) produce(valueBytes int, ids ...int) {
	var records []record.Record
	for _, id := range ids {
		records = append(records, record.Record{Headers: []record.Header{{Key: "id", Value: fmt.Append(nil, id)}}, Value: make([]byte, valueBytes)})
	}
	machine, _, err := r.node.Replica(r.c.Partition)
	r.check(nil, err)
	done := make(chan error, 1)
	machine.Produce(r.t.Context(), batch.Build(nil, records, batch.Options{Now: time.Now()}), shard.CompletionFunc(func(_ any, err error) { done <- err }))
	r.driver.Dispatch()
	r.check(nil, <-done)
}

func (r *cursorRig) wantLag(want int64) {
	r.t.Helper()
	groups, err := r.Groups(r.t.Context(), GroupQuery{Detail: true})
	r.check(nil, err)
	listed, described := r.Lags(r.t.Context(), groups)[0][0], r.ExactLags(r.t.Context(), &groups[0])[0]
	if listed.Err != nil || listed.Records != want || described.Records != want {
		r.t.Fatalf("the lag is listed as %+v and described as %d, want %d", listed, described.Records, want)
	}
}

func TestEveryLagCountsRecords(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		r.deduplicating("1000000")
		r.check(r.OpenCursor(r.t.Context(), r.c.Name, r.c.Partition, record.Position{}))
		r.produce(1, append(make([]int, 200), 1)...)
		r.wantLag(2)
		r.produce(1, 1, 1, 2, 1, 3)
		r.check(r.AckCursor(r.t.Context(), r.c, 0, []int64{200, 203}, nil))
		r.wantLag(2)
	})
}

func TestATallyReadsWithinItsBudgetAndBecomesExact(t *testing.T) {
	withCursorRig(t, func(r cursorRig) {
		r.deduplicating("3000000")
		ctx, id, random := r.t.Context(), r.c.Partition.Shard, rand.New(rand.NewPCG(1, 2))
		for round := range 400 {
			ids := make([]int, 40)
			for i := range ids {
				ids[i] = random.IntN(40 * (round + 1))
			}
			if r.produce(1000, ids...); round%150 == 20 {
				txn := partition.Txn{ProducerID: 1, Number: uint64(round)}
				r.check(partition.BeginTxn.Call(ctx, r.driver, id, &txn))
				r.check(r.Append(ctx, r.c.Partition, &partition.AppendRequest{Txn: &txn, Records: slices.Repeat([]record.Record{{Value: []byte("v")}}, 30)}))
				r.check(partition.EndTxn.Call(ctx, r.driver, id, &partition.Marker{Txn: txn}))
			}
		}
		r.check(partition.Truncate.Call(ctx, r.driver, id, &partition.TruncateRequest{Before: 700}))
		req, want := &partition.TallyRequest{ReadBytes: 2 << 20}, []int64{}
		for _, span := range []partition.Span{{From: 0, To: -1}, {From: 3333, To: 9000}, {From: 11111, To: -1}, {From: 16000, To: -1}, {From: 1 << 40, To: -1}} {
			exact, err := partition.Backlog.Call(ctx, r.driver, id, &partition.BacklogRequest{Spans: []partition.Span{span}})
			r.check(nil, err)
			req.Spans, want = append(req.Spans, span), append(want, exact.Records)
		}
		for call := 0; ; call++ {
			reply, err := partition.Tally.Call(ctx, r.driver, id, req)
			r.check(nil, err)
			if exact := slices.Equal(reply.Records, want); exact && call > 0 {
				break
			} else if exact || call == 20 {
				r.t.Fatalf("call %d, which may read 2 MiB of 8, counted %v of %v", call, reply.Records, want)
			}
			for i, got := range reply.Records {
				if got < want[i]*9/10 || got > want[i]*11/10 {
					r.t.Fatalf("call %d estimated %v for %v", call, reply.Records, want)
				}
			}
		}
	})
}
