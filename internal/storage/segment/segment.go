package segment

import (
	"fmt"
	"hash/crc32"
	"math"
	"path/filepath"
	"regexp"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// The endings of a segment's files.
const (
	LogSuffix  = ".log"
	SeekSuffix = ".seek"
	TxnSuffix  = ".txnindex"
)

var (
	fileName   = regexp.MustCompile(`^\d{20}(\.\d+)?\.(log|seek|txnindex)$`)
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

const noTimestamp = math.MinInt64

// Mark describes a boundary between two batches of a segment, and all that precedes it.
type Mark struct {
	Offset       int64 `cbor:"1,keyasint"` // earlier batches lie below it, and later ones do not
	Pos          int64 `cbor:"2,keyasint"`
	MaxTimestamp int64 `cbor:"3,keyasint"` // of the earlier data batches
	// Chain is the CRC32C of the earlier batches' prefixes. It protects the base
	// offsets and leader epochs, which a batch's own checksum leaves out.
	Chain uint32 `cbor:"4,keyasint"`
}

// after returns the boundary past the batch that starts at m with this header.
func (m Mark) after(header batch.Batch) Mark {
	m.Offset = header.NextOffset()
	m.Pos += int64(header.Size())
	m.Chain = crc32.Update(m.Chain, castagnoli, header[:batch.PrefixSize])
	if !header.Control() {
		m.MaxTimestamp = max(m.MaxTimestamp, header.MaxTimestamp())
	}
	return m
}

// meta is what a checkpoint records of a segment.
type meta struct {
	Base        int64  `cbor:"1,keyasint"`
	Generation  uint64 `cbor:"2,keyasint,omitempty"` // not zero once rewritten, or if a staged file had the name
	End         Mark   `cbor:"3,keyasint"`
	DataEnd     int64  `cbor:"4,keyasint,omitempty"`
	Records     int64  `cbor:"5,keyasint,omitempty"`
	FirstAppend int64  `cbor:"6,keyasint,omitempty"`
	LastAppend  int64  `cbor:"7,keyasint,omitempty"`
	Active      bool   `cbor:"8,keyasint,omitempty"`

	// The seek index is Indexed marks in its file, followed by Marks. Elements of
	// Marks never change, so copies of a meta may share them.
	Interval    int64  `cbor:"9,keyasint"`
	Indexed     int64  `cbor:"10,keyasint,omitempty"`
	Marks       []Mark `cbor:"11,keyasint,omitempty"`
	LastMarkPos int64  `cbor:"12,keyasint,omitempty"`

	Aborts    txnindex.Sum `cbor:"13,keyasint,omitzero"`
	AbortsEnd int64        `cbor:"14,keyasint,omitempty"` // one past the last indexed abort marker
}

func newMeta(base int64, generation uint64, interval int64) meta {
	m := meta{Base: base, Generation: generation, Interval: interval}
	m.End = m.start()
	return m
}

func (m *meta) start() Mark { return Mark{Offset: m.Base, MaxTimestamp: noTimestamp} }

// add accounts for the next batch. The marks depend on nothing else, so they can be rebuilt.
func (m *meta) add(header batch.Batch) {
	if m.End.Pos-m.LastMarkPos >= m.Interval {
		m.Marks = append(m.Marks, m.End)
		m.LastMarkPos = m.End.Pos
	}
	m.End = m.End.after(header)
	if !header.Control() {
		m.DataEnd = m.End.Offset
		m.Records += int64(header.Count())
	}
}

// name puts the generation after a dot, where Kafka's tools ignore it.
func (m *meta) name(suffix string) string {
	if m.Generation == 0 {
		return fmt.Sprintf("%020d%s", m.Base, suffix)
	}
	return fmt.Sprintf("%020d.%d%s", m.Base, m.Generation, suffix)
}

func (m *meta) appendFiles(files []shard.File) []shard.File {
	files = append(files, shard.File{Name: m.name(LogSuffix), Size: m.End.Pos})
	if m.Indexed > 0 {
		files = append(files, shard.File{Name: m.name(SeekSuffix), Size: seekPos(m.Indexed)})
	}
	if m.Aborts.Count > 0 {
		files = append(files, shard.File{Name: m.name(TxnSuffix), Size: m.Aborts.Size()})
	}
	return files
}

// Info describes a segment.
type Info struct {
	Base       int64  // no batch of the segment starts below it
	Generation uint64 // with Base, tells it from a rewrite of itself
	End        int64  // one past its last record or marker
	DataEnd    int64  // one past its last data record, or zero if it has only markers
	Bytes      int64
	Records    int64 // data records, aborted ones included
	Aborts     int64
	// MaxTimestamp is the newest data record's time in milliseconds, or -1 if there is none.
	MaxTimestamp int64
	// FirstAppend and LastAppend are the wall times given to Append, in Unix nanoseconds.
	FirstAppend int64
	LastAppend  int64
	Active      bool // it still takes appends
}

func (m *meta) info() Info {
	info := Info{
		Base: m.Base, Generation: m.Generation, End: m.End.Offset, DataEnd: m.DataEnd,
		Bytes: m.End.Pos, Records: m.Records, Aborts: m.Aborts.Count, MaxTimestamp: m.End.MaxTimestamp,
		FirstAppend: m.FirstAppend, LastAppend: m.LastAppend, Active: m.Active,
	}
	if info.MaxTimestamp == noTimestamp {
		info.MaxTimestamp = batch.NoTimestamp
	}
	return info
}

// segment is a .log file and its indexes.
type segment struct {
	meta            // guarded by Log.mu
	written Mark    // guarded by Log.mu; the batches from here to End are in the log's buffer
	holds   []*hold // guarded by Log.mu; in the file's order
	named   bool    // a Plan has made the file's name durable
	untidy  bool    // guarded by Log.mu; staged bytes that are no longer needed could not be removed

	log, seek, txn file
	checked        checked
	txnChecked     atomic.Bool // the transaction index has been compared with its sum
}

func (l *Log) newSegment(m meta) *segment {
	s := &segment{meta: m, written: m.End}
	for i, suffix := range [...]string{LogSuffix, SeekSuffix, TxnSuffix} {
		f := s.files()[i]
		f.pool, f.fs, f.readers, f.path = l.pool, l.fs, &l.readers, filepath.Join(l.dir, m.name(suffix))
	}
	s.txnChecked.Store(m.Aborts.Count == 0)
	return s
}

func (s *segment) files() [3]*file { return [...]*file{&s.log, &s.seek, &s.txn} }

func (s *segment) remove() error {
	for _, f := range s.files() {
		if err := f.remove(); err != nil {
			return err
		}
	}
	return nil
}
