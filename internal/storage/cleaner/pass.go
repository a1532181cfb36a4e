package cleaner

import (
	"context"

	"github.com/oncelog/oncelog/internal/storage/batch"
)

// pass decides what stays of each batch, from the start of the log on.
type pass struct {
	*job
	// end is the offset from which everything stays.
	end int64
	// keys is nil when only the records below the log start are to go.
	keys *keyMap
	// unmarked holds the producers that have had a record kept since their last marker.
	unmarked map[int64]bool
	scratch  []byte

	sawTombstone, sawMarker bool // that no earlier pass has seen
}

// sift returns what stays of b, or nil.
func (p *pass) sift(b batch.Batch, aborted bool) (kept batch.Batch, err error) {
	switch {
	case b.LastOffset() < p.Start:
		return nil, nil
	case b.BaseOffset() >= p.end:
		return b, nil
	case b.Control():
		if p.keepMarker(b) {
			return b, nil
		}
		return nil, nil
	}
	kept, err = batch.Filter(p.scratch, b, func(r *batch.Record) bool { return p.keepRecord(r, aborted) })
	if kept != nil && kept.Count() < b.Count() {
		p.scratch = kept
	}
	if kept != nil && b.Transactional() && p.keys != nil {
		p.unmarked[b.ProducerID()] = true
	}
	return kept, err
}

// last reports whether a record may be the one that a reader of committed data ends on.
func (p *pass) last(offset int64) bool { return offset >= p.Stable-1 }

func (p *pass) keepRecord(r *batch.Record, aborted bool) bool {
	switch {
	case r.Offset < p.Start:
		return false
	case r.Offset >= p.end:
		return true
	case aborted:
		return p.last(r.Offset)
	case r.Key == nil:
		return true // It dates from before the topic was compacted, and nothing supersedes it.
	case p.keys.superseded(r.Key, r.Offset):
		return false
	case r.Value != nil:
		return true
	}
	p.sawTombstone = p.sawTombstone || r.Offset >= p.Clean
	return !p.drop(r.Offset)
}

func (p *pass) keepMarker(b batch.Batch) bool {
	p.sawMarker = p.sawMarker || b.BaseOffset() >= p.Clean
	needed := p.unmarked[b.ProducerID()]
	delete(p.unmarked, b.ProducerID())
	return needed || !p.drop(b.BaseOffset())
}

// drop reports whether the tombstone or marker at offset has been kept long enough, and notes it if so.
func (p *pass) drop(offset int64) bool {
	if offset >= p.progress.Expired || p.last(offset) {
		return false
	}
	p.progress.Dropped = max(p.progress.Dropped, offset+1)
	return true
}

// rewrite sifts every segment that starts below end, and swaps in what changes.
func (p *pass) rewrite(ctx context.Context) error {
	out := output{pass: p}
	defer out.discard()
	for _, s := range p.Log.Segments() {
		if s.Active || s.Base >= p.end {
			break
		}
		if err := out.add(ctx, s); err != nil {
			return err
		}
	}
	return out.commit(ctx)
}
