package partition

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/oncelog/oncelog/internal/model/record"
)

// The encodings of the messages that carry records. Numbers are zigzag varints, and bytes
// follow their length, which is -1 for nil. docs/format/partition.md has the layouts.

const wireVersion = 1

var errMalformed = errors.New("malformed partition message")

func putInts(dst []byte, values ...int64) []byte {
	for _, v := range values {
		dst = binary.AppendVarint(dst, v)
	}
	return dst
}

func putBytes(dst, b []byte) []byte {
	if b == nil {
		return putInts(dst, -1)
	}
	return append(putInts(dst, int64(len(b))), b...)
}

func putString(dst []byte, s string) []byte { return append(putInts(dst, int64(len(s))), s...) }

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// decoder reads what the put functions wrote. After a failure it returns zeros.
type decoder struct {
	data []byte
	bad  bool
}

func newDecoder(data []byte) decoder {
	d := decoder{data: data}
	if d.int() != wireVersion {
		d.fail()
	}
	return d
}

func (d *decoder) fail() { d.data, d.bad = nil, true }

func (d *decoder) int() int64 {
	v, n := binary.Varint(d.data)
	if n <= 0 {
		d.fail()
		return 0
	}
	d.data = d.data[n:]
	return v
}

// count reads how many items follow, each of at least itemBytes.
func (d *decoder) count(itemBytes int) int {
	n := d.int()
	if n < 0 || n > int64(len(d.data)/itemBytes) {
		d.fail()
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() []byte {
	n := d.int()
	if n < -1 || n > int64(len(d.data)) {
		d.fail()
	}
	if n == -1 || d.bad {
		return nil
	}
	b := d.data[:n:n]
	d.data = d.data[n:]
	return b
}

func (d *decoder) end() error {
	if d.bad || len(d.data) > 0 {
		return errMalformed
	}
	return nil
}

func putRecords(dst []byte, records []record.Record) []byte {
	dst = putInts(dst, int64(len(records)))
	for i := range records {
		r := &records[i]
		dst = putInts(dst, int64(r.Partition), r.Offset, r.Time.Unix(), int64(r.Time.Nanosecond()))
		dst = putString(putBytes(putBytes(dst, r.Key), r.Value), r.ID)
		dst = putInts(dst, int64(len(r.Headers)))
		for _, h := range r.Headers {
			dst = putBytes(putString(dst, h.Key), h.Value)
		}
	}
	return dst
}

func (d *decoder) records() []record.Record {
	const recordBytesMin, headerBytesMin = 8, 2
	records := make([]record.Record, d.count(recordBytesMin))
	for i := range records {
		r := &records[i]
		r.Partition, r.Offset = int32(d.int()), d.int()
		if t := time.Unix(d.int(), d.int()); !t.IsZero() {
			r.Time = t
		}
		r.Key, r.Value, r.ID = d.bytes(), d.bytes(), string(d.bytes())
		for range d.count(headerBytesMin) {
			r.Headers = append(r.Headers, record.Header{Key: string(d.bytes()), Value: d.bytes()})
		}
	}
	return records
}

// AppendCompact implements shard.Compact.
func (r *AppendRequest) AppendCompact(dst []byte) []byte {
	dst = putInts(dst, wireVersion, bit(r.HasExpect), r.Expect, int64(r.Writer), int64(r.Session.ID), r.Session.Sequence, bit(r.Txn != nil))
	if r.Txn != nil {
		dst = putInts(dst, r.Txn.ProducerID, int64(r.Txn.Epoch), int64(r.Txn.Number))
	}
	return putRecords(dst, r.Records)
}

// DecodeCompact implements shard.Compact.
func (r *AppendRequest) DecodeCompact(data []byte) error {
	d := newDecoder(data)
	*r = AppendRequest{HasExpect: d.int() != 0, Expect: d.int(), Writer: uint64(d.int()), Session: Session{uint64(d.int()), d.int()}}
	if d.int() != 0 {
		r.Txn = &Txn{ProducerID: d.int(), Epoch: int16(d.int()), Number: uint64(d.int())}
	}
	r.Records = d.records()
	return d.end()
}

// AppendCompact implements shard.Compact.
func (r *AppendReply) AppendCompact(dst []byte) []byte {
	dst = putInts(dst, wireVersion, r.Base, int64(r.Count), r.AppendTime, r.Start, int64(len(r.Duplicates)))
	previous := int32(0)
	for _, index := range r.Duplicates {
		dst, previous = putInts(dst, int64(index-previous)), index
	}
	return dst
}

// DecodeCompact implements shard.Compact.
func (r *AppendReply) DecodeCompact(data []byte) error {
	d := newDecoder(data)
	*r = AppendReply{Base: d.int(), Count: int32(d.int()), AppendTime: d.int(), Start: d.int()}
	index := int32(0)
	for range d.count(1) {
		index += int32(d.int())
		r.Duplicates = append(r.Duplicates, index)
	}
	if r.Count < 0 {
		d.fail()
	}
	return d.end()
}

// AppendCompact implements shard.Compact.
func (r *ReadReply) AppendCompact(dst []byte) []byte {
	dst = putInts(dst, wireVersion, r.Next, r.Ends.Start, r.Ends.Stable, r.Ends.High, r.Ends.Next, r.Ends.Deleted)
	return putRecords(dst, r.Records)
}

// DecodeCompact implements shard.Compact.
func (r *ReadReply) DecodeCompact(data []byte) error {
	d := newDecoder(data)
	r.Next = d.int()
	r.Ends = Ends{Start: d.int(), Stable: d.int(), High: d.int(), Next: d.int(), Deleted: d.int()}
	r.Records = d.records()
	return d.end()
}
