package journal

import (
	"math/bits"
	"sync"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// lendBytesMin is the least data that is worth keeping track of to put off its copy.
const lendBytesMin = 4 << 10

// Batch gathers the records of one write, in memory that direct I/O can use.
// The zero value is empty. Only Filled may run beside another method.
type Batch struct {
	buf       []byte // room for the frame's header, then the records that are not lent
	filling   sync.WaitGroup
	lent      []lentRecord
	lentBytes int
	staged    []Staged
	copies    []lateCopy // what buf lacks, in a batch that encoded has made
}

// lentRecord belongs before the byte at of a batch's buffer.
type lentRecord struct {
	at int
	Record
}

// Staged says that the last Omitted bytes of a record are durable elsewhere.
type Staged struct {
	Offset    Pos // of the record, from the batch's start
	Omitted   int
	Reference []byte
}

// Add copies in a record, with more added to the end of its Data.
func (b *Batch) Add(r Record, more ...[]byte) {
	b.reserve(r.storedBytes() + totalLen(more))
	b.buf = AppendRecord(b.buf, r, more...)
}

// Reserve is Add that returns room for n more bytes of Data, so that they can be copied with no
// lock held. The caller fills it without waiting for anything, and then calls Filled.
func (b *Batch) Reserve(r Record, n int) []byte {
	b.reserve(r.storedBytes() + n)
	b.buf = append(appendHeader(b.buf, &r, n), r.Data...)
	b.buf = b.buf[:len(b.buf)+n]
	b.filling.Add(1)
	return b.buf[len(b.buf)-n:]
}

// Filled follows each Reserve.
func (b *Batch) Filled() { b.filling.Done() }

// Lend is Add for Data that stays as it is until Reset. If it is large, it is copied only
// when the batch is written, and not at all as far as it is staged.
func (b *Batch) Lend(r Record) {
	if len(r.Data) < lendBytesMin {
		b.Add(r)
		return
	}
	b.reserve(0)
	b.lent, b.lentBytes = append(b.lent, lentRecord{len(b.buf), r}), b.lentBytes+int(r.Span())
}

// reserve keeps the capacity a power of two and at least a block, so padding always fits.
func (b *Batch) reserve(n int) {
	used := max(len(b.buf), frameHeaderBytes)
	if used+n > cap(b.buf) {
		grown := vfs.AlignedBuffer(max(1<<bits.Len(uint(used+n-1)), vfs.BlockBytes))
		b.filling.Wait()
		copy(grown, b.buf)
		b.buf = grown
	}
	b.buf = b.buf[:used]
}

func roundUp(n int) int { return (n + vfs.BlockBytes - 1) &^ (vfs.BlockBytes - 1) }

// Records returns what has been added to a batch that has been lent nothing.
func (b *Batch) Records() []byte { return b.buf[min(len(b.buf), frameHeaderBytes):] }

// Len returns how far the batch will move the end of the stream.
func (b *Batch) Len() int { return len(b.Records()) + b.lentBytes }

// Each visits the whole records of a batch that takes no more, each with its offset from the start.
func (b *Batch) Each(visit func(offset Pos, r Record)) {
	b.filling.Wait()
	offset, lent := Pos(0), b.lent
	for rest := b.Records(); len(rest) > 0 || len(lent) > 0; {
		var r Record
		if len(lent) > 0 && lent[0].at == len(b.buf)-len(rest) {
			r, lent = lent[0].Record, lent[1:]
		} else {
			r, rest, _ = NextRecord(rest) // It was encoded here.
		}
		visit(offset, r)
		offset += r.Span()
	}
}

// SetStaged has some records written as references. They are given in the batch's order.
func (b *Batch) SetStaged(staged []Staged) { b.staged = staged }

// encoded returns a batch whose buffer is b as it is to be written, but for its copies: b itself, or else scratch.
func (b *Batch) encoded(scratch *Batch) *Batch {
	b.filling.Wait()
	if len(b.lent) == 0 && len(b.staged) == 0 {
		b.reserve(0)
		return b
	}
	staged := b.staged
	b.Each(func(offset Pos, r Record) {
		if len(staged) > 0 && staged[0].Offset == offset {
			r.Data, r.Omitted, r.Reference = r.Data[:len(r.Data)-staged[0].Omitted], staged[0].Omitted, staged[0].Reference
			staged = staged[1:]
		}
		if len(r.Data) < lendBytesMin {
			scratch.Add(r)
			return
		}
		scratch.reserve(r.storedBytes())
		at := len(appendHeader(scratch.buf, &r, 0))
		scratch.buf, scratch.copies = scratch.buf[:at+len(r.Data)], append(scratch.copies, lateCopy{at, r.Data})
	})
	return scratch
}

// Reset empties the batch, and keeps its memory if that is at most keepBytes.
func (b *Batch) Reset(keepBytes int) {
	b.filling.Wait()
	if b.buf = b.buf[:0]; cap(b.buf) > keepBytes {
		b.buf = nil
	}
	clear(b.lent)
	clear(b.copies)
	b.lent, b.lentBytes, b.staged, b.copies = b.lent[:0], 0, nil, b.copies[:0]
}
