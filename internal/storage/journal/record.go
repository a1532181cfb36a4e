package journal

import (
	"errors"
	"math/bits"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// Kind says what a record is. The numbers are stored.
type Kind uint8

const (
	// KindCommand is an entry of a single node, committed by being there.
	KindCommand Kind = 1
	// KindRaftEntry is a Raft entry. It replaces the shard's entries from its index on.
	KindRaftEntry Kind = 2
	// KindRaftConfig is a Raft entry that changes the Raft group's members.
	KindRaftConfig Kind = 3
	// KindRaftState is Raft's hard state: the term, the commit index, and the vote as Data.
	KindRaftState Kind = 4
)

// RecordHeaderBytes is what a record takes besides its data.
const RecordHeaderBytes = 29

var errShortRecord = errors.New("a record runs past the end of its frame")

// Record is one item of the stream.
type Record struct {
	Kind  Kind
	Shard uint64
	Term  uint64
	Index uint64
	Data  []byte
}

// AppendRecord encodes r, with more added to the end of its Data.
func AppendRecord(dst []byte, r Record, more ...[]byte) []byte {
	dst = append(dst, byte(r.Kind))
	dst = le.AppendUint64(dst, r.Shard)
	dst = le.AppendUint64(dst, r.Term)
	dst = le.AppendUint64(dst, r.Index)
	dst = le.AppendUint32(dst, uint32(len(r.Data)+totalLen(more)))
	dst = append(dst, r.Data...)
	for _, part := range more {
		dst = append(dst, part...)
	}
	return dst
}

func totalLen(parts [][]byte) (n int) {
	for _, part := range parts {
		n += len(part)
	}
	return n
}

// NextRecord decodes the first of records. Its Data aliases them.
func NextRecord(records []byte) (r Record, rest []byte, err error) {
	if len(records) < RecordHeaderBytes {
		return r, nil, errShortRecord
	}
	n, body := le.Uint32(records[25:]), records[RecordHeaderBytes:]
	if uint64(n) > uint64(len(body)) {
		return r, nil, errShortRecord
	}
	return Record{
		Kind: Kind(records[0]), Shard: le.Uint64(records[1:]),
		Term: le.Uint64(records[9:]), Index: le.Uint64(records[17:]),
		Data: body[:n:n],
	}, body[n:], nil
}

// EachRecord visits records, which start at pos in the stream.
func EachRecord(pos Pos, records []byte, visit func(Pos, Record) error) error {
	for len(records) > 0 {
		r, rest, err := NextRecord(records)
		if err == nil {
			err = visit(pos, r)
		}
		if err != nil {
			return err
		}
		pos, records = pos+Pos(len(records)-len(rest)), rest
	}
	return nil
}

// Batch gathers the records of one write, in memory that direct I/O can use.
// The zero value is empty.
type Batch struct {
	buf []byte // room for the frame's header, then the records
}

// Add copies in a record, with more added to the end of its Data.
func (b *Batch) Add(r Record, more ...[]byte) {
	b.reserve(RecordHeaderBytes + len(r.Data) + totalLen(more))
	b.buf = AppendRecord(b.buf, r, more...)
}

// reserve keeps the capacity a power of two and at least a block, so padding always fits.
func (b *Batch) reserve(n int) {
	used := max(len(b.buf), frameHeaderBytes)
	if used+n > cap(b.buf) {
		grown := vfs.AlignedBuffer(max(1<<bits.Len(uint(used+n-1)), vfs.BlockBytes))
		copy(grown, b.buf)
		b.buf = grown
	}
	b.buf = b.buf[:used]
}

func roundUp(n int) int { return (n + vfs.BlockBytes - 1) &^ (vfs.BlockBytes - 1) }

// Records returns what has been added.
func (b *Batch) Records() []byte { return b.buf[min(len(b.buf), frameHeaderBytes):] }

// Len returns how far the batch will move the end of the stream.
func (b *Batch) Len() int { return len(b.Records()) }

// Reset empties the batch, and keeps its memory if that is at most keepBytes.
func (b *Batch) Reset(keepBytes int) {
	if b.buf = b.buf[:0]; cap(b.buf) > keepBytes {
		b.buf = nil
	}
}
