package queue_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

var (
	ctx   = context.Background()
	spec  = shard.Spec{ID: 7, Kind: shard.KindPartition, Dir: "topics/t-0", Name: "t"}
	mail  = queue.Ref{Name: "mail", Incarnation: 5}
	plain = queue.Policy{Version: 1, Attempts: 3, Lease: 30 * time.Second, InFlight: 2000}
)

// rig is one partition with the queue mail, on the real driver.
type rig struct {
	*shardtest.Harness
	t    testing.TB
	txns uint64
}

// newRig uses a clock that only the test moves, unless it is given another.
func newRig(t testing.TB, policy queue.Policy, topic settings.Values, clock ...shard.Clock) *rig {
	r := &rig{t: t}
	opts := &partition.Options{
		Segments:   segment.NewPool(segment.PoolOptions{}),
		Now:        func() time.Time { return r.Clock.Now() },
		Checkpoint: func(ctx context.Context, id shard.ID) error { return r.Checkpoint(ctx, id) },
		Commit:     func() { r.Commit() },
		Positions: func(context.Context, shard.Spec) ([]partition.Position, error) {
			return []partition.Position{{Name: mail.Name, Queue: mail.Incarnation}}, nil
		},
	}
	t.Cleanup(func() { opts.Segments.Close() })
	var cfg engine.Config
	if cfg.Factory = partition.Factory(opts); len(clock) > 0 {
		cfg.Clock = clock[0]
	}
	r.Harness = shardtest.NewWith(t, cfg, spec)
	parsed, err := settings.ParseTopic(topic)
	if err != nil {
		t.Fatal(err)
	}
	must(r, partition.Configure, partition.Config{Version: 1, Partitions: 1, Settings: parsed})
	must(r, queue.Open, queue.OpenRequest{Queue: mail, Policy: policy, Start: queue.Earliest})
	return r
}

func (r *rig) p() *partition.Partition {
	return shardtest.Machine[*partition.Partition](r.Harness, spec.ID)
}

func call[Req, Reply any](r *rig, m *shard.Message[Req, Reply], req Req) (*Reply, error) {
	return m.Call(ctx, r, spec.ID, &req)
}

func must[Req, Reply any](r *rig, m *shard.Message[Req, Reply], req Req) *Reply {
	r.t.Helper()
	reply, err := call(r, m, req)
	if err != nil {
		r.t.Fatalf("%s: %v", m, err)
	}
	return reply
}

// add appends a record for each key, of which "-" is none, and returns the first offset.
func (r *rig) add(txn *partition.Txn, keys ...string) int64 {
	r.t.Helper()
	records := make([]record.Record, len(keys))
	for i, key := range keys {
		if records[i].Value = []byte("job " + key); key != "-" {
			records[i].Key = []byte(key)
		}
	}
	return must(r, partition.Append, partition.AppendRequest{Records: records, Txn: txn}).Base
}

func (r *rig) begin() *partition.Txn {
	r.t.Helper()
	r.txns++
	txn := partition.Txn{ProducerID: int64(r.txns), Number: r.txns}
	must(r, partition.BeginTxn, txn)
	return &txn
}

func (r *rig) end(txn *partition.Txn, commit bool) {
	r.t.Helper()
	must(r, partition.EndTxn, partition.Marker{Txn: *txn, Commit: commit})
}

func (r *rig) receive(n int) *queue.ReceiveReply {
	r.t.Helper()
	return must(r, queue.Receive, queue.ReceiveRequest{Queue: mail, MaxRecords: n})
}

// given receives, and checks the offsets and attempts, written as "3#1 4#2".
func (r *rig) given(n int, want string) *queue.ReceiveReply {
	r.t.Helper()
	reply := r.receive(n)
	if got := show(reply); got != want {
		r.t.Fatalf("received %q, want %q", got, want)
	}
	return reply
}

func show(reply *queue.ReceiveReply) string {
	var jobs []string
	for _, run := range reply.Ranges {
		for offset := run.From; offset < run.To; offset++ {
			jobs = append(jobs, fmt.Sprintf("%d#%d", offset, run.Attempt))
		}
	}
	return strings.Join(jobs, " ")
}

func acks(got *queue.ReceiveReply, action queue.Action, offsets ...int64) (list []queue.Ack) {
	for _, offset := range offsets {
		list = queue.AppendAck(list, queue.Ack{From: offset, To: offset + 1, Action: action, Lease: got.Lease})
	}
	for _, run := range got.Ranges {
		if len(offsets) == 0 {
			list = queue.AppendAck(list, queue.Ack{From: run.From, To: run.To, Action: action, Lease: got.Lease})
		}
	}
	return list
}

// settle acts on some of a reply's records, or on all, and allows no refusal.
func (r *rig) settle(got *queue.ReceiveReply, action queue.Action, offsets ...int64) {
	r.t.Helper()
	if reply := must(r, queue.Settle, queue.SettleRequest{Queue: mail, Acks: acks(got, action, offsets...)}); len(reply.Refused) > 0 {
		r.t.Fatalf("action %d was refused: %+v", action, reply.Refused)
	}
}

func (r *rig) stats() queue.Stats {
	r.t.Helper()
	return (*must(r, queue.Describe, queue.DescribeRequest{Queue: mail}))[0]
}

// counts checks how many records are waiting, in flight, retrying and dead.
func (r *rig) counts(want ...int64) {
	r.t.Helper()
	if s := r.stats(); [4]int64{s.Waiting, s.InFlight, s.Retrying, s.Dead} != [4]int64(want) {
		r.t.Fatalf("the queue has %+v, want %v", s, want)
	}
}

func (r *rig) compact() {
	r.t.Helper()
	p := r.p()
	target := cleaner.Target{Log: p.Log(), Settings: &p.Config().Settings, Start: p.Ends().Start, Stable: p.Ends().Stable}
	if _, err := cleaner.New(cleaner.Options{Now: r.Clock.Now}).Force(ctx, target, func(ctx context.Context) error { return r.Checkpoint(ctx, spec.ID) }); err != nil {
		r.t.Fatal(err)
	}
}
