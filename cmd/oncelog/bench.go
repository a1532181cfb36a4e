package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
)

// benchBatchBytesMax bounds the values of one append.
const benchBatchBytesMax = 16 << 20

// bench measures a running server through its gRPC API.
type bench struct {
	app                        *app
	conn                       *apiclient.Conn
	duration                   time.Duration
	size, bytesMax             int64
	batch, writers, partitions int
	results                    []measurement
}

// measurement is the outcome of one kind of work.
type measurement struct {
	Work    string  `json:"work"`
	Records int64   `json:"records"`
	Seconds float64 `json:"seconds"`
	// These are the times that an append took. They are zero for reading.
	MedianMs float64 `json:"p50_ms"`
	P99Ms    float64 `json:"p99_ms"`
}

func newBench(a *app) *cobra.Command {
	b := &bench{app: a, duration: 5 * time.Second, size: 100, bytesMax: 1 << 30}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure a running server",
		Long: `Measure appending in batches, reading, appending with IDs, and appending one record at a time.

It works in topics of its own, named oncelog-bench-*, and deletes them afterwards. Other
clients of the server will feel the load. Run on the server's machine, it shares the CPU.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return b.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	durationFlag(flags, &b.duration, "duration", "how long each kind of work runs")
	sizeFlag(flags, &b.size, "size", "the size of a record's value")
	sizeFlag(flags, &b.bytesMax, "max-bytes", "end a kind of work early once it has stored this much")
	flags.IntVar(&b.batch, "batch", 1000, "put `N` records in each append")
	flags.IntVar(&b.writers, "writers", 8, "keep `N` appends in flight")
	flags.IntVar(&b.partitions, "partitions", 6, "spread the records over `N` partitions")
	return a.clientCommand(cmd)
}

func (b *bench) run(ctx context.Context) (err error) {
	if min(b.batch, b.writers, b.partitions) < 1 || b.writers > 10_000 || b.duration <= 0 {
		return usagef("--batch, --writers, --partitions and --duration must be above zero, and --writers at most 10000")
	}
	if int64(b.batch) > benchBatchBytesMax/max(b.size, 100) {
		return usagef("a batch would be over %s: lower --batch or --size", settings.FormatSize(benchBatchBytesMax))
	}
	if b.conn, err = b.app.connect(); err != nil {
		return err
	}
	batches := fmt.Sprintf("append %d at a time, %s", b.batch, plural(b.writers, "writer"))
	for _, work := range []appendWork{
		{name: batches, batch: b.batch, writers: b.writers, thenRead: true},
		{name: batches + ", with IDs", batch: b.batch, writers: b.writers, ids: true},
		{name: "append 1 at a time, " + plural(b.writers, "writer"), batch: 1, writers: b.writers},
		{name: "append 1 at a time, alone", batch: 1, writers: 1},
	} {
		if err := b.measure(ctx, work); err != nil {
			return fmt.Errorf("%s: %w", work.name, err)
		}
	}
	return b.app.print(map[string]any{"value_bytes": b.size, "results": b.results}, func(t *table) {
		t.row("WORK", "RECORDS/S", "VALUES/S", "P50", "P99")
		for _, m := range b.results {
			rate := float64(m.Records) / m.Seconds
			t.row(m.Work, int64(rate), settings.FormatSize(int64(rate*float64(b.size))), formatMs(m.MedianMs), formatMs(m.P99Ms))
		}
	})
}

func formatMs(ms float64) string {
	if ms == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f ms", ms)
}

type appendWork struct {
	name           string
	batch, writers int
	ids, thenRead  bool
}

func (b *bench) measure(ctx context.Context, work appendWork) (err error) {
	topics := apiclient.Stub(b.conn, oncelogv1connect.NewTopicServiceClient)
	req := &oncelogv1.CreateTopicRequest{Name: "oncelog-bench-" + strings.ToLower(rand.Text()[:8]), Partitions: int32(b.partitions), Settings: map[string]string{
		"dedup.window.ms": "0", "dedup.id": "header:id", "dedup.routing": "any", "cleanup.policy": "delete",
		"retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": strconv.Itoa(2 * benchBatchBytesMax),
	}}
	if work.ids {
		req.Settings["dedup.window.ms"] = "1d"
	}
	lasting := context.WithoutCancel(ctx) // An interrupt must not leave the topic behind.
	if _, err := topics.CreateTopic(lasting, req); err != nil {
		return err
	}
	defer func() {
		if _, failure := topics.DeleteTopic(lasting, &oncelogv1.DeleteTopicRequest{Name: req.Name}); failure != nil {
			err = errors.Join(err, fmt.Errorf("topic %s is left behind: %w", req.Name, failure))
		}
	}()
	b.app.notef("%s ...", work.name)
	written, err := b.append(ctx, req.Name, work)
	if err != nil || !work.thenRead {
		return err
	}
	return b.read(ctx, req.Name, written)
}

func (b *bench) append(ctx context.Context, topic string, work appendWork) (int64, error) {
	var sent atomic.Int64
	waits := make([][]time.Duration, work.writers)
	values := make([]byte, int64(work.batch)*b.size)
	_, _ = rand.Read(values) // It never fails.
	writers, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for w := range waits {
		writers.Go(func() error {
			records := make([]record.Record, work.batch)
			for more := true; more; more = time.Since(start) < b.duration && sent.Load()*max(b.size, 1) < b.bytesMax {
				first := sent.Add(int64(work.batch)) - int64(work.batch)
				for i := range records {
					records[i].Value = values[int64(i)*b.size:][:b.size]
					if work.ids {
						records[i].ID = strconv.FormatInt(first+int64(i), 10)
					}
				}
				req := &oncelogv1.AppendRequest{Topic: topic, Partition: new(int32(first / int64(work.batch) % int64(b.partitions)))}
				asked := time.Now()
				if _, err := b.conn.Append(ctx, req, records, 0); err != nil {
					return err
				}
				waits[w] = append(waits[w], time.Since(asked))
			}
			return nil
		})
	}
	if err := writers.Wait(); err != nil {
		return 0, err
	}
	elapsed, all := time.Since(start), slices.Concat(waits...)
	slices.Sort(all)
	percentile := func(p int) float64 { return all[len(all)*p/100].Seconds() * 1000 }
	b.results = append(b.results, measurement{work.name, sent.Load(), elapsed.Seconds(), percentile(50), percentile(99)})
	return sent.Load(), nil
}

func (b *bench) read(ctx context.Context, topic string, written int64) error {
	var read int64
	start := time.Now()
	for messages, err := range b.conn.Read(ctx, &oncelogv1.ReadRequest{Topic: topic}) {
		if err != nil {
			return err
		}
		read += int64(len(messages))
	}
	if read != written {
		return fmt.Errorf("%d records were acknowledged, and %d read back", written, read)
	}
	b.results = append(b.results, measurement{Work: "read them back, 1 reader", Records: read, Seconds: time.Since(start).Seconds()})
	return nil
}
