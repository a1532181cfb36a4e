package partition

import (
	"time"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/model/record"
)

// The encodings of the messages that carry records, written with package codec.
// docs/format/partition.md has the layouts.

const wireVersion = 1

// newDecoder returns a decoder that has read and checked the version.
func newDecoder(data []byte) codec.Decoder {
	d := codec.Decoder{Data: data}
	if d.Int() != wireVersion {
		d.Fail()
	}
	return d
}

func appendRecords(dst []byte, records []record.Record) []byte {
	dst = codec.AppendInts(dst, int64(len(records)))
	for i := range records {
		r := &records[i]
		dst = codec.AppendInts(dst, int64(r.Partition), r.Offset, r.Time.Unix(), int64(r.Time.Nanosecond()))
		dst = codec.AppendString(codec.AppendBytes(codec.AppendBytes(dst, r.Key), r.Value), r.ID)
		dst = codec.AppendInts(dst, int64(len(r.Headers)))
		for _, h := range r.Headers {
			dst = codec.AppendBytes(codec.AppendString(dst, h.Key), h.Value)
		}
	}
	return dst
}

func readRecords(d *codec.Decoder) []record.Record {
	const recordBytesMin, headerBytesMin = 8, 2
	records := make([]record.Record, d.Count(recordBytesMin))
	for i := range records {
		r := &records[i]
		r.Partition, r.Offset = int32(d.Int()), d.Int()
		if t := time.Unix(d.Int(), d.Int()); !t.IsZero() {
			r.Time = t
		}
		r.Key, r.Value, r.ID = d.Bytes(), d.Bytes(), string(d.Bytes())
		for range d.Count(headerBytesMin) {
			r.Headers = append(r.Headers, record.Header{Key: string(d.Bytes()), Value: d.Bytes()})
		}
	}
	return records
}

// AppendCompact implements shard.Compact.
func (r *AppendRequest) AppendCompact(dst []byte) []byte {
	dst = codec.AppendInts(dst, wireVersion, codec.Bit(r.HasExpect)|codec.Bit(r.KeepRepeats)<<1, r.Expect, int64(r.Writer), int64(r.Session.ID), r.Session.Sequence, codec.Bit(r.Txn != nil))
	if r.Txn != nil {
		dst = codec.AppendInts(dst, r.Txn.ProducerID, int64(r.Txn.Epoch), int64(r.Txn.Number))
	}
	return appendRecords(dst, r.Records)
}

// DecodeCompact implements shard.Compact.
func (r *AppendRequest) DecodeCompact(data []byte) error {
	d := newDecoder(data)
	flags := d.Int()
	*r = AppendRequest{HasExpect: flags&1 != 0, KeepRepeats: flags&2 != 0, Expect: d.Int(), Writer: uint64(d.Int()), Session: Session{uint64(d.Int()), d.Int()}}
	if d.Int() != 0 {
		r.Txn = &Txn{ProducerID: d.Int(), Epoch: int16(d.Int()), Number: uint64(d.Int())}
	}
	r.Records = readRecords(&d)
	return d.End()
}

// AppendCompact implements shard.Compact.
func (r *AppendReply) AppendCompact(dst []byte) []byte {
	dst = codec.AppendInts(dst, wireVersion, r.Base, int64(r.Count), r.AppendTime, r.Start, int64(len(r.Duplicates)))
	previous := int32(0)
	for _, index := range r.Duplicates {
		dst, previous = codec.AppendInts(dst, int64(index-previous)), index
	}
	return dst
}

// DecodeCompact implements shard.Compact.
func (r *AppendReply) DecodeCompact(data []byte) error {
	d := newDecoder(data)
	*r = AppendReply{Base: d.Int(), Count: int32(d.Int()), AppendTime: d.Int(), Start: d.Int()}
	index := int32(0)
	for range d.Count(1) {
		index += int32(d.Int())
		r.Duplicates = append(r.Duplicates, index)
	}
	if r.Count < 0 {
		d.Fail()
	}
	return d.End()
}

// AppendCompact implements shard.Compact.
func (r *ReadReply) AppendCompact(dst []byte) []byte {
	dst = codec.AppendInts(dst, wireVersion, r.Next, r.Ends.Start, r.Ends.Stable, r.Ends.High, r.Ends.Next, r.Ends.Deleted)
	return appendRecords(dst, r.Records)
}

// DecodeCompact implements shard.Compact.
func (r *ReadReply) DecodeCompact(data []byte) error {
	d := newDecoder(data)
	r.Next = d.Int()
	r.Ends = Ends{Start: d.Int(), Stable: d.Int(), High: d.Int(), Next: d.Int(), Deleted: d.Int()}
	r.Records = readRecords(&d)
	return d.End()
}
