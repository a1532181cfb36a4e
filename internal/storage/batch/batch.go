package batch

import (
	"encoding/binary"
	"hash/crc32"
	"iter"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Batch is one record batch, header included.
type Batch []byte

// Positions of the header's fields.
const (
	posBaseOffset      = 0
	posLength          = 8
	posLeaderEpoch     = 12
	posMagic           = 16
	posCRC             = 17
	posAttributes      = 21
	posLastOffsetDelta = 23
	posBaseTimestamp   = 27
	posMaxTimestamp    = 35
	posProducerID      = 43
	posProducerEpoch   = 51
	posBaseSequence    = 53
	posCount           = 57
)

const (
	// HeaderSize is the size of a batch without its records.
	HeaderSize = 61
	// PrefixSize is how many leading bytes the batch's checksum does not cover:
	// base offset, length, leader epoch, magic and the checksum itself.
	PrefixSize = posAttributes
	// NoTimestamp is Kafka's timestamp for a record that has none.
	NoTimestamp = -1

	magic = 2

	attrCodec         = 0x07
	attrLogAppendTime = 0x08
	attrTransactional = 0x10
	attrControl       = 0x20
	attrDeleteHorizon = 0x40
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// BaseOffset is the offset that the records' deltas count from.
func (b Batch) BaseOffset() int64 { return int64(be.Uint64(b[posBaseOffset:])) }

// Size is the length of the whole batch, according to its header.
func (b Batch) Size() int { return int(int32(be.Uint32(b[posLength:]))) + posLeaderEpoch }

// LeaderEpoch is the term in which the batch was appended.
func (b Batch) LeaderEpoch() int32 { return int32(be.Uint32(b[posLeaderEpoch:])) }

// CRC is the stored checksum.
func (b Batch) CRC() uint32 { return be.Uint32(b[posCRC:]) }

func (b Batch) attributes() uint16 { return be.Uint16(b[posAttributes:]) }

// Codec is how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & attrCodec) }

// LogAppendTime reports whether MaxTimestamp is the time of every record.
func (b Batch) LogAppendTime() bool { return b.attributes()&attrLogAppendTime != 0 }

// Transactional reports whether the batch belongs to a transaction, as markers do too.
func (b Batch) Transactional() bool { return b.attributes()&attrTransactional != 0 }

// Control reports whether the batch is a marker and holds no data.
func (b Batch) Control() bool { return b.attributes()&attrControl != 0 }

// LastOffsetDelta is the last record's distance from the base offset.
func (b Batch) LastOffsetDelta() int32 { return int32(be.Uint32(b[posLastOffsetDelta:])) }

// LastOffset is the offset of the last record.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.LastOffsetDelta()) }

// NextOffset is one past the last record.
func (b Batch) NextOffset() int64 { return b.LastOffset() + 1 }

// BaseTimestamp is the millisecond that the records' deltas count from.
func (b Batch) BaseTimestamp() int64 { return int64(be.Uint64(b[posBaseTimestamp:])) }

// MaxTimestamp is the newest record's time in milliseconds.
func (b Batch) MaxTimestamp() int64 { return int64(be.Uint64(b[posMaxTimestamp:])) }

// ProducerID is negative for a producer that is not idempotent.
func (b Batch) ProducerID() int64 { return int64(be.Uint64(b[posProducerID:])) }

// ProducerEpoch is the incarnation of the producer.
func (b Batch) ProducerEpoch() int16 { return int16(be.Uint16(b[posProducerEpoch:])) }

// BaseSequence is the producer's sequence number at the base offset.
func (b Batch) BaseSequence() int32 { return int32(be.Uint32(b[posBaseSequence:])) }

// LastSequence is the last record's sequence number, which wraps to zero, or -1 if there is none.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.LastOffsetDelta()) & 0x7fffffff
}

// Count is the number of records.
func (b Batch) Count() int32 { return int32(be.Uint32(b[posCount:])) }

// SetBaseOffset moves the batch. The checksum stays valid.
func (b Batch) SetBaseOffset(offset int64) { be.PutUint64(b[posBaseOffset:], uint64(offset)) }

// SetLeaderEpoch stamps the term. The checksum stays valid.
func (b Batch) SetLeaderEpoch(epoch int32) { be.PutUint32(b[posLeaderEpoch:], uint32(epoch)) }

// SetLogAppendTime gives every record the time millis, and renews the checksum.
func (b Batch) SetLogAppendTime(millis int64) {
	b.setAttribute(attrLogAppendTime, true)
	be.PutUint64(b[posMaxTimestamp:], uint64(millis))
	b.seal()
}

// Producer says who wrote a batch.
type Producer struct {
	ID            int64
	Epoch         int16
	Sequence      int32
	Transactional bool
}

// NoProducer marks a batch that is neither idempotent nor transactional.
var NoProducer = Producer{ID: -1, Epoch: -1, Sequence: -1}

func (b Batch) putProducer(p Producer) {
	be.PutUint64(b[posProducerID:], uint64(p.ID))
	be.PutUint16(b[posProducerEpoch:], uint16(p.Epoch))
	be.PutUint32(b[posBaseSequence:], uint32(p.Sequence))
	b.setAttribute(attrTransactional, p.Transactional)
}

func (b Batch) setAttribute(bits uint16, on bool) {
	attributes := b.attributes() &^ bits
	if on {
		attributes |= bits
	}
	be.PutUint16(b[posAttributes:], attributes)
}

func (b Batch) checksum() uint32 { return crc32.Checksum(b[posAttributes:], castagnoli) }

// seal writes the length and the checksum.
func (b Batch) seal() {
	be.PutUint32(b[posLength:], uint32(len(b)-posLeaderEpoch))
	be.PutUint32(b[posCRC:], b.checksum())
}

// CheckHeader reports whether data starts with a plausible header. The records need not follow.
func CheckHeader(data []byte) error {
	if len(data) > posMagic && data[posMagic] != magic {
		return fault.New(fault.InvalidRecord, "the batch has format version (magic) %d; only version 2, of Kafka 0.11 and later, is supported", data[posMagic])
	}
	if len(data) < HeaderSize {
		return fault.New(fault.CorruptBatch, "the batch is cut short: %d bytes, and its header alone takes %d", len(data), HeaderSize)
	}
	if size := Batch(data).Size(); size < HeaderSize {
		return fault.New(fault.CorruptBatch, "the batch declares %d bytes, fewer than its header takes", size)
	}
	return nil
}

// Check returns the batch at the start of data, once its length and checksum hold.
func Check(data []byte) (Batch, error) {
	if err := CheckHeader(data); err != nil {
		return nil, err
	}
	size := Batch(data).Size()
	if size > len(data) {
		return nil, fault.New(fault.CorruptBatch, "the batch is cut short: %d of %d bytes", len(data), size)
	}
	b := Batch(data[:size:size])
	if sum := b.checksum(); sum != b.CRC() {
		return nil, fault.New(fault.CorruptBatch, "the batch's checksum is %08x but its bytes give %08x", b.CRC(), sum)
	}
	return b, nil
}

// All yields the batches in data, which has been checked. It stops at an incomplete one.
func All(data []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for rest := data; len(rest) >= HeaderSize; {
			size := Batch(rest).Size()
			if size < HeaderSize || size > len(rest) || !yield(Batch(rest[:size:size])) {
				return
			}
			rest = rest[size:]
		}
	}
}
