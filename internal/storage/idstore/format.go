package idstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// RunSuffix ends the name of every run file.
const RunSuffix = ".run"

const (
	runMagic    = "ONCELIDS"
	runVersion  = 1
	headerBytes = 64

	// A filter block is 256 bits for 16 IDs: about one false positive in 600.
	blockBytes      = 32
	entriesPerBlock = 16
	// A bucket is the unit of reading and of checksums.
	entriesPerBucket = 32
	bucketBytes      = 8

	runEntriesMax = 1 << 28
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	le          = binary.LittleEndian
	errChecksum = errors.New("checksum mismatch")
)

func runName(seq uint64) string { return fmt.Sprintf("%020d%s", seq, RunSuffix) }

// header describes a run file. Its checksum covers, through the others, every byte.
type header struct {
	contents
	timeBytes    int
	blocks       int
	buckets      int
	filterCRC    uint32
	directoryCRC uint32
	crc          uint32
}

// plan lays out a run for at most bound.entries entries within bound's times.
func plan(bound contents) header {
	return header{
		contents:  contents{first: bound.first, last: bound.last},
		timeBytes: (bits.Len64(uint64(bound.last-bound.first+1)) + 7) / 8,
		blocks:    bound.entries/entriesPerBlock + 1,
		buckets:   bound.entries/entriesPerBucket + 1,
	}
}

func (h *header) entryBytes() int    { return FingerprintBytes + h.timeBytes }
func (h *header) directoryAt() int64 { return headerBytes + int64(h.blocks)*blockBytes }
func (h *header) entriesAt() int64   { return h.directoryAt() + int64(h.buckets)*bucketBytes }
func (h *header) entryAt(i int) int64 {
	return h.entriesAt() + int64(i)*int64(h.entryBytes())
}
func (h *header) size() int64 { return h.entryAt(h.entries) }

// encode returns the header's bytes, and sets h.crc.
func (h *header) encode() []byte {
	b := le.AppendUint16([]byte(runMagic), runVersion)
	b = le.AppendUint16(b, uint16(h.timeBytes))
	for _, n := range []int{h.blocks, h.buckets, h.entries, h.tombstones} {
		b = le.AppendUint32(b, uint32(n))
	}
	b = le.AppendUint32(le.AppendUint32(b, h.filterCRC), h.directoryCRC)
	b = le.AppendUint64(le.AppendUint64(b, uint64(h.first)), uint64(h.last))
	b = append(b, make([]byte, headerBytes-4-len(b))...)
	h.crc = crc32.Checksum(b, castagnoli)
	return le.AppendUint32(b, h.crc)
}

func decodeHeader(b []byte, fileBytes int64) (header, error) {
	if len(b) < headerBytes || string(b[:len(runMagic)]) != runMagic {
		return header{}, errors.New("not a run of IDs")
	}
	h := header{
		timeBytes: int(le.Uint16(b[10:])),
		blocks:    int(le.Uint32(b[12:])),
		buckets:   int(le.Uint32(b[16:])),
		contents: contents{
			entries:    int(le.Uint32(b[20:])),
			tombstones: int(le.Uint32(b[24:])),
			first:      stamp(le.Uint64(b[36:])),
			last:       stamp(le.Uint64(b[44:])),
		},
		filterCRC:    le.Uint32(b[28:]),
		directoryCRC: le.Uint32(b[32:]),
		crc:          le.Uint32(b[headerBytes-4:]),
	}
	switch version := le.Uint16(b[8:]); {
	case crc32.Checksum(b[:headerBytes-4], castagnoli) != h.crc:
		return header{}, errChecksum
	case version != runVersion:
		return header{}, fault.New(fault.NewerFormat, "the run has format version %d, and this release reads %d; upgrade oncelog", version, runVersion)
	case h.timeBytes < 1 || h.timeBytes > 8 || h.blocks < 1 || h.buckets < 1 || h.entries < 0 || h.first < 0 || h.last < h.first:
		return header{}, errors.New("impossible header")
	case h.size() != fileBytes:
		return header{}, fmt.Errorf("the file has %d bytes, and its header says %d", fileBytes, h.size())
	}
	return h, nil
}

func (h *header) appendEntry(dst []byte, s slot) []byte {
	var offset uint64
	if s.at != tombstone {
		offset = uint64(s.at-h.first) + 1
	}
	end := len(dst) + h.entryBytes()
	return le.AppendUint64(s.f.Append(dst), offset)[:end]
}

// stampIn decodes the time of the entry that b starts with.
func (h *header) stampIn(b []byte) stamp {
	// The entry's last eight bytes end with the time, whatever its width.
	offset := le.Uint64(b[h.entryBytes()-8:]) >> (64 - 8*h.timeBytes)
	if offset == 0 {
		return tombstone
	}
	return h.first + stamp(offset-1)
}

// filter is a blocked Bloom filter.
type filter []byte

func (b filter) block(f Fingerprint) *[blockBytes]byte {
	return (*[blockBytes]byte)(b[scale(f.Hi, len(b)/blockBytes)*blockBytes:])
}

// mask is the eight bits that a fingerprint sets in its filter block. It is the same
// in every run, so a lookup works it out once.
type mask struct{ a, b, c, d uint64 }

func maskOf(f Fingerprint) mask {
	pair := func(x uint64) uint64 { return 1<<(x&31) | 1<<(32|x>>5&31) }
	return mask{pair(f.Lo), pair(f.Lo >> 10), pair(f.Lo >> 20), pair(f.Lo >> 30)}
}

func (m *mask) set(block *[blockBytes]byte) {
	le.PutUint64(block[0:], le.Uint64(block[0:])|m.a)
	le.PutUint64(block[8:], le.Uint64(block[8:])|m.b)
	le.PutUint64(block[16:], le.Uint64(block[16:])|m.c)
	le.PutUint64(block[24:], le.Uint64(block[24:])|m.d)
}

func (m *mask) in(block *[blockBytes]byte) bool {
	return m.a&^le.Uint64(block[0:])|m.b&^le.Uint64(block[8:])|m.c&^le.Uint64(block[16:])|m.d&^le.Uint64(block[24:]) == 0
}
