package compat

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/test/compat/driver"
)

// Raw requests of the log. Unless one takes a partition, it uses partition 0.

const (
	attrLogAppendTime = 0x08
	attrTransactional = 0x10
	attrControl       = 0x20
)

// baseTime is the time of records that are given none, in milliseconds. It is
// recent, so that a marker does not close a segment by its age.
var baseTime = time.Now().Add(-2 * time.Hour).UnixMilli()

// A batch is a record batch to send.
type batch struct {
	kmsg.RecordBatch
	records []kmsg.Record
	codec   string
}

// newBatch takes records as VALUE, KEY=VALUE, or KEY= for a tombstone.
func newBatch(records ...string) batch {
	b := batch{RecordBatch: kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: baseTime, MaxTimestamp: baseTime, LastOffsetDelta: int32(len(records) - 1), NumRecords: int32(len(records)),
	}}
	for i, text := range records {
		r := kmsg.Record{OffsetDelta: int32(i), Value: []byte(text)}
		if key, value, ok := strings.Cut(text, "="); ok {
			r.Key, r.Value = []byte(key), nil
			if value != "" {
				r.Value = []byte(value)
			}
		}
		b.records = append(b.records, r)
	}
	return b
}

// at gives each record a time, in milliseconds after baseTime.
func (b batch) at(times ...int64) batch {
	b.FirstTimestamp, b.MaxTimestamp = baseTime+times[0], baseTime+slices.Max(times)
	for i, t := range times {
		b.records[i].TimestampDelta64 = t - times[0]
	}
	return b
}

func (b batch) from(p producer, sequence int32) batch {
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = p.id, p.epoch, sequence
	return b
}

func (b batch) with(change func(*batch)) batch {
	change(&b)
	return b
}

func (b batch) compressed(codec string) batch {
	b.codec = codec
	return b
}

func (b batch) bytes() []byte {
	for _, r := range b.records {
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	if b.codec != "" && b.codec != "none" {
		compressor, _ := kgo.DefaultCompressor(driver.FranzCodecs[b.codec]) // Each of these codecs is valid.
		var codec kgo.CompressionCodecType
		b.Records, codec = compressor.Compress(new(bytes.Buffer), b.Records)
		b.Attributes |= int16(codec)
	}
	raw := b.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

func produceRequest(topic string, partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: int32(patience.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}}},
	}}
}

// produced gives the error and the base offset for each partition, in order.
func produced(resp *kmsg.ProduceResponse) string {
	partitions := resp.Topics[0].Partitions
	slices.SortFunc(partitions, func(a, b kmsg.ProduceResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
	var answers []string
	for _, p := range partitions {
		answers = append(answers, words(code(p.ErrorCode), "at", p.BaseOffset))
	}
	return strings.Join(answers, ", ")
}

func (s *session) produce(topic string, b batch) string {
	s.t.Helper()
	return produced(call(s, produceRequest(topic, 0, b.bytes())))
}

// store produces batches that must be accepted.
func (s *session) store(topic string, batches ...batch) {
	s.t.Helper()
	for _, b := range batches {
		if answer := s.produce(topic, b); !strings.HasPrefix(answer, "ok") {
			s.t.Fatalf("produce: %s", answer)
		}
	}
}

func (s *session) metadata(topics ...string) *kmsg.MetadataResponse {
	s.t.Helper()
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return call(s, req)
}

func (s *session) topicID(topic string) [16]byte {
	s.t.Helper()
	return s.metadata(topic).Topics[0].TopicID
}

func (s *session) leaderEpoch(topic string) int32 {
	s.t.Helper()
	return s.metadata(topic).Topics[0].Partitions[0].LeaderEpoch
}

// fetchRequest asks for one partition, without waiting.
func (s *session) fetchRequest(topic string, offset int64) (*kmsg.FetchRequest, *kmsg.FetchRequestTopicPartition) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: s.topicID(topic), Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req, &req.Topics[0].Partitions[0]
}

func (s *session) fetch(topic string, offset int64) string {
	s.t.Helper()
	req, _ := s.fetchRequest(topic, offset)
	return s.fetched(call(s, req))
}

// fetched describes each partition: its records, its end and, if it differs, its stable end.
func (s *session) fetched(resp *kmsg.FetchResponse) string {
	s.t.Helper()
	if resp.ErrorCode != 0 {
		return words("request", code(resp.ErrorCode))
	}
	var answers []string
	for _, p := range resp.Topics[0].Partitions {
		if p.ErrorCode != 0 {
			answers = append(answers, words(code(p.ErrorCode)))
			continue
		}
		if p.RecordBatches == nil {
			s.t.Errorf("%s: the records are null, not empty", s.last)
		}
		records, last := []string{}, int64(-1)
		for _, b := range s.decode(p.RecordBatches) {
			records, last = append(records, b.describe()...), b.lastOffset()
		}
		answer := words(records, "end", p.HighWatermark)
		if p.LastStableOffset != p.HighWatermark {
			answer = words(answer, "stable", p.LastStableOffset)
		}
		slices.SortFunc(p.AbortedTransactions, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
			return cmp.Compare(a.FirstOffset, b.FirstOffset)
		})
		for _, aborted := range p.AbortedTransactions {
			if aborted.FirstOffset <= last { // To list later ones as well does no harm.
				answer = words(answer, "aborted from", aborted.FirstOffset)
			}
		}
		answers = append(answers, answer)
	}
	return strings.Join(answers, ", ")
}

