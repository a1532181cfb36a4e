package batch

import (
	"encoding/binary"
	"iter"
	"math"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Record is a record inside a batch. Its slices are valid until its Iter is reset or closed.
type Record struct {
	Index  int   // place in the batch, from 0
	Offset int64 // the batch's base offset plus the record's delta
	Time   Time
	Key    []byte // nil for no key
	Value  []byte // nil for a tombstone

	headerCount int
	headers     []byte
	timeDelta   int64
	raw         []byte // the whole encoded record
	payload     []byte // raw from the key's length on
}

// BodyBytes returns the encoded record's size, without the length that precedes it.
func (r *Record) BodyBytes() int {
	_, start := readVarint(r.raw, 0)
	return len(r.raw) - start
}

// Headers yields the record's headers in order, NanosHeader included.
func (r *Record) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for pos := 0; pos < len(r.headers); {
			var key, value []byte
			key, pos = readBytes(r.headers, pos)
			value, pos = readBytes(r.headers, pos)
			if !yield(key, value) {
				return
			}
		}
	}
}

// Header returns the value of the last header called name.
func (r *Record) Header(name string) (value []byte, ok bool) {
	for k, v := range r.Headers() {
		if string(k) == name {
			value, ok = v, true
		}
	}
	return value, ok
}

// Iter walks the records of a batch without allocating. The zero value is ready for Reset.
//
//	var it batch.Iter
//	defer it.Close()
//	for it.Reset(b); it.Next(); {
//		use(it.Key, it.Value)
//	}
//	return it.Err()
type Iter struct {
	Record

	data       []byte
	left       int32
	baseOffset int64
	baseTime   int64
	appendTime bool
	scratch    *buffer
	err        error
}

// Reset starts on b, decompressing it if need be. A failure shows in Err.
func (it *Iter) Reset(b Batch) { it.reset(b, BytesMax) }

func (it *Iter) reset(b Batch, limit int) {
	if b.Codec() == None {
		it.start(b, b[HeaderSize:], nil)
		return
	}
	if it.scratch == nil {
		it.scratch = getBuffer()
	}
	var err error
	it.scratch.data, err = decompress(it.scratch.data, b.Codec(), b[HeaderSize:], limit)
	it.start(b, it.scratch.data, err)
}

func (it *Iter) start(b Batch, records []byte, err error) {
	it.data, it.left, it.err = records, b.Count(), err
	it.Index = -1
	it.baseOffset, it.baseTime, it.appendTime = b.BaseOffset(), b.BaseTimestamp(), b.LogAppendTime()
	if it.appendTime {
		it.baseTime = b.MaxTimestamp()
	}
}

// Close gives back the decompression buffer. The Iter may be reset again.
func (it *Iter) Close() {
	if it.scratch != nil {
		it.scratch.release()
	}
	*it = Iter{err: it.err}
}

// Err returns why Next stopped early, if it did.
func (it *Iter) Err() error { return it.err }

// Next moves to the next record and reports whether there is one.
func (it *Iter) Next() bool {
	if it.err != nil {
		return false
	}
	if it.left <= 0 {
		if len(it.data) > 0 {
			it.err = fault.New(fault.InvalidRecord, "the batch has %d bytes after the %d records that it declares", len(it.data), it.Index+1)
		}
		return false
	}
	it.Index++
	it.left--
	length, pos := readVarint(it.data, 0)
	if pos < 0 || length < 1 || length > int64(len(it.data)-pos) {
		return it.malformed("length")
	}
	end := pos + int(length)
	raw := it.data[:end]
	it.raw, it.data = raw, it.data[end:]

	it.timeDelta, pos = readVarint(raw, pos+1) // One byte of attributes is unused.
	delta, pos := readVarint(raw, pos)
	if pos < 0 || delta < 0 || delta > math.MaxInt32 {
		return it.malformed("time or offset")
	}
	it.Offset = it.baseOffset + delta
	it.payload = raw[pos:]
	it.Key, pos = readBytes(raw, pos)
	it.Value, pos = readBytes(raw, pos)
	count, pos := readVarint(raw, pos)
	if pos < 0 || count < 0 || count > int64(end-pos) {
		return it.malformed("key, value or header count")
	}
	it.headerCount, it.headers = int(count), raw[pos:]
	it.Time = Time{Millis: it.baseTime + it.timeDelta}
	for range count {
		var key, value []byte
		key, pos = readBytes(raw, pos)
		value, pos = readBytes(raw, pos)
		if pos < 0 || key == nil {
			return it.malformed("header")
		}
		if string(key) == NanosHeader {
			if nanos, ok := parseNanos(value); ok {
				it.Time.Nanos = nanos
			}
		}
	}
	if pos != end {
		return it.malformed("length")
	}
	if it.appendTime {
		it.Time = Time{Millis: it.baseTime}
	}
	return true
}

func (it *Iter) malformed(part string) bool {
	it.err = fault.New(fault.InvalidRecord, "record %d of the batch is missing or has a malformed %s", it.Index, part)
	return false
}

// readVarint decodes the zigzag integer at pos and returns the position after it.
// A negative position means failure, and passes through later calls.
func readVarint(data []byte, pos int) (int64, int) {
	if uint(pos) >= uint(len(data)) {
		return 0, -1
	}
	u := uint64(data[pos])
	switch {
	case u < 0x80:
		pos++
	case pos+1 < len(data) && data[pos+1] < 0x80:
		u = u&0x7f | uint64(data[pos+1])<<7
		pos += 2
	default:
		var n int
		if u, n = binary.Uvarint(data[pos:]); n <= 0 {
			return 0, -1
		}
		pos += n
	}
	return int64(u>>1) ^ -int64(u&1), pos
}

// readBytes decodes a length and that many bytes, or nil for the length -1.
func readBytes(data []byte, pos int) ([]byte, int) {
	n, pos := readVarint(data, pos)
	if pos < 0 || n < -1 || n > int64(len(data)-pos) {
		return nil, -1
	}
	if n < 0 {
		return nil, pos
	}
	end := pos + int(n)
	return data[pos:end:end], end
}
