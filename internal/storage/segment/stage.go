package segment

import (
	"fmt"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

const (
	// batchesPerStageMax batches must make up the least that is staged. References to smaller
	// ones would save too little.
	batchesPerStageMax = 128
	// stagePieceBytes is how much is written before the disk is set to work on it.
	stagePieceBytes = 512 << 10
)

// Plan is batches that are about to be written where Append is expected to put them.
type Plan struct {
	log       *Log
	runs      []*stagedRun
	pieces    []plannedPiece
	edgeBytes int64
}

// stagedRun is batches that lie one after another.
type stagedRun struct {
	hold *hold
	bufs [][]byte // the header and the records of each
}

type plannedPiece struct {
	placement *placement
	entry     *Expected
	batch     batch.Batch
	hold      *hold
	pos       int64
}

// Upcoming is the entries of one write of the journal.
type Upcoming struct {
	Entries []Expected
	// Position is what Release must reach before the staged bytes may change.
	Position uint64
	// Applied is the index of an entry that has been applied, and Next the offset that the log's next record gets.
	Applied uint64
	Next    int64
	// BytesMin is the least that is staged.
	BytesMin int
}

// Plan notes entries, and returns those that are to be staged, or nil. It does no I/O, and must
// not run between Applying and Applied. The caller calls the plan's Write before the next Plan.
func (l *Log) Plan(u Upcoming) *Plan {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return nil
	}
	f := &l.forecast
	f.bytesMin = int64(u.BytesMin)
	applied := max(u.Applied, f.applied)
	l.forget(0, f.before(applied+1))
	stageable, bytes, batches := map[*expectation]*Expected{}, 0, 0
	for i := range u.Entries {
		x := &u.Entries[i]
		if x.Index <= applied {
			continue
		}
		l.forget(f.before(x.Index), len(f.entries))
		e := newExpectation(x)
		if f.entries = append(f.entries, e); !x.Altered && !e.unknown {
			stageable[e], bytes, batches = x, bytes+len(x.Batches), batches+len(e.batches)
		}
	}
	if f.pausedFor > 0 || bytes < u.BytesMin || bytes < batches*(u.BytesMin/batchesPerStageMax) {
		return nil
	}
	// The edges of the least run are a small part of it.
	plan := &Plan{log: l, edgeBytes: min(max(f.bytesMin/32, 1), vfs.BlockBytes)}
	if plan.foresee(applied, max(u.Next, l.end), u.Position, stageable); len(plan.runs) == 0 {
		return nil
	}
	l.staging.Add(1)
	return plan
}

// foresee follows the expected entries from the log's end for as long as it can, and reserves
// the places of the stageable ones.
func (p *Plan) foresee(applied uint64, next int64, position uint64, stageable map[*expectation]*Expected) {
	l := p.log
	at := l.tip()
	for i, e := range l.forecast.entries {
		if e.unknown || e.index != applied+1+uint64(i) {
			return
		}
		x, end := stageable[e], next
		for _, b := range e.batches { // A batch below the end could be given the name of a segment.
			if b.base >= 0 && b.base < end || b.offsets <= 0 {
				return
			}
			if end = max(end, b.base) + b.offsets; end < 0 {
				return
			}
		}
		var rest []byte
		if x != nil {
			rest = x.Batches
		}
		for j := range e.batches {
			b := &e.batches[j]
			base := max(next, b.base)
			at, _ = l.place(at, base, b.size, e.wall, func(s *segment, pos int64) bool { return b.isAt(s, pos, base) })
			if x != nil {
				if at.segment != nil && at.pos < at.segment.heldEnd() {
					// It would lie before older bytes, which failed forecasts have left.
					at = tip{base: base, first: e.wall}
				}
				p.reserve(&at, b, x, rest[:b.size], base, position)
				rest = rest[b.size:]
			}
			at.pos, next = at.pos+b.size, base+b.offsets
		}
		next = max(next, e.next)
	}
}

// isAt reports whether the batch has been staged at a place, with a base offset.
func (b *placement) isAt(s *segment, pos, base int64) bool {
	return b != nil && b.hold != nil && b.hold.durable && !b.hold.released && b.hold.segment == s && b.pos == pos &&
		batch.Batch(b.header[:]).BaseOffset() == base
}