// batches returns all the stored batches of partition 0.
func (s *session) batches(topic string) (all []batch) {
	s.t.Helper()
	for req, p := s.fetchRequest(topic, 0); ; p.FetchOffset = all[len(all)-1].lastOffset() + 1 {
		more := s.decode(call(s, req).Topics[0].Partitions[0].RecordBatches)
		if len(more) == 0 {
			return all
		}
		all = append(all, more...)
	}
}

// contents describes all the stored records of partition 0.
func (s *session) contents(topic string) (records []string) {
	s.t.Helper()
	for _, b := range s.batches(topic) {
		records = append(records, b.describe()...)
	}
	return records
}

func (b batch) lastOffset() int64 { return b.FirstOffset + int64(b.LastOffsetDelta) }

// decode checks and decodes whole batches. A fetch may end in part of one.
func (s *session) decode(raw []byte) (batches []batch) {
	s.t.Helper()
	for len(raw) >= 12 {
		size := 12 + int(binary.BigEndian.Uint32(raw[8:]))
		if size > len(raw) {
			break
		}
		var b batch
		must(s.t, b.ReadFrom(raw[:size]))
		if uint32(b.CRC) != crc32.Checksum(raw[21:size], crc32.MakeTable(crc32.Castagnoli)) {
			s.t.Fatalf("the batch at %d has a wrong CRC", b.FirstOffset)
		}
		b.codec = allCodecs[b.Attributes&7]
		records, err := kgo.DefaultDecompressor().Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&7))
		must(s.t, err)
		for range b.NumRecords {
			var r kmsg.Record
			must(s.t, r.ReadFrom(records))
			length, n := binary.Varint(records)
			b.records, records = append(b.records, r), records[n+int(length):]
		}
		batches, raw = append(batches, b), raw[size:]
	}
	return batches
}

// describe gives each record as OFFSET:TEXT, in the form that newBatch takes.
func (b batch) describe() (records []string) {
	for _, r := range b.records {
		text := fmt.Sprintf("%.12s", r.Value)
		switch {
		case b.Attributes&attrControl != 0:
			text = []string{"<abort>", "<commit>"}[r.Key[3]]
		case r.Key != nil:
			text = string(r.Key) + "=" + text
		}
		records = append(records, fmt.Sprintf("%d:%s", b.FirstOffset+int64(r.OffsetDelta), text))
	}
	return records
}

// The special times of ListOffsets.
const (
	latest        = -1
	earliest      = -2
	maxTimestamp  = -3
	earliestLocal = -4
)

func listOffsetsRequest(topic string, timestamp int64) (*kmsg.ListOffsetsRequest, *kmsg.ListOffsetsRequestTopicPartition) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
		{CurrentLeaderEpoch: -1, Timestamp: timestamp, MaxNumOffsets: 1},
	}}}
	return req, &req.Topics[0].Partitions[0]
}

func listed(resp *kmsg.ListOffsetsResponse) string {
	p := resp.Topics[0].Partitions[0]
	answer := words(code(p.ErrorCode), "offset", p.Offset)
	if p.Timestamp != -1 {
		answer = words(answer, "time", p.Timestamp-baseTime)
	}
	return answer
}

func (s *session) listOffset(topic string, timestamp int64) string {
	s.t.Helper()
	req, _ := listOffsetsRequest(topic, timestamp)
	return listed(call(s, req))
}

func (s *session) deleteRecords(topic string, before int64) string {
	s.t.Helper()
	p := call(s, &kmsg.DeleteRecordsRequest{TimeoutMillis: int32(patience.Milliseconds()), Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: before}}},
	}}).Topics[0].Partitions[0]
	return words(code(p.ErrorCode), "start", p.LowWatermark)
}

// sinceBase is the present, for batch.at.
func sinceBase() int64 { return time.Now().UnixMilli() - baseTime }
