package release

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
)

// eras prefix the names in a fixture, which has everything twice. The first is followed by a
// restart, and the second by the kill, so that a killed node has some of it only in its journal.
var eras = []string{"early-", "late-"}

const (
	user, password = "billing", "a password from a release"
	segmentRecords = 160
	segmentStart   = 5 // the records before it were truncated
	setIDs         = 400
	orderIDs       = 300
)

// recordTime is in the past of every fixture, so that no check of a record's time depends on today.
var recordTime = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)

// facts is what a fixture's writer learnt from the servers. It is kept as facts.json.
type facts struct {
	Written    time.Time
	Peers      map[int32]string // empty for a single node
	Idempotent map[string]producer
	OpenTxn    map[string]producer
}

type producer struct {
	ID    int64
	Epoch int16
}

func segmentRecord(i int) oncelog.Record {
	return oncelog.Record{
		Offset: int64(i), Time: recordTime.Add(time.Duration(i) * time.Second), Key: fmt.Append(nil, "key-", i),
		Value: []byte(strings.Repeat(fmt.Sprintf("%08d", i), 1024)), Headers: []oncelog.Header{{Key: "n", Value: fmt.Append(nil, i)}},
	}
}

// orders returns records with IDs, of which every other has a key.
func orders(from, to int) (records []oncelog.Record) {
	for i := from; i < to; i++ {
		r := oncelog.Record{ID: fmt.Sprint("order-", i), Time: recordTime, Value: fmt.Append(nil, "order-", i)}
		if i%2 == 0 {
			r.Key = fmt.Append(nil, "customer-", i%20)
		}
		records = append(records, r)
	}
	return records
}

// placedOrders returns Kafka records with keys and IDs. Each goes where
// Java's murmur2 puts its key or, with anywhere, by a rule of the producer's own.
func placedOrders(topic string, anywhere bool) (records []*kgo.Record) {
	murmur2 := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	for i := range 24 {
		id := fmt.Append(nil, "placed-", i)
		r := &kgo.Record{Topic: topic, Timestamp: recordTime, Value: id, Headers: []kgo.RecordHeader{{Key: "id", Value: id}}}
		r.Key = fmt.Append(nil, "key-", i)
		if r.Partition = int32(murmur2.Partition(r, 6)); anywhere {
			r.Partition = int32(i / 4)
		}
		records = append(records, r)
	}
	return records
}

func numbered(prefix string, from, to int) (names []string) {
	for i := from; i < to; i++ {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

// produceBatch sends one record as an idempotent producer, and returns its offset.
func produceBatch(ctx context.Context, kafka *kgo.Client, topic string, p producer, sequence int32) int64 {
	record := kmsg.Record{Value: fmt.Append(nil, "sequence-", sequence)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: recordTime.UnixMilli(), MaxTimestamp: recordTime.UnixMilli(),
		ProducerID: p.ID, ProducerEpoch: p.Epoch, FirstSequence: sequence, NumRecords: 1, Records: record.AppendTo(nil),
	}
	const lengthAt, crcAt = 8, 17
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-lengthAt-4))
	binary.BigEndian.PutUint32(data[crcAt:], crc32.Checksum(data[crcAt+4:], crc32.MakeTable(crc32.Castagnoli)))

	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		describe := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
		described := must(describe.RequestWith(ctx, kafka)).Topics[0]
		req := kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
			Topic: topic, TopicID: described.TopicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}},
		}}}
		res, err := req.RequestWith(ctx, kafka.Broker(int(described.Partitions[0].Leader)))
		if err == nil {
			if err = kerr.ErrorForCode(res.Topics[0].Partitions[0].ErrorCode); err == nil {
				return res.Topics[0].Partitions[0].BaseOffset
			}
		}
		if time.Now().After(deadline) {
			panic(err)
		}
	}
}

func valuesOf(records iter.Seq2[oncelog.Record, error]) (values []string) {
	for r, err := range records {
		check(err)
		values = append(values, string(r.Value))
	}
	return values
}

// patience bounds waits that end at once unless something is wrong.
const patience = 90 * time.Second

func eventually(t *testing.T, problem func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if err := problem(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
