package batch

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strconv"
	"time"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/model/record"
)

// IDSource says where a topic keeps a record's ID. The zero value is nowhere.
type IDSource struct {
	Header string // the name of the header that holds it
	Key    bool   // the key is the ID
	// Parts, in place of those, make the ID from what the record holds. A Builder adds nothing for them.
	Parts eventid.Source
}

// MakeID returns what m makes of r's ID.
func (r *Record) MakeID(m *eventid.Maker, source eventid.Source) ([]byte, error) {
	m.Begin(source)
	for name, value := range r.Headers() {
		m.Header(name, value)
	}
	return m.End(r.Key, r.Value)
}

// Of returns r's ID if that is one header or the key, and otherwise nothing.
func (s *IDSource) Of(r *Record) []byte {
	if s.Key {
		return r.Key
	}
	if s.Header == "" {
		return nil
	}
	id, _ := r.Header(s.Header)
	return id
}

// Options say how to build a batch.
type Options struct {
	Codec Codec
	// ID is where a record's ID goes. As the key, it fills in only for a missing one.
	ID IDSource
	// Now is the time of a record that has none.
	Now time.Time
	// Producer, if set, makes the batch idempotent or transactional.
	Producer *Producer
}

// Build appends one batch of records, with base offset zero, to dst. There must be at least one.
func Build(dst []byte, records []record.Record, opts Options) Batch {
	size := HeaderSize
	for i := range records {
		size += SizeOf(&records[i], opts.ID)
	}
	var b Builder
	b.Reset(slices.Grow(dst, size), opts)
	for i := range records {
		b.Add(&records[i])
	}
	return b.Finish()
}

// SizeOf returns an upper bound on what r adds to an uncompressed batch.
func SizeOf(r *record.Record, id IDSource) int {
	const (
		lengthMax = binary.MaxVarintLen32
		fixedMax  = 1 + binary.MaxVarintLen64 + 5*lengthMax + 2 + len(NanosHeader) + 6
	)
	size := fixedMax + len(r.Key) + len(r.Value)
	if r.ID != "" {
		size += 2*lengthMax + len(id.Header) + len(r.ID)
	}
	for _, h := range r.Headers {
		size += 2*lengthMax + len(h.Key) + len(h.Value)
	}
	return size
}

// Builder makes a batch one record at a time. The zero value is ready for Reset.
type Builder struct {
	buf      []byte
	start    int
	opts     Options
	now      Time
	count    int32
	baseTime int64
	maxTime  int64
}

// Reset begins a batch at the end of dst.
func (b *Builder) Reset(dst []byte, opts Options) {
	var header [HeaderSize]byte
	*b = Builder{buf: append(dst, header[:]...), start: len(dst), opts: opts, now: TimeOf(opts.Now)}
}

// Count is the number of records added.
func (b *Builder) Count() int { return int(b.count) }

// Size is the batch's size so far, before compression.
func (b *Builder) Size() int { return len(b.buf) - b.start }

// Add copies r into the batch. Its Partition and Offset are ignored.
func (b *Builder) Add(r *record.Record) {
	t := b.now
	if !r.Time.IsZero() {
		t = TimeOf(r.Time)
	}
	if b.count == 0 {
		b.baseTime, b.maxTime = t.Millis, t.Millis
	}
	b.maxTime = max(b.maxTime, t.Millis)
	timeDelta := t.Millis - b.baseTime
	if len(r.Headers) == 0 && r.ID == "" && t.Nanos == 0 && b.addPlain(timeDelta, r.Key, r.Value) {
		return
	}

	key := r.Key
	if key == nil && r.ID != "" && b.opts.ID.Key {
		key = []byte(r.ID)
	}
	size := 1 + varintSize(timeDelta) + varintSize(int64(b.count)) + fieldSize(len(key)) + fieldSize(len(r.Value))
	headers := len(r.Headers)
	shadowed := false // The caller has a header that would be read as the time.
	for _, h := range r.Headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
		shadowed = shadowed || h.Key == NanosHeader
	}
	withID := r.ID != "" && b.opts.ID.Header != ""
	if withID {
		size += fieldSize(len(b.opts.ID.Header)) + fieldSize(len(r.ID))
		headers++
	}
	var digits [6]byte
	var nanos []byte
	if t.Nanos != 0 || shadowed {
		nanos = strconv.AppendInt(digits[:0], int64(t.Nanos), 10)
		size += fieldSize(len(NanosHeader)) + fieldSize(len(nanos))
		headers++
	}
	size += varintSize(int64(headers))

	buf := appendRecordStart(b.buf, size, timeDelta, int64(b.count))
	buf = appendNullable(appendNullable(buf, key), r.Value)
	buf = binary.AppendVarint(buf, int64(headers))
	for _, h := range r.Headers {
		buf = appendNullable(appendField(buf, h.Key), h.Value)
	}
	if withID {
		buf = appendField(appendField(buf, b.opts.ID.Header), r.ID)
	}
	if nanos != nil {
		buf = appendField(appendField(buf, NanosHeader), nanos)
	}
	b.buf = buf
	b.count++
}

// Finish returns dst as given to Reset with the batch after it. Records that are
// too large to be inflated again, or that do not shrink, stay uncompressed.
func (b *Builder) Finish() Batch {
	out := Batch(b.buf[b.start:])
	out[posMagic] = magic
	out.SetLeaderEpoch(-1)
	be.PutUint64(out[posBaseTimestamp:], uint64(b.baseTime))
	if b.opts.Producer != nil {
		out.putProducer(*b.opts.Producer)
	} else {
		out.putProducer(NoProducer)
	}
	out = finish(out, b.opts.Codec, b.count, b.count-1, b.maxTime)
	return b.buf[:b.start+len(out)]
}

// finish completes, in place, a batch whose records are not yet compressed.
func finish(b Batch, codec Codec, count, lastDelta int32, maxTime int64) Batch {
	b.setAttribute(attrCodec, false)
	if records := b[HeaderSize:]; codec != None && len(records) <= RecordsBytesMax {
		packed := getBuffer()
		defer packed.release()
		packed.data = compress(packed.data, codec, records)
		if len(packed.data) < len(records) {
			b = append(b[:HeaderSize], packed.data...)
			b.setAttribute(uint16(codec), true)
		}
	}
	be.PutUint32(b[posCount:], uint32(count))
	be.PutUint32(b[posLastOffsetDelta:], uint32(lastDelta))
	be.PutUint64(b[posMaxTimestamp:], uint64(maxTime))
	b.seal()
	return b
}

func appendRecordStart(dst []byte, size int, timeDelta, offsetDelta int64) []byte {
	dst = append(binary.AppendVarint(dst, int64(size)), 0)
	return binary.AppendVarint(binary.AppendVarint(dst, timeDelta), offsetDelta)
}

func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

func appendNullable(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return appendField(dst, field)
}

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// fieldSize is the encoded size of n bytes. A null field takes as much as an empty one.
func fieldSize(n int) int { return varintSize(int64(n)) + n }
