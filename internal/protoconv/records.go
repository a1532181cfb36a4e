package protoconv

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/model/record"
)

// FromRecords returns the messages for records.
func FromRecords(records []record.Record) []*oncelogv1.Record {
	out := make([]*oncelogv1.Record, len(records))
	messages := make([]oncelogv1.Record, len(records))
	var stamp *timestamppb.Timestamp // shared by neighbours with equal times
	for i := range records {
		r, m := &records[i], &messages[i]
		if i == 0 || r.Time != records[i-1].Time { //nolint:staticcheck // Only an identical time may be reused.
			stamp = FromTime(r.Time)
		}
		m.Partition, m.Offset, m.Time, m.Key, m.Value = r.Partition, r.Offset, stamp, r.Key, r.Value
		if r.ID != "" {
			m.Id = []byte(r.ID)
		}
		for _, h := range r.Headers {
			m.Headers = append(m.Headers, &oncelogv1.Header{Key: []byte(h.Key), Value: h.Value})
		}
		out[i] = m
	}
	return out
}

// ToRecord returns the record in a message.
func ToRecord(m *oncelogv1.Record) record.Record {
	r := record.Record{
		Partition: m.GetPartition(),
		Offset:    m.GetOffset(),
		Time:      ToTime(m.GetTime()),
		Key:       m.GetKey(),
		Value:     m.GetValue(),
		ID:        string(m.GetId()),
	}
	for _, h := range m.GetHeaders() {
		r.Headers = append(r.Headers, record.Header{Key: string(h.GetKey()), Value: h.GetValue()})
	}
	return r
}

// ToRecords returns the records in messages.
func ToRecords(messages []*oncelogv1.Record) []record.Record {
	records := make([]record.Record, len(messages))
	for i, m := range messages {
		records[i] = ToRecord(m)
	}
	return records
}

// FromResults returns the answer to an append.
func FromResults(results []record.Result) *oncelogv1.AppendResponse {
	m := &oncelogv1.AppendResponse{Partitions: make([]int32, len(results)), Offsets: make([]int64, len(results))}
	for i, r := range results {
		m.Partitions[i], m.Offsets[i] = r.Partition, r.Offset
	}
	return m
}

// ToResults undoes FromResults.
func ToResults(m *oncelogv1.AppendResponse) []record.Result {
	results := make([]record.Result, min(len(m.Partitions), len(m.Offsets)))
	for i := range results {
		results[i] = record.Result{Partition: m.Partitions[i], Offset: m.Offsets[i], Duplicate: m.Offsets[i] < 0}
	}
	return results
}

// FromTime returns the message for t, or nil for the zero time.
func FromTime(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// ToTime undoes FromTime.
func ToTime(m *timestamppb.Timestamp) time.Time {
	if m == nil {
		return time.Time{}
	}
	return m.AsTime()
}

// Size is at least the bytes that a record takes in a message.
func Size(r *record.Record) int {
	const recordOverhead, headerOverhead = 64, 16
	size := recordOverhead + len(r.Key) + len(r.Value) + len(r.ID)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// Fitting returns how many of records fit in a message of bytesMax. The first always does.
func Fitting(records []record.Record, bytesMax int) int {
	for i := range records {
		if bytesMax -= Size(&records[i]); bytesMax < 0 && i > 0 {
			return i
		}
	}
	return len(records)
}
