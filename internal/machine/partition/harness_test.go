package partition

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

var (
	ctx      = context.Background()
	testSpec = shard.Spec{ID: 7, Kind: shard.KindPartition, Dir: "topics/t-0", Name: "t"}
	testKeys = idstore.Keys{{Generation: 1, Secret: [16]byte{1}}}
)

// rig is one partition on the real sequencer.
type rig struct {
	*shardtest.Harness
	t       testing.TB
	opts    *Options
	config  Config
	values  settings.Values
	cursors func(context.Context) ([]Position, error)
}

func newRig(t testing.TB, values settings.Values) *rig {
	r := &rig{t: t, values: settings.Values{}, config: Config{Partitions: 1, Keys: testKeys}}
	r.cursors = func(context.Context) ([]Position, error) { return nil, nil }
	r.opts = &Options{
		Segments:   segment.NewPool(segment.PoolOptions{}),
		Process:    Process{Node: 1, Run: 1},
		Now:        func() time.Time { return r.Clock.Now() },
		Positions:  func(ctx context.Context, _ shard.Spec) ([]Position, error) { return r.cursors(ctx) },
		Checkpoint: func(ctx context.Context, id shard.ID) error { return r.Checkpoint(ctx, id) },
		Commit:     func() { r.Commit() },
	}
	t.Cleanup(func() { r.opts.Segments.Close() })
	r.Harness = shardtest.New(t, Factory(r.opts), testSpec)
	r.set(values)
	return r
}

func (r *rig) p() *Partition { return shardtest.Machine[*Partition](r.Harness, testSpec.ID) }

func call[Req, Reply any](r *rig, m *shard.Message[Req, Reply], req Req) (*Reply, error) {
	return m.Call(ctx, r, testSpec.ID, &req)
}

func mustCall[Req, Reply any](r *rig, m *shard.Message[Req, Reply], req Req) *Reply {
	r.t.Helper()
	reply, err := call(r, m, req)
	if err != nil {
		r.t.Fatalf("%s: %v", m, err)
	}
	return reply
}

// nextConfig lays values over the topic's settings.
func (r *rig) nextConfig(values settings.Values) Config {
	r.t.Helper()
	maps.Copy(r.values, values)
	var err error
	if r.config.Settings, err = settings.ParseTopic(r.values); err != nil {
		r.t.Fatal(err)
	}
	r.config.Version++
	return r.config
}

func (r *rig) set(values settings.Values) {
	r.t.Helper()
	mustCall(r, Configure, r.nextConfig(values))
}

// pending is an append that has been proposed.
type pending struct {
	done  chan struct{}
	reply *AppendReply
	err   error
}

func newPending() *pending { return &pending{done: make(chan struct{})} }

func (w *pending) Complete(reply any, err error) {
	w.reply, _ = reply.(*AppendReply)
	w.err = err
	close(w.done)
}

func (r *rig) wait(w *pending) (*AppendReply, error) {
	r.Commit()
	<-w.done
	return w.reply, w.err
}

// kafkaBatch builds what a Kafka client would send, with IDs in the header "id".
func (r *rig) kafkaBatch(records []record.Record, from *batch.Producer, codec batch.Codec) batch.Batch {
	now := r.Clock.Now().Truncate(time.Millisecond)
	return batch.Build(nil, records, batch.Options{Codec: codec, ID: batch.IDSource{Header: "id"}, Now: now, Producer: from})
}

func (r *rig) produce(b batch.Batch) (*AppendReply, error) {
	w := newPending()
	r.p().Produce(ctx, b, w)
	return r.wait(w)
}

// fetchAll returns the batches of one unbounded fetch.
func (r *rig) fetchAll(offset int64, committed bool) (FetchResult, []byte, error) {
	result, err := r.p().Fetch(FetchRequest{Offset: offset, MaxBytes: 1 << 30, Committed: committed})
	if result.Data == nil {
		return result, nil, err
	}
	defer result.Data.Release()
	data, err := result.Data.AppendTo(nil)
	return result, data, err
}

func values(texts ...string) []record.Record {
	records := make([]record.Record, len(texts))
	for i, text := range texts {
		records[i].Value = []byte(text)
	}
	return records
}
