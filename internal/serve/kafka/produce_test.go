package kafka

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/txn"
)

func TestEveryCodecRoundTrips(t *testing.T) {
	s := startServer(t)
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	for name, codec := range codecs {
		client := s.client(kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic(name), kgo.ProducerBatchCompression(codec), kgo.ConsumeTopics(name))
		var records []*kgo.Record
		for i := range 2000 {
			records = append(records, kgo.StringRecord(fmt.Sprintf("%0100d", i)))
		}
		if err := client.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		for next := int64(0); next < int64(len(records)); {
			fetches := client.PollFetches(t.Context())
			expect(t, name+" errors", fetches.Err(), nil)
			for _, r := range fetches.Records() {
				expect(t, name+" offset", r.Offset, next)
				expect(t, name+" value", r.Value, records[next].Value)
				next++
			}
		}
	}
}

func TestProduceAtEveryVersion(t *testing.T) {
	s := startServer(t)
	s.topic("a", 2)
	c := s.dial()
	for version := int16(3); version <= 12; version++ {
		req := produceRequest("a", 0, batchOf("x", "y"))
		req.Version = version
		req.UnknownTags.Set(9, []byte("ignored"))
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 7, Records: batchOf("z")})
		req.Topics = append(req.Topics, produceRequest("missing", 0, batchOf("z")).Topics[0], kmsg.ProduceRequestTopic{Topic: "a"})
		resp := ask(c, req)
		stored := resp.Topics[0].Partitions[0]
		expect(t, "result", []int64{int64(stored.ErrorCode), stored.BaseOffset, stored.LogAppendTime}, []int64{0, int64(version-3) * 2, -1})
		for _, refused := range []kmsg.ProduceResponseTopicPartition{resp.Topics[0].Partitions[1], resp.Topics[1].Partitions[0]} {
			expectCode(t, "no such partition", refused.ErrorCode, kerr.UnknownTopicOrPartition)
			expect(t, "offset", refused.BaseOffset, -1)
			expect(t, "has a message", refused.ErrorMessage != nil, version >= 8)
		}
	}
}

func TestProduceRefusals(t *testing.T) {
	s := startServer(t)
	s.topic("a", 1, "max.message.bytes", "1000")
	s.topic("compacted", 1, "cleanup.policy", "compact")
	edited := func(edit func(*kmsg.RecordBatch)) []byte {
		return testBatch{values: []string{"x"}, edit: edit}.encode()
	}
	damaged := batchOf("x")
	damaged[len(damaged)-2] ^= 1
	c := s.dial()
	for _, tc := range []struct {
		name    string
		records []byte
		edit    func(*kmsg.ProduceRequest)
		want    error
	}{
		{"a bad checksum", damaged, nil, kerr.CorruptMessage},
		{"null records", nil, nil, kerr.InvalidRecord},
		{"two batches", append(batchOf("x"), batchOf("y")...), nil, kerr.InvalidRecord},
		{"magic 1", edited(func(b *kmsg.RecordBatch) { b.Magic = 1 }), nil, kerr.InvalidRecord},
		{"a wrong count", edited(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 2, 1 }), nil, kerr.InvalidRecord},
		{"a control batch", edited(func(b *kmsg.RecordBatch) { b.Attributes = attributeControl }), nil, kerr.InvalidRecord},
		{"too large", batchOf(strings.Repeat("x", 1000)), nil, kerr.MessageTooLarge},
		{"no key", batchOf("x"), func(r *kmsg.ProduceRequest) { r.Topics[0].Topic = "compacted" }, kerr.InvalidRecord},
		{"acks=2", batchOf("x"), func(r *kmsg.ProduceRequest) { r.Acks = 2 }, kerr.InvalidRequiredAcks},
		{"zstd in v6", edited(func(b *kmsg.RecordBatch) { b.Attributes = 4 }), func(r *kmsg.ProduceRequest) { r.Version = 6 }, kerr.UnsupportedCompressionType},
		{"no transactional ID", testBatch{values: []string{"x"}, attributes: attributeTransactional, producer: &txn.Producer{}}.encode(), nil, kerr.TransactionalIDAuthorizationFailed},
	} {
		req := produceRequest("a", 0, tc.records)
		if tc.edit != nil {
			tc.edit(req)
		}
		got := ask(c, req).Topics[0].Partitions[0]
		expectCode(t, tc.name, got.ErrorCode, tc.want)
		expect(t, tc.name+": offset", got.BaseOffset, -1)
	}
	expect(t, "the first offset after the refusals", c.produce("a", 0, batchOf("x")).BaseOffset, 0)
}

