package segment

import (
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

const (
	// A range smaller than this is copied, which costs less than a system call of its own to send.
	sendfileBytesMin = 32 << 10
	spanPartsMax     = 16
	scanBytes        = 1 << 20
)

// Range selects whole batches: from the first that reaches From, to the last that starts below To.
type Range struct {
	From, To int64
	MaxBytes int
	// AtLeastOne returns the first batch even if it is larger than MaxBytes.
	AtLeastOne bool
	// Aborted also returns the aborted transactions that overlap the batches.
	Aborted bool
}

// Part is some batches: a range of File if that is set, and otherwise Bytes.
type Part struct {
	File     vfs.File
	Pos, Len int64
	Bytes    []byte

	pinned *file
	buffer *buffer
}

// Span is sound batches on their way to a client. They stay readable
// until Release, even if their segments are deleted.
type Span struct {
	Parts []Part
	Len   int
	// Next is the offset to read on from. It is at least Range.To if nothing is left.
	Next    int64
	Aborted []txnindex.Entry

	inline [2]Part
}

// Release unpins the span's files and gives back its memory. It may be called on nil, and twice.
func (s *Span) Release() {
	if s == nil {
		return
	}
	for _, p := range s.Parts {
		if p.pinned != nil {
			p.pinned.unpin()
		}
		p.buffer.release()
	}
	clear(s.Parts)
	s.Parts = nil
}

// AppendTo appends the span's bytes to dst.
func (s *Span) AppendTo(dst []byte) ([]byte, error) {
	for _, p := range s.Parts {
		dst = append(dst, p.Bytes...)
		if p.File != nil {
			dst = append(dst, make([]byte, p.Len)...)
			if err := vfs.ReadFull(p.File, dst[len(dst)-int(p.Len):], p.Pos); err != nil {
				return dst, p.pinned.failure("read", err)
			}
		}
	}
	return dst, nil
}

// Read returns the batches that r selects, or those before any damage. It reads the large
// runs among them only the first time, to check them. Damage gives a *fault.CorruptionError.
func (l *Log) Read(r Range) (*Span, error) {
	l.readers.seen()
	span := new(Span)
	err := l.consistently(r.Aborted, func() (err error) {
		span.Release()
		*span = Span{Next: r.From}
		span.Parts = span.inline[:0]
		if err = l.fill(span, r); err == nil && r.Aborted && span.Len > 0 {
			span.Aborted, err = l.collectAborted(r.From, span.Next)
		}
		return err
	})
	if err != nil {
		span.Release()
		return nil, err
	}
	return span, nil
}

func (l *Log) fill(span *Span, r Range) error {
	for more := true; more && span.Next < r.To && len(span.Parts) < spanPartsMax; {
		rest := Range{From: span.Next, To: r.To, MaxBytes: r.MaxBytes - span.Len, AtLeastOne: r.AtLeastOne && span.Len == 0}
		found, err := l.withView(rest.From, func(v view) error {
			e, err := v.locate(rest)
			if err == nil && e.from < e.to {
				err = span.add(&v, e)
			}
			if err == nil {
				span.Next, more = e.next, e.more
			}
			return err
		})
		if err != nil {
			if span.Len > 0 {
				return nil // The next read starts at the failure, and reports it.
			}
			return err
		}
		if !found {
			span.Next = r.To
		}
	}
	return nil
}

func (s *Span) add(v *view, e extent) (err error) {
	part := Part{Pos: e.from, Len: e.to - e.from}
	if v.buffered != nil || part.Len < sendfileBytesMin || v.log.pool.crowded() {
		part.buffer = getBuffer(int(part.Len))
		part.Bytes, err = v.appendBytes(part.buffer.data, e.from, e.to)
	} else {
		part.pinned = &v.segment.log
		part.File, err = part.pinned.pin()
		err = part.pinned.failure("open", err)
	}
	if err == nil {
		s.Parts = append(s.Parts, part)
		s.Len += int(part.Len)
	}
	return err
}

// Chunk is batches whose every byte has been checked.
type Chunk struct {
	Data []byte
	// Next is the offset to read on from. It is at least Range.To if nothing is left.
	Next    int64
	Aborted []txnindex.Entry
	// Buffer is the memory that Data lies in, to be passed to another ReadBytes.
	Buffer []byte
}

// ReadBytes returns the batches that r selects, or just the first ones: it stays within a
// segment. It uses buf if that is large enough. Damage gives a *fault.CorruptionError.
func (l *Log) ReadBytes(buf []byte, r Range) (Chunk, error) {
	l.readers.seen()
	var chunk Chunk
	err := l.consistently(r.Aborted, func() error {
		chunk = Chunk{Next: max(r.From, r.To), Buffer: buf}
		if r.From >= r.To {
			return nil
		}
		_, err := l.withView(r.From, func(v view) (err error) {
			chunk, err = v.readChunk(buf, r)
			return err
		})
		if err == nil && r.Aborted && len(chunk.Data) > 0 {
			chunk.Aborted, err = l.collectAborted(r.From, chunk.Next)
		}
		return err
	})
	if err != nil {
		return Chunk{}, err
	}
	return chunk, nil
}

// Scan calls visit on each checked batch that overlaps [from, to), until it returns an error.
// A batch is valid only during the call.
func (l *Log) Scan(from, to int64, visit func(batch.Batch) error) error {
	var buf []byte
	// Start small, since a search often ends in the first batch.
	for size := int(l.pool.opts.MarkInterval); from < to; size = min(4*size, scanBytes) {
		chunk, err := l.ReadBytes(buf, Range{From: from, To: to, MaxBytes: size, AtLeastOne: true})
		if err != nil {
			return err
		}
		for b := range batch.All(chunk.Data) {
			if err := visit(b); err != nil {
				return err
			}
		}
		from, buf = chunk.Next, chunk.Buffer
	}
	return nil
}

// BytesFrom returns the size of the batches from the first that reaches offset to the end.
func (l *Log) BytesFrom(offset int64) (bytes int64, err error) {
	err = l.consistently(true, func() error {
		bytes = 0
		_, err := l.withView(offset, func(v view) error {
			at, _, err := v.seekOffset(offset)
			bytes = -at.Pos
			return err
		})
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, s := range l.segments[l.find(offset):] {
			bytes += s.End.Pos
		}
		return err
	})
	return bytes, err
}