func (p *Plan) reserve(at *tip, b *placement, x *Expected, data batch.Batch, base int64, position uint64) {
	l := p.log
	if at.segment == nil {
		at.segment = l.startSegment(at.base)
	}
	var run *stagedRun
	if n := len(p.runs); n > 0 && p.runs[n-1].hold.segment == at.segment && p.runs[n-1].hold.to == at.pos {
		run = p.runs[n-1]
	} else {
		run = &stagedRun{hold: l.addHold(&hold{segment: at.segment, from: at.pos, position: position, writing: true})}
		p.runs = append(p.runs, run)
	}
	run.hold.to = at.pos + b.size
	b.hold, b.pos = run.hold, at.pos
	run.bufs = append(run.bufs, stamp(&b.header, data, base, int32(x.Term)), data[batch.HeaderSize:])
	p.pieces = append(p.pieces, plannedPiece{b, x, data, run.hold, at.pos})
}

// stamp fills header with b's, as it is stored.
func stamp(header *[batch.HeaderSize]byte, b batch.Batch, base int64, epoch int32) batch.Batch {
	stamped := batch.Batch(header[:])
	copy(stamped, b)
	stamped.SetBaseOffset(base)
	stamped.SetLeaderEpoch(epoch)
	return stamped
}

// Write makes the batches durable, and then sets their entries' references. If it fails it
// sets none, and the entries must be journaled whole. Only a failed sync fails the log.
func (p *Plan) Write() error {
	l := p.log
	defer l.staging.Done()
	err := p.write()
	if err == nil {
		if err = p.sync(); err != nil {
			err = l.fail(err)
		}
	}
	if p.finish(err == nil); err != nil {
		return err
	}
	for _, piece := range p.pieces {
		piece.entry.Reference = piece.appendReference(piece.entry.Reference, p.edgeBytes)
	}
	return nil
}

func (p *Plan) write() error {
	for _, run := range p.runs {
		if err := run.write(); err != nil {
			return err
		}
	}
	return nil
}

func (r *stagedRun) write() error {
	s := r.hold.segment
	h, err := s.log.pinToWrite(!s.named)
	if err != nil {
		return err
	}
	defer s.log.unpin()
	defer s.log.unsynced.Store(true)
	for bufs, pos := r.bufs, r.hold.from; len(bufs) > 0; {
		n, size := 0, int64(0)
		for ; n < len(bufs) && size < stagePieceBytes; n++ {
			size += int64(len(bufs[n]))
		}
		if err := h.WriteVecAt(bufs[:n], pos); err != nil {
			return s.log.failure("write", err)
		}
		if bufs = bufs[n:]; len(bufs) > 0 {
			// A block that is on its way to the disk may hold up the next write to it.
			h.StartWriteback(pos, max((pos+size)&^(vfs.BlockBytes-1)-pos, 1))
		}
		pos += size
	}
	return nil
}

func (p *Plan) sync() error {
	var unnamed []*segment
	for i, run := range p.runs {
		s := run.hold.segment
		if i+1 < len(p.runs) && p.runs[i+1].hold.segment == s {
			continue
		}
		if err := s.log.syncStaged(run.hold.to); err != nil {
			return &ioError{fault.Storage, fmt.Errorf("sync %s: %w", s.log.path, err)}
		}
		if !s.named {
			unnamed = append(unnamed, s)
		}
	}
	if len(unnamed) == 0 {
		return nil
	}
	if err := p.log.syncDirs(syncStagedDir); err != nil {
		return err
	}
	for _, s := range unnamed {
		s.named = true
	}
	return nil
}

// syncStagedDir is a line of its own, so that the power-cut test can show that it is needed.
func syncStagedDir(fsys vfs.FS, dir string) error { return fsys.SyncDir(dir) }

// finish lets Append use the runs, or else gives their space back.
func (p *Plan) finish(durable bool) {
	l := p.log
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range p.runs {
		h := run.hold
		if h.writing, h.durable = false, durable; !durable {
			h.segment.holds = slices.DeleteFunc(h.segment.holds, func(other *hold) bool { return other == h })
		}
	}
	if !durable {
		l.tidy()
		return
	}
	for _, piece := range p.pieces {
		if l.pool.stagedBytes.Add(piece.placement.size); piece.placement.hold == nil { // It was given up meanwhile.
			l.pool.copiedBytes.Add(piece.placement.size)
		}
	}
}
