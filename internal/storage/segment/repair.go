package segment

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// fillerProducer writes the markers that stand in for lost records. No real producer has the ID.
const fillerProducer = math.MaxInt64

// Verify checks the files that a checkpoint's state lists, in a log that is not open.
//
// In a repair it also writes, beside each damaged segment, a copy without the damage, and
// returns the state that lists the copies; it returns nil if there was nothing to mend. The
// old files stay until that state is restored. ends are the offsets that readers may have
// been told the log ends at: if the record before one is lost, a marker takes its place.
func Verify(in *inspect.Inspector, dir string, data []byte, ends []int64) (repaired []byte, err error) {
	st, err := decodeState(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	pool := NewPool(PoolOptions{FlushAfter: -1, OpenFilesMax: 16, ReadOnly: !in.Repair})
	defer pool.Close()
	l := New(in.FS, dir, pool)
	defer l.Close()

	r := &repair{in: in, ends: ends}
	before := len(in.Findings)
	var all []*examination
	for _, v := range l.load(st) {
		ex, err := v.examine(in)
		if err == nil {
			err = r.report(ex)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, ex)
	}
	if !in.Repair || len(in.Findings) == before {
		return nil, nil
	}
	for _, ex := range all {
		if err := r.mend(ex); err != nil {
			return nil, err
		}
	}
	cp, err := l.Checkpoint()
	if err != nil {
		return nil, err
	}
	return cp.Sync()
}

// repair mends a log's segments, oldest first.
type repair struct {
	in   *inspect.Inspector
	ends []int64
	// tracker is set if some transaction index has to be derived again, and then sees every batch.
	tracker *txnindex.Tracker
	epoch   int32 // of the last batch copied
}

func (r *repair) report(ex *examination) error {
	s := ex.segment
	if ex.seekErr != nil {
		r.in.Found(s.seek.path, ex.seekErr)
	}
	if ex.txnErr != nil {
		r.tracker = new(txnindex.Tracker)
		if f := r.in.Found(s.txn.path, ex.txnErr); len(ex.holes) > 0 {
			f.Loss = "whether the transactions with markers among this segment's lost offsets were aborted"
		}
	}
	for _, h := range ex.holes {
		if f := h.report(r.in, s); r.in.Repair {
			if err := r.in.SetAside(f, h.from, h.to); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *repair) mend(ex *examination) error {
	if len(ex.holes) > 0 || ex.txnErr != nil {
		return r.rewrite(ex)
	}
	if ex.seekErr != nil {
		if err := ex.rebuildSeekIndex(ex.seekErr); err != nil {
			return err
		}
	}
	if r.tracker == nil {
		return nil
	}
	return ex.eachBatch(0, ex.End.Pos, func(_ int64, b batch.Batch) error {
		_, _, err := r.tracker.Observe(b)
		return err
	})
}

func (r *repair) rewrite(ex *examination) (err error) {
	var aborts []txnindex.Entry
	if ex.txnErr == nil {
		if aborts, _, err = (txnindex.Index{File: &ex.segment.txn, Sum: ex.Aborts}).Collect(nil, 0, math.MaxInt64); err != nil {
			return err
		}
	}
	ex.segment.Active = false
	w, err := ex.log.Rewrite([]Info{ex.info()})
	if err != nil {
		return err
	}
	defer w.Discard()

	keep := func(_ int64, b batch.Batch) error {
		if err := w.Append(b); err != nil {
			return err
		}
		r.epoch = b.LeaderEpoch()
		if r.tracker != nil {
			if e, aborted, err := r.tracker.Observe(b); err != nil {
				return err
			} else if aborted && ex.txnErr != nil {
				aborts = append(aborts, e)
			}
		}
		if len(aborts) == 0 || aborts[0].LastOffset != b.BaseOffset() {
			return nil
		}
		e := aborts[0]
		aborts = aborts[1:]
		return w.AppendAbort(e)
	}
	pos := int64(0)
	for _, h := range ex.holes {
		if err := ex.eachBatch(pos, h.from, keep); err != nil {
			return err
		}
		for _, b := range r.replacementMarkers(h.offsets, aborts, time.Unix(0, ex.LastAppend)) {
			if err := keep(0, b); err != nil {
				return err
			}
		}
		pos = h.to
	}
	if err := ex.eachBatch(pos, ex.End.Pos, keep); err != nil {
		return err
	}
	_, err = w.Commit()
	return err
}

// replacementMarkers returns the markers that must exist among lost offsets: the abort markers, without
// which readers would hide their producers' later commits, and one before each end.
func (r *repair) replacementMarkers(lost inspect.Offsets, aborts []txnindex.Entry, at time.Time) (markers []batch.Batch) {
	add := func(offset int64, m batch.Marker) {
		taken := slices.ContainsFunc(markers, func(b batch.Batch) bool { return b.BaseOffset() == offset })
		if offset >= lost.From && offset < lost.To && !taken {
			m.Timestamp = at.UnixMilli()
			b := batch.BuildMarker(nil, m)
			b.SetBaseOffset(offset)
			b.SetLeaderEpoch(r.epoch)
			markers = append(markers, b)
		}
	}
	for _, e := range aborts {
		add(e.LastOffset, batch.Marker{ProducerID: e.ProducerID})
	}
	for _, end := range r.ends {
		add(end-1, batch.Marker{ProducerID: fillerProducer, Commit: true})
	}
	slices.SortFunc(markers, func(a, b batch.Batch) int { return cmp.Compare(a.BaseOffset(), b.BaseOffset()) })
	return markers
}
