package txnindex

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// EntrySize is the size of a stored Entry.
const EntrySize = 34

const (
	version        = 0
	entriesPerRead = 120
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	// ErrInvalid is in the chain of each error that means damage, not a failure to read.
	ErrInvalid = errors.New("invalid transaction index")
)

// Entry is one aborted transaction.
type Entry struct {
	ProducerID  int64 `cbor:"1,keyasint"`
	FirstOffset int64 `cbor:"2,keyasint"` // the base offset of its first stored batch
	LastOffset  int64 `cbor:"3,keyasint"` // the offset of its abort marker
	// LastStableOffset is the first offset of the oldest transaction still open
	// after the marker, or else one past the marker.
	LastStableOffset int64 `cbor:"4,keyasint"`
}

// Append appends e's stored form to dst.
func (e Entry) Append(dst []byte) []byte {
	dst = be.AppendUint16(dst, version)
	for _, field := range [...]int64{e.ProducerID, e.FirstOffset, e.LastOffset, e.LastStableOffset} {
		dst = be.AppendUint64(dst, uint64(field))
	}
	return dst
}

// Decode reads the entry at the start of data.
func Decode(data []byte) (Entry, error) {
	if len(data) < EntrySize {
		return Entry{}, fmt.Errorf("%w: an entry is cut short at %d bytes", ErrInvalid, len(data))
	}
	if v := be.Uint16(data); v != version {
		return Entry{}, fmt.Errorf("%w: an entry has unknown version %d", ErrInvalid, v)
	}
	field := func(i int) int64 { return int64(be.Uint64(data[2+8*i:])) }
	e := Entry{ProducerID: field(0), FirstOffset: field(1), LastOffset: field(2), LastStableOffset: field(3)}
	if e.FirstOffset < 0 || e.FirstOffset > e.LastOffset {
		return Entry{}, fmt.Errorf("%w: an entry runs from offset %d to %d", ErrInvalid, e.FirstOffset, e.LastOffset)
	}
	return e, nil
}

// Sum is the length and checksum of an index. The zero value is that of an empty one.
type Sum struct {
	Count int64  `cbor:"1,keyasint,omitempty"`
	CRC   uint32 `cbor:"2,keyasint,omitempty"`
}

// Add returns the sum after entries, in their stored form, are appended.
func (s Sum) Add(entries []byte) Sum {
	return Sum{Count: s.Count + int64(len(entries)/EntrySize), CRC: crc32.Update(s.CRC, castagnoli, entries)}
}

// Size is the length of the index in bytes.
func (s Sum) Size() int64 { return s.Count * EntrySize }

// Index is the first Sum.Count entries of a file.
type Index struct {
	File io.ReaderAt
	Sum  Sum
}

// Check reads the whole index and compares it with its sum.
func (x Index) Check() error {
	var got Sum
	buf := make([]byte, entriesPerRead*EntrySize)
	for got.Count < x.Sum.Count {
		block, err := x.read(buf, got.Count)
		if err != nil {
			return err
		}
		got = got.Add(block)
	}
	if got != x.Sum {
		return fmt.Errorf("%w: its checksum is %08x, not %08x", ErrInvalid, got.CRC, x.Sum.CRC)
	}
	return nil
}

// read fills as much of buf as there are entries, starting with entry i.
func (x Index) read(buf []byte, i int64) ([]byte, error) {
	buf = buf[:min(int64(len(buf)), (x.Sum.Count-i)*EntrySize)]
	if n, err := x.File.ReadAt(buf, i*EntrySize); n < len(buf) {
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("%w: it ends before its %d entries do", ErrInvalid, x.Sum.Count)
		}
		return nil, err
	}
	return buf, nil
}

// Collect appends to dst the transactions that overlap the offsets [from, to). It reports
// done once it has met an entry which shows that no later one, in any segment, can overlap.
func (x Index) Collect(dst []Entry, from, to int64) (_ []Entry, done bool, _ error) {
	buf := make([]byte, min(x.Sum.Count, entriesPerRead)*EntrySize)
	lo, hi := int64(0), x.Sum.Count
	for hi-lo > entriesPerRead {
		mid := lo + (hi-lo)/2
		data, err := x.read(buf[:EntrySize], mid)
		if err != nil {
			return dst, false, err
		}
		e, err := Decode(data)
		if err != nil {
			return dst, false, err
		}
		if e.LastOffset < from {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	for lo < x.Sum.Count {
		block, err := x.read(buf, lo)
		if err != nil {
			return dst, false, err
		}
		for ; len(block) > 0; block, lo = block[EntrySize:], lo+1 {
			e, err := Decode(block)
			if err != nil {
				return dst, false, err
			}
			if e.LastOffset >= from && e.FirstOffset < to {
				dst = append(dst, e)
			}
			if e.LastStableOffset >= to {
				return dst, true, nil
			}
		}
	}
	return dst, false, nil
}