func TestIdempotentRetriesSurviveARestart(t *testing.T) {
	s := startServer(t)
	s.topic("a", 1)
	c := s.dial()
	id := ask(c, &kmsg.InitProducerIDRequest{Version: 5, ProducerID: -1, ProducerEpoch: -1})
	numbered := func(epoch int16, sequence int32) []byte {
		return testBatch{values: []string{"x"}, producer: &txn.Producer{ID: id.ProducerID, Epoch: epoch}, sequence: sequence}.encode()
	}
	for i := range int32(6) {
		expect(t, "a batch's offset", c.produce("a", 0, numbered(1, i)).BaseOffset, int64(i))
	}
	s.restart()
	c = s.dial()
	for i := int32(1); i < 6; i++ {
		expect(t, "a retry's offset", c.produce("a", 0, numbered(1, i)).BaseOffset, int64(i))
	}
	expectCode(t, "a gap", c.produce("a", 0, numbered(1, 7)).ErrorCode, kerr.OutOfOrderSequenceNumber)
	expectCode(t, "an old epoch", c.produce("a", 0, numbered(0, 6)).ErrorCode, kerr.InvalidProducerEpoch)
	expect(t, "the end", c.offset("a", timestampLatest).Offset, 6)
	if again := ask(c, &kmsg.InitProducerIDRequest{Version: 0}); again.ProducerID <= id.ProducerID {
		t.Fatalf("producer ID %d follows %d", again.ProducerID, id.ProducerID)
	}
}

func TestLogAppendTimeIsReportedAndChecksummed(t *testing.T) {
	s := startServer(t)
	topic, c := s.topic("a", 1, "message.timestamp.type", "LogAppendTime"), s.dial()
	stored := c.produce("a", 0, batchOf("x"))
	expect(t, "values", valuesIn(t, c.fetch(fetchRequest(topic, 0))), []string{"x"})
	expect(t, "time", c.offset("a", timestampMax).Timestamp, stored.LogAppendTime)
}

// Requests of every size, some refused at once and some unanswered, share one write.
func TestPipelinedRepliesKeepTheirOrder(t *testing.T) {
	s := startServer(t)
	s.topic("a", 1)
	c := s.dial()
	random := rand.New(rand.NewPCG(1, 2))
	var frames []byte
	var checks []func()
	end := int64(0)
	for range 600 {
		kind, at := random.IntN(20), end
		req := produceRequest("a", 0, batchOf(strings.Repeat("x", 1<<random.IntN(19))))
		switch kind {
		case 0:
			list := offsetRequest("a", timestampLatest)
			frames = append(frames, c.frame(list)...)
			checks = append(checks, func() {
				resp := list.ResponseKind().(*kmsg.ListOffsetsResponse)
				c.receive(resp)
				expect(t, "the end after earlier writes", resp.Topics[0].Partitions[0].Offset, at)
			})
			continue
		case 1:
			req.Topics[0].Topic, at = "missing", -1
		case 2:
			req.Acks = 0
			fallthrough
		default:
			end++
		}
		frames = append(frames, c.frame(req)...)
		checks = append(checks, func() {
			if req.Acks == 0 {
				c.received++
				return
			}
			resp := req.ResponseKind().(*kmsg.ProduceResponse)
			c.receive(resp)
			expect(t, "offset", resp.Topics[0].Partitions[0].BaseOffset, at)
		})
	}
	go func() { _, _ = c.Write(frames) }()
	for _, check := range checks {
		check()
	}
}

func TestFailedProduceWithoutAcksClosesTheConnection(t *testing.T) {
	c := startServer(t).dial()
	req := produceRequest("missing", 0, batchOf("x"))
	req.Acks = 0
	c.send(req)
	c.expectClosed()
}

func TestProduceCodecAllocatesNothing(t *testing.T) {
	req := produceRequest("a", 0, batchOf("x"))
	req.Topics[0].Partitions = slices.Repeat(req.Topics[0].Partitions, 100)
	body := req.AppendTo(nil)
	p, e := &produce{conn: new(conn), header: header{api: apis[kmsg.Produce], version: req.Version}}, encoder{}
	allocations := testing.AllocsPerRun(10, func() {
		p.topics, p.partitions, e.buf = p.topics[:0], p.partitions[:0], e.buf[:0]
		if err := p.decode(body); err != nil {
			t.Fatal(err)
		}
		p.encode(&e)
	})
	expect(t, "allocations", allocations, 0)
}
