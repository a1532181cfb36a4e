package segment

import (
	"errors"
	"fmt"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// hopWindowBytes is how much is read to find the next header, in the hope of finding several.
const hopWindowBytes = 4 << 10

// view is the batches of one segment between two marks, as they were at one moment: those
// in its file, or those in one of the log's buffers. A view of a buffer lasts only while Log.mu is held.
type view struct {
	meta
	log         *Log
	segment     *segment
	first, last Mark
	recent      [recentMarks]Mark
	buffered    []byte
}

// fileView needs l.mu.
func (l *Log) fileView(s *segment) view {
	v := view{meta: s.meta, log: l, segment: s, first: s.start(), last: s.written}
	if s.Active {
		v.recent = l.recent
	}
	return v
}

// withView calls use on the view that holds the first batch to reach offset, if there is one.
func (l *Log) withView(offset int64, use func(view) error) (found bool, err error) {
	l.mu.Lock()
	i := l.find(offset)
	if err := l.err; i == len(l.segments) || err != nil {
		l.mu.Unlock()
		return false, err
	}
	s := l.segments[i]
	v := l.fileView(s)
	if s.written.Pos == 0 || offset >= s.written.Offset {
		defer l.mu.Unlock()
		v.first, v.last, v.buffered = l.unwritten(s, offset)
	} else {
		l.mu.Unlock()
	}
	if err = use(v); err != nil {
		v.noteDamage(err)
	}
	return true, err
}

// consistently runs read until it has either succeeded or failed without segments having been
// dropped or swapped under it. A read that is not strict accepts any success.
func (l *Log) consistently(strict bool, read func() error) error {
	for {
		layout := l.layout.Load()
		if err := read(); err == nil && !strict || layout == l.layout.Load() {
			return err
		}
	}
}

// appendBytes appends the segment's bytes [from, to) to dst.
func (v *view) appendBytes(dst []byte, from, to int64) ([]byte, error) {
	if v.buffered != nil {
		return append(dst, v.buffered[from-v.first.Pos:to-v.first.Pos]...), nil
	}
	n := len(dst)
	dst = slices.Grow(dst, int(to-from))[:n+int(to-from)]
	_, err := v.segment.log.ReadAt(dst[n:], from)
	return dst, err
}

// hop passes batches from at on, reading only their headers, for as long as pass agrees.
// It returns the boundary where it stopped.
func (v *view) hop(at Mark, pass func(at Mark, header batch.Batch) bool) (Mark, error) {
	return v.hopUntil(at, v.last, pass)
}

// hopUntil is hop that stops at end.
func (v *view) hopUntil(at, end Mark, pass func(at Mark, header batch.Batch) bool) (Mark, error) {
	window, windowPos := v.buffered, v.first.Pos
	var buf *buffer
	defer func() { buf.release() }()
	for at.Pos < end.Pos {
		if at.Pos+batch.HeaderSize > windowPos+int64(len(window)) {
			if buf == nil {
				buf = getBuffer(hopWindowBytes)
			}
			var err error
			if window, err = v.appendBytes(buf.data, at.Pos, min(at.Pos+hopWindowBytes, end.Pos)); err != nil {
				return at, err
			}
			windowPos = at.Pos
		}
		header := batch.Batch(window[at.Pos-windowPos:])
		if err := checkHeader(header, at, end); err != nil {
			return at, v.segment.log.damaged(at.Pos, err)
		}
		if !pass(at, header) {
			break
		}
		at = at.after(header)
	}
	return at, nil
}

// checkHeader reports whether a batch with this header can lie at one boundary and before another.
func checkHeader(header batch.Batch, at, end Mark) error {
	if err := batch.CheckHeader(header); err != nil {
		return err
	}
	if at.Pos+int64(header.Size()) > end.Pos {
		return fmt.Errorf("a batch of %d bytes runs past byte %d, where one ends", header.Size(), end.Pos)
	}
	if header.BaseOffset() < at.Offset || header.LastOffset() < header.BaseOffset() || header.LastOffset() >= end.Offset {
		return fmt.Errorf("a batch has offsets %d to %d where those from %d to %d belong", header.BaseOffset(), header.LastOffset(), at.Offset, end.Offset-1)
	}
	return nil
}

// seekOffset returns the boundary before the first batch to reach offset, and that batch's size.
func (v *view) seekOffset(offset int64) (at Mark, size int64, err error) {
	return v.seekWithin(run{v.first, v.last}, offset)
}

// seekWithin is seekOffset for a batch in r. It relies on no header outside r.
func (v *view) seekWithin(r run, offset int64) (at Mark, size int64, err error) {
	if at = r.from; offset > at.Offset {
		if at, _, err = v.search(func(m Mark) bool { return m.Offset <= offset }); err != nil {
			return at, 0, err
		}
	}
	if at.Pos < r.from.Pos {
		at = r.from
	}
	at, err = v.hopUntil(at, r.to, func(_ Mark, header batch.Batch) bool {
		size = int64(header.Size())
		return header.LastOffset() < offset
	})
	return at, size, err
}

// extent is the bytes [from, to) of a segment, and the offset to read on from.
type extent struct {
	from, to int64
	next     int64
	more     bool // something other than the Range ended it
}

// locate returns the batches of v that r selects, as far as they are sound.
func (v *view) locate(r Range) (extent, error) {
	sound, besideDamage, err := v.trusted(r.From)
	if err != nil {
		return extent{}, err
	}
	start, size, err := v.seekWithin(sound, r.From)
	if err != nil {
		return extent{}, err
	}
	limit := start.Pos + int64(min(r.MaxBytes, segmentBytesMax))
	if r.AtLeastOne {
		limit = max(limit, start.Pos+size)
	}
	if !besideDamage {
		sound = v.extend(sound, limit, r.To)
	}
	end, _, err := v.search(func(m Mark) bool { return m.Pos <= min(limit, sound.to.Pos) && m.Offset <= r.To })
	if err != nil {
		return extent{}, err
	}
	if end.Pos < start.Pos {
		end = start
	}
	next := r.From
	end, err = v.hopUntil(end, sound.to, func(at Mark, header batch.Batch) bool {
		if header.BaseOffset() >= r.To {
			next = r.To
			return false
		}
		return at.Pos+int64(header.Size()) <= limit
	})
	if end.Pos > start.Pos {
		next = max(next, end.Offset)
	}
	return extent{start.Pos, end.Pos, next, end.Pos == sound.to.Pos}, err
}

// readChecked reads over buf the batches from one mark to another, and checks all their bytes.
func (v *view) readChecked(buf []byte, from, to Mark) ([]byte, error) {
	buf, err := v.appendBytes(buf[:0], from.Pos, to.Pos)
	if err != nil {
		return buf, err
	}
	at := from
	for at.Pos < to.Pos {
		b, err := batch.Check(buf[at.Pos-from.Pos:])
		if err != nil {
			return buf, v.segment.log.damaged(at.Pos, err)
		}
		at = at.after(b)
	}
	if at != to {
		return buf, v.segment.log.damaged(from.Pos, errChain)
	}
	return buf, nil
}

// readChunk reads the batches of v that r selects, or the first of them, over buf.
func (v *view) readChunk(buf []byte, r Range) (Chunk, error) {
	if v.buffered != nil {
		e, err := v.locate(r)
		if err == nil {
			buf, err = v.appendBytes(buf[:0], e.from, e.to)
		}
		return Chunk{Data: buf, Next: e.next, Buffer: buf}, err
	}

	// Only whole stretches between marks can be checked, so read those and then trim.
	from, firstEnd, err := v.search(func(m Mark) bool { return m.Offset <= r.From })
	if err != nil {
		return Chunk{}, err
	}
	limit := from.Pos + int64(min(r.MaxBytes, segmentBytesMax))
	within, to, err := v.search(func(m Mark) bool { return m.Offset < r.To && m.Pos <= limit })
	if err != nil {
		return Chunk{}, err
	}
	if to.Pos > limit {
		to = within
	}
	if to.Pos < firstEnd.Pos {
		to = firstEnd
	}
	buf, err = v.readChecked(buf, from, to)
	if errors.Is(err, fault.Damaged) && to != firstEnd {
		v.noteDamage(err)
		buf, err = v.readChecked(buf, from, firstEnd) // Serve what precedes the damage.
	}
	if errors.Is(err, fault.Damaged) {
		v.noteDamage(err)
		if _, sound, ok := v.salvage(buf, run{from, firstEnd}, max(r.From, from.Offset)); ok {
			buf, err = sound, nil
		}
	}
	if err != nil {
		return Chunk{}, err
	}

	chunk := Chunk{Next: r.From, Buffer: buf}
	start, end := 0, 0
	for b := range batch.All(buf) {
		if b.LastOffset() < r.From {
			start, end = start+len(b), end+len(b)
			continue
		}
		if b.BaseOffset() >= r.To {
			chunk.Next = max(chunk.Next, r.To)
			break
		}
		if end-start+len(b) > r.MaxBytes && (end > start || !r.AtLeastOne) {
			break
		}
		end, chunk.Next = end+len(b), b.NextOffset()
	}
	chunk.Data = buf[start:end]
	return chunk, nil
}
