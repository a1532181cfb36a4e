package segment

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"sort"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// hold keeps the staged bytes [from, to) of a segment's file as they are, since the journal
// may refer to them. It is guarded by Log.mu.
type hold struct {
	segment  *segment
	from, to int64
	position uint64 // of the last record that refers to them

	writing, durable, released bool
	recovered                  bool // it is from before a restart, so only the file says which batches it has
}

// unused reports whether s exists only for its staged bytes, and is not in the log.
func (s *segment) unused() bool { return s.End.Pos == 0 }

// holdOn returns the first hold on any of the bytes [from, to), or nil.
func (s *segment) holdOn(from, to int64) *hold {
	i := sort.Search(len(s.holds), func(i int) bool { return s.holds[i].to > from })
	if i < len(s.holds) && s.holds[i].from < to {
		return s.holds[i]
	}
	return nil
}

func (s *segment) heldEnd() int64 {
	if n := len(s.holds); n > 0 {
		return s.holds[n-1].to
	}
	return 0
}

// addHold adds one that lies past the others of its segment.
func (l *Log) addHold(h *hold) *hold {
	s := h.segment
	if s.holds = append(s.holds, h); !slices.Contains(l.staged, s) {
		l.staged = append(l.staged, s)
	}
	return h
}

// hasRecovered reports whether a batch with this header lies at pos, staged before a restart.
func (s *segment) hasRecovered(pos int64, header, records []byte) bool {
	end := pos + int64(len(header)+len(records))
	if h := s.holdOn(pos, end); h == nil || !h.recovered || h.from > pos || h.to < end {
		return false
	}
	buf := getBuffer(bufferBytesMax)
	defer buf.release()
	for _, want := range [...][]byte{header, records} {
		for part := range slices.Chunk(want, bufferBytesMax) {
			got := buf.data[:len(part)]
			if _, err := s.log.ReadAt(got, pos); err != nil || !bytes.Equal(got, part) {
				return false
			}
			pos += int64(len(part))
		}
	}
	return true
}

// adopt is write for a batch that is in the file already.
func (l *Log) adopt(s *segment, header batch.Batch, p *placement) error {
	if err := l.flush(); err != nil {
		return err
	}
	s.checked.wrote(s.written)
	s.written = s.End.after(header)
	if p != nil {
		p.hold = nil
	}
	l.forecast.adopted += int64(header.Size())
	l.pool.adoptedBytes.Add(int64(header.Size()))
	return nil
}

// Hold keeps the bytes that a reference stands for through the next Restore, until Release reaches position.
func (l *Log) Hold(position uint64, reference []byte) error {
	pieces, err := decodeReference(reference)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range pieces {
		l.recovered = append(l.recovered, recoveredHold{p.fileID, hold{from: p.pos, to: p.end(), position: position, durable: true, recovered: true}})
	}
	return err
}

type recoveredHold struct {
	fileID
	hold
}

// restoreHolds gives what Hold was told to the segments, and returns the names of their files.
func (l *Log) restoreHolds() (names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	files := map[fileID]*segment{}
	for _, s := range l.segments {
		files[fileID{s.Base, s.Generation}] = s
	}
	slices.SortStableFunc(l.recovered, func(a, b recoveredHold) int { return cmp.Compare(a.from, b.from) })
	for _, r := range l.recovered {
		s := files[r.fileID]
		if s == nil {
			s = l.newSegment(newMeta(r.base, r.generation, l.pool.opts.MarkInterval))
			files[r.fileID], l.generation = s, max(l.generation, r.generation)
		}
		if n := len(s.holds); n > 0 && r.from <= s.heldEnd() {
			last := s.holds[n-1]
			last.to, last.position = max(last.to, r.to), max(last.position, r.position)
		} else {
			r.segment = s
			l.addHold(&r.hold)
		}
	}
	l.recovered = nil
	for _, s := range l.staged {
		names = append(names, s.name(LogSuffix))
	}
	return names
}

// Release lets go of the bytes that were staged at or before a position, and removes from
// the disk those that no append has adopted or is still expected to.
func (l *Log) Release(position uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.staged) == 0 || l.err != nil {
		return
	}
	expected := map[*hold]bool{}
	for _, e := range l.forecast.entries {
		for i := range e.batches {
			b := &e.batches[i]
			if h := b.hold; h != nil && (h.segment.Active || h.segment.unused()) {
				expected[h] = true
			}
		}
	}
	for _, s := range l.staged {
		s.holds = slices.DeleteFunc(s.holds, func(h *hold) bool {
			h.released = h.position <= position && !h.writing && !expected[h]
			return h.released
		})
	}
	l.tidy()
}

// tidy removes the staged bytes that are neither in the log nor held. That needs no sync: if a
// crash undoes it, Restore or the next Release does it again.
func (l *Log) tidy() {
	l.staged = slices.DeleteFunc(l.staged, func(s *segment) bool {
		var err error
		if !s.unused() || len(s.holds) > 0 {
			// A handover may have written as far as End.
			if err = s.log.cutBack(max(s.End.Pos, s.heldEnd())); errors.Is(err, fault.Damaged) {
				err = nil // It is no longer than it should be.
			}
		} else if err = l.fs.Remove(s.log.path); err == nil || errors.Is(err, fs.ErrNotExist) {
			s.log.retire()
			return true
		}
		if s.untidy = err != nil; s.untidy {
			l.pool.opts.Log.Warn("cannot remove staged bytes that are no longer needed", "error", err)
		}
		return err == nil && len(s.holds) == 0
	})
}
