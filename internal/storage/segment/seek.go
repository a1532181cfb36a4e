package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sort"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// A seek index is a header and then fixed-size marks, each with a checksum.
const (
	seekHeader   = "OLSEEK\x00\x01"
	markSize     = 28
	marksPerRead = 128

	// Marks stay in the checkpoint until there are enough to be worth a file and its sync.
	activeMarksInline = 64
	sealedMarksInline = 2
)

var be = binary.BigEndian

// seekPos is where the ith mark starts.
func seekPos(i int64) int64 { return int64(len(seekHeader)) + i*markSize }

func appendMark(dst []byte, m Mark) []byte {
	start := len(dst)
	dst = be.AppendUint64(dst, uint64(m.Offset))
	dst = be.AppendUint64(dst, uint64(m.MaxTimestamp))
	dst = be.AppendUint32(dst, uint32(m.Pos))
	dst = be.AppendUint32(dst, m.Chain)
	return be.AppendUint32(dst, crc32.Checksum(dst[start:], castagnoli))
}

func decodeMark(data []byte) (m Mark, ok bool) {
	m = Mark{
		Offset:       int64(be.Uint64(data)),
		MaxTimestamp: int64(be.Uint64(data[8:])),
		Pos:          int64(be.Uint32(data[16:])),
		Chain:        be.Uint32(data[20:]),
	}
	return m, be.Uint32(data[24:]) == crc32.Checksum(data[:24], castagnoli)
}

var (
	errMarkChecksum = errors.New("an index entry fails its checksum")
	errSeekHeader   = errors.New("it does not start as a version 1 seek index does")
)

// ReadSeekIndex calls visit on each mark in the first size bytes of the seek index at path.
func ReadSeekIndex(r io.ReaderAt, path string, size int64, visit func(Mark) error) error {
	block := make([]byte, marksPerRead*markSize)
	damaged := func(pos int64, err error) error { return &fault.CorruptionError{Path: path, Pos: pos, Err: err} }
	if n, err := r.ReadAt(block[:len(seekHeader)], 0); n < len(seekHeader) && !errors.Is(err, io.EOF) {
		return err
	} else if string(block[:n]) != seekHeader {
		return damaged(0, errSeekHeader)
	}
	for pos := seekPos(0); pos < size; {
		data := block[:min(int64(len(block)), size-pos)]
		if n, err := r.ReadAt(data, pos); n < len(data) {
			return err
		}
		for ; len(data) > 0; data, pos = data[markSize:], pos+markSize {
			if len(data) < markSize {
				return damaged(pos, errCutShort)
			}
			m, ok := decodeMark(data)
			if !ok {
				return damaged(pos, errMarkChecksum)
			}
			if err := visit(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeMarks stores marks in the seek index, from the ith on.
func (s *segment) writeMarks(i int64, marks []Mark) error {
	data, pos := make([]byte, 0, seekPos(int64(len(marks)))), seekPos(i)
	if i == 0 {
		data, pos = append(data, seekHeader...), 0
	}
	for _, m := range marks {
		data = appendMark(data, m)
	}
	return s.seek.write(pos, data)
}

// spillMarks moves m's marks to the seek index if there are enough, and returns how many it moved.
func (s *segment) spillMarks(m *meta) (int, error) {
	n := len(m.Marks)
	if n <= sealedMarksInline || m.Active && n <= activeMarksInline {
		return 0, nil
	}
	if err := s.writeMarks(m.Indexed, m.Marks); err != nil {
		return 0, err
	}
	m.spilled(n)
	return n, nil
}

func (m *meta) spilled(n int) {
	m.Indexed += int64(n)
	m.Marks = slices.Clone(m.Marks[n:])
}

// search finds where before, which is true of marks up to some point and false after it,
// changes. It returns the known marks on either side, or v.last twice if it is true there.
// v.first counts as true.
func (v *view) search(before func(Mark) bool) (lo, hi Mark, err error) {
	if before(v.last) {
		return v.last, v.last, nil
	}
	lo, hi = v.first, v.last
	narrow := func(m Mark) {
		if m.Pos <= lo.Pos || m.Pos >= hi.Pos {
			return
		}
		if before(m) {
			lo = m
		} else {
			hi = m
		}
	}
	i := sort.Search(len(v.Marks), func(i int) bool { return !before(v.Marks[i]) })
	for _, m := range v.Marks[max(i-1, 0):min(i+1, len(v.Marks))] {
		narrow(m)
	}
	for _, m := range v.recent {
		narrow(m)
	}
	// Any mark in memory that is true is at least as near as those in the file.
	if v.Indexed == 0 || lo.Pos > 0 || v.buffered != nil {
		return lo, hi, nil
	}
	err = v.searchFile(before, narrow)
	if errors.Is(err, fault.Damaged) {
		if err = v.rebuildSeekIndex(err); err == nil {
			err = v.searchFile(before, narrow)
		}
	}
	return lo, hi, err
}

// searchFile is a binary search that shows narrow each mark it meets.
func (v *view) searchFile(before func(Mark) bool, narrow func(Mark)) error {
	buf := getBuffer(marksPerRead * markSize)
	defer buf.release()
	var block []byte // marks from blockStart on
	var blockStart int64
	for lo, hi := int64(0), v.Indexed; lo < hi; {
		mid := lo + (hi-lo)/2
		if mid < blockStart || mid >= blockStart+int64(len(block)/markSize) {
			blockStart, block = mid, buf.data[:markSize]
			if hi-lo <= marksPerRead {
				blockStart, block = lo, buf.data[:(hi-lo)*markSize]
			}
			if _, err := v.segment.seek.ReadAt(block, seekPos(blockStart)); err != nil {
				return err
			}
		}
		m, ok := decodeMark(block[(mid-blockStart)*markSize:])
		if !ok {
			return v.segment.seek.damaged(seekPos(mid), errMarkChecksum)
		}
		if narrow(m); before(m) {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return nil
}

var errChain = errors.New("a base offset or leader epoch between here and the next index entry has changed")

// rebuildSeekIndex derives the index from the batches again. The bytes come out as they
// first were, so readers and backups that use the file meanwhile come to no harm.
func (v *view) rebuildSeekIndex(cause error) error {
	l, s := v.log, v.segment
	l.indexMu.Lock()
	defer l.indexMu.Unlock()
	fresh := newMeta(v.Base, v.Generation, v.Interval)
	_, err := v.hop(v.first, func(_ Mark, header batch.Batch) bool {
		fresh.add(header)
		return true
	})
	if err != nil {
		return err
	}
	if fresh.End != v.last || int64(len(fresh.Marks)) < v.Indexed {
		return s.log.damaged(0, fmt.Errorf("%w, and the index is lost", errChain))
	}
	if err := s.writeMarks(0, fresh.Marks[:v.Indexed]); err != nil {
		return err
	}
	l.rebuilt(cause)
	return nil
}

func (l *Log) rebuilt(cause error) {
	l.pool.rebuilds.Add(1)
	l.pool.opts.Log.Warn("rebuilt an index from its segment", "cause", cause)
}
