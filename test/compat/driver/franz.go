package driver

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"
)

// FranzCodecs maps a job's codec to franz-go's.
var FranzCodecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func franzProduce(ctx context.Context, job Job) error {
	cl, err := kgo.NewClient(kgo.SeedBrokers(job.Brokers...), kgo.ClientID(job.Client),
		kgo.DefaultProduceTopic(job.Topic), kgo.ProducerBatchCompression(FranzCodecs[job.Codec]))
	if err != nil {
		return err
	}
	defer cl.Close()
	for in := range inputs() {
		r := &kgo.Record{Key: in.key, Value: in.value}
		if in.id != nil {
			r.Headers = []kgo.RecordHeader{{Key: idHeader, Value: in.id}}
		}
		cl.Produce(ctx, r, func(_ *kgo.Record, err error) {
			if err != nil {
				log.Fatal(err)
			}
		})
	}
	return cl.Flush(ctx)
}

func franzConsume(ctx context.Context, job Job) error {
	opts := []kgo.Opt{
		kgo.SeedBrokers(job.Brokers...), kgo.ClientID(job.Client), kgo.ConsumeTopics(job.Topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(FetchWait),
	}
	if job.Op == Join {
		opts = append(opts, kgo.ConsumerGroup(job.Group), kgo.SessionTimeout(SessionTimeout),
			kgo.HeartbeatInterval(Heartbeat), kgo.AutoCommitInterval(CommitInterval))
	}
	if job.ConsumerProtocol {
		opts = append(opts, kgo.ServerSideBalancer())
	}
	if job.Reset == "latest" {
		opts = append(opts, kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
	}
	cl, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer cl.Close()
	for ctx.Err() == nil {
		fetches := cl.PollFetches(ctx)
		if err := unlessStopped(ctx, fetches.Err()); err != nil {
			log.Print(err) // The client recovers from what it can.
		}
		for r := range fetches.RecordsAll() {
			printRecord(int(r.Partition), r.Offset, r.Timestamp, r.Key, r.Value, r.Headers,
				func(h kgo.RecordHeader) (string, []byte) { return h.Key, h.Value })
		}
	}
	return nil
}
