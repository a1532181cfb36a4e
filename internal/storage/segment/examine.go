package segment

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// A stretch between two marks is checked in one read if it is no larger than this.
const stretchBytesMax = 4 << 20

// examination is what reading all of a segment's files showed.
type examination struct {
	view
	holes           []hole
	seekErr, txnErr error
}

// hole is the bytes [from, to) of a segment, which cannot be trusted.
type hole struct {
	from, to int64
	offsets  inspect.Offsets
	cause    error
}

// isDamage tells a file that holds the wrong bytes, or a bad sector, from a failure to look.
func isDamage(err error) bool { return damagedTxnIndex(err) || errors.Is(err, syscall.EIO) }

// examine checks every byte that v's checkpoint state vouches for.
func (v *view) examine(in *inspect.Inspector) (*examination, error) {
	ex := &examination{view: *v}
	in.Files += len(v.appendFiles(nil))
	var marks []Mark
	if v.Indexed > 0 {
		ex.seekErr = ReadSeekIndex(&v.segment.seek, v.segment.seek.path, seekPos(v.Indexed), func(m Mark) error {
			marks = append(marks, m)
			return nil
		})
	}
	ex.txnErr = txnindex.Index{File: &v.segment.txn, Sum: v.Aborts}.Check()
	for _, err := range []error{ex.seekErr, ex.txnErr} {
		if err != nil && !isDamage(err) {
			return nil, err
		}
	}

	var buf []byte
	from := v.first
	for _, to := range slices.Concat(marks, v.Marks, []Mark{v.last}) {
		if to.Pos <= from.Pos || to.Pos > v.last.Pos {
			continue
		}
		var err error
		small := to.Pos-from.Pos <= stretchBytesMax
		if small {
			buf, err = v.readChecked(buf, from, to)
		}
		if !small || isDamage(err) {
			err = ex.findHoles(from, to)
		}
		if err == nil {
			err = in.Read(to.Pos - from.Pos)
		}
		if err != nil {
			return nil, err
		}
		from = to
	}
	return ex, nil
}

// findHoles narrows damage between two marks down to single batches, if the chain proves
// where each batch starts. Otherwise it gives up the whole stretch: hunting for the next
// header could take a batch inside a record's value for a real one.
func (ex *examination) findHoles(from, to Mark) error {
	stretch := ex.view
	stretch.last = to
	end, err := stretch.hop(from, func(Mark, batch.Batch) bool { return true })
	if err == nil && end.Chain != to.Chain {
		err = ex.segment.log.damaged(from.Pos, errChain)
	}
	var holes []hole
	if err == nil {
		err = ex.eachBatch(from.Pos, to.Pos, func(pos int64, b batch.Batch) error {
			if n := len(holes); n > 0 && holes[n-1].to == pos {
				holes[n-1].offsets.To = b.BaseOffset()
			}
			if _, err := batch.Check(b); err != nil {
				holes = append(holes, hole{pos, pos + int64(len(b)), inspect.Offsets{From: b.BaseOffset(), To: to.Offset}, ex.segment.log.damaged(pos, err)})
			}
			return nil
		})
	}
	if isDamage(err) {
		holes, err = []hole{{from.Pos, to.Pos, inspect.Offsets{From: from.Offset, To: to.Offset}, err}}, nil
	}
	for _, h := range holes {
		if n := len(ex.holes); n > 0 && ex.holes[n-1].to == h.from {
			ex.holes[n-1].to, ex.holes[n-1].offsets.To = h.to, h.offsets.To
		} else {
			ex.holes = append(ex.holes, h)
		}
	}
	return err
}

// eachBatch visits the batches in the bytes [from, to), whose lengths have been checked.
func (v *view) eachBatch(from, to int64, visit func(pos int64, b batch.Batch) error) (err error) {
	var buf []byte
	for size := int64(scanBytes); from < to; {
		if buf, err = v.appendBytes(buf[:0], from, min(from+size, to)); err != nil {
			return err
		}
		start := from
		for b := range batch.All(buf) {
			if err := visit(from, b); err != nil {
				return err
			}
			from += int64(len(b))
		}
		if from > start {
			continue
		}
		if start+size >= to {
			return v.segment.log.damaged(from, errCutShort)
		}
		size *= 4
	}
	return nil
}

func (h *hole) report(in *inspect.Inspector, s *segment) *inspect.Finding {
	f := in.Found(s.log.path, h.cause)
	f.Offsets, f.Loss = new(h.offsets), fmt.Sprintf("the records at offsets %d to %d", h.offsets.From, h.offsets.To-1)
	return f
}

// Check reads all of a running log. It reports damaged batches, and rebuilds damaged indexes.
func (l *Log) Check(in *inspect.Inspector) error {
	for offset := int64(0); ; {
		l.mu.Lock()
		i := l.find(offset)
		if i == len(l.segments) {
			l.mu.Unlock()
			return nil
		}
		v := l.fileView(l.segments[i])
		l.mu.Unlock()
		offset = v.End.Offset

		ex, err := v.examine(in)
		if !l.holds(v.segment) {
			continue // Its files were deleted meanwhile, which is not damage.
		}
		if err == nil {
			err = ex.mendIndexes(in)
		}
		if err != nil {
			return err
		}
	}
}

func (l *Log) holds(s *segment) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.segments, s)
}

func (ex *examination) mendIndexes(in *inspect.Inspector) error {
	s := ex.segment
	for i := range ex.holes {
		ex.holes[i].report(in, s)
		ex.noteDamage(ex.holes[i].cause)
	}
	var seekErr, txnErr error
	if ex.seekErr != nil {
		seekErr = ex.rebuildSeekIndex(ex.seekErr)
	}
	if ex.txnErr != nil {
		s.txnChecked.Store(false)
		txnErr = ex.log.checkTxnIndex(s)
	}
	if err := errors.Join(seekErr, txnErr); !errors.Is(err, fault.Damaged) {
		return err
	}
	return nil // The damaged batches that are in the way have been reported.
}
