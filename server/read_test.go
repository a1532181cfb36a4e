package server_test

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/server"
)

// largeBatches returns a topic with one batch in each of its first few partitions, which
// inflates to batchBytes.
func largeBatches(t *testing.T, partitions, filled int32, batchBytes int) *oncelog.Topic {
	srv := must(server.Open(t.TempDir(), server.Config{Kafka: "127.0.0.1:0"}))
	t.Cleanup(func() { check(srv.Close()) })
	topic := must(srv.Store().CreateTopic(t.Context(), "t", oncelog.TopicOptions{Partitions: partitions}))
	producer := must(kgo.NewClient(kgo.SeedBrokers(srv.KafkaAddr()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing(),
		kgo.ProducerBatchMaxBytes(int32(2*batchBytes)), kgo.ProducerBatchCompression(kgo.ZstdCompression())))
	defer producer.Close()
	value := bytes.Repeat([]byte("x"), 8<<10)
	for p := range filled {
		for range batchBytes / len(value) {
			producer.Produce(t.Context(), &kgo.Record{Topic: "t", Partition: p, Value: value}, func(_ *kgo.Record, err error) { check(err) })
		}
		check(producer.Flush(t.Context()))
	}
	return topic
}

func memory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return stats
}

func TestALargeBatchIsInflatedOnce(t *testing.T) {
	const batchBytes = 8 << 20
	topic := largeBatches(t, 1, 1, batchBytes)
	before, read := memory(), 0
	for r, err := range topic.Read(t.Context()) {
		check(err)
		read += len(r.Value)
	}
	if allocated := memory().TotalAlloc - before.TotalAlloc; read != batchBytes || allocated > 16*batchBytes {
		t.Errorf("reading %d bytes of %d allocated %d", read, batchBytes, allocated)
	}
}

func TestAReaderOfManyPartitionsHoldsNoWholeBatches(t *testing.T) {
	const filled, batchBytes = 16, 4 << 20
	topic := largeBatches(t, 128, filled, batchBytes)
	before := memory()
	for _, err := range topic.Read(t.Context()) {
		check(err)
		if held := int64(memory().HeapAlloc - before.HeapAlloc); held > filled*batchBytes/2 {
			t.Errorf("the reader holds %d bytes", held)
		}
		break
	}
}
