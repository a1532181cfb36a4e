package partition

import (
	"context"
	"math"

	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// The questions about which offsets hold data records.

// A scan starts with a small read, since most end at once, and doubles it up to a limit.
const scanBytesMin, scanBytesMax = 8 << 10, 1 << 20

// eachRun calls visit on the runs of offsets in [from, to) that hold data records, in order,
// until it returns false. With committed, aborted records are not data.
func (p *Partition) eachRun(ctx context.Context, v *view, from, to int64, committed bool, visit func(from, to int64) bool) error {
	from, to = max(from, v.Ends.Start), min(to, v.Ends.High)
	sparseTo := min(to, v.DenseFrom)
	if v.Compacted {
		sparseTo = to
	}
	var (
		buf    []byte
		hidden txnindex.Filter
		it     batch.Iter
	)
	defer it.Close()
	clipped := func(lo, hi int64) bool {
		lo, hi = max(lo, from), min(hi, sparseTo)
		return lo >= hi || visit(lo, hi)
	}
	for size := scanBytesMin; from < sparseTo; size = min(2*size, scanBytesMax) {
		if err := ctx.Err(); err != nil {
			return err
		}
		chunk, err := p.log.ReadBytes(buf, segment.Range{From: from, To: sparseTo, MaxBytes: size, AtLeastOne: true, Aborted: committed})
		if err != nil {
			return err
		}
		hidden.Reset(chunk.Aborted)
		for b := range batch.All(chunk.Data) {
			switch {
			case b.Control() || hidden.Aborted(b):
			case b.Count() == b.LastOffsetDelta()+1:
				if !clipped(b.BaseOffset(), b.NextOffset()) {
					return nil
				}
			default:
				for it.Reset(b); it.Next(); {
					if !clipped(it.Offset, it.Offset+1) {
						return nil
					}
				}
				if it.Err() != nil {
					return it.Err()
				}
			}
		}
		buf, from = chunk.Buffer, min(chunk.Next, sparseTo)
	}
	if from < to {
		visit(from, to)
	}
	return nil
}

// skipForward returns the position after up to count data records in [from, to), and how many it passed.
func (p *Partition) skipForward(ctx context.Context, v *view, from, to, count int64, committed bool) (*SkipReply, error) {
	reply := &SkipReply{Offset: from}
	err := p.eachRun(ctx, v, from, to, committed, func(lo, hi int64) bool {
		n := min(hi-lo, count-reply.Skipped)
		reply.Offset, reply.Skipped = lo+n, reply.Skipped+n
		return reply.Skipped < count
	})
	return reply, err
}

// skipBack returns the offset of the count'th data record before an offset, or of the first
// if there are fewer, and how many that is. It looks in ever larger steps.
func (p *Partition) skipBack(ctx context.Context, v *view, before, count int64, committed bool) (*SkipReply, error) {
	reply := &SkipReply{Offset: before}
	for to, step := before, min(count, before); to > v.Ends.Start && reply.Skipped < count; step *= 2 {
		from := max(to-step, v.Ends.Start)
		all, err := p.skipForward(ctx, v, from, to, math.MaxInt64, committed)
		if err != nil {
			return nil, err
		}
		if wanted := min(all.Skipped, count-reply.Skipped); wanted > 0 {
			first, err := p.skipForward(ctx, v, from, to, all.Skipped-wanted+1, committed)
			if err != nil {
				return nil, err
			}
			reply.Offset, reply.Skipped = first.Offset-1, reply.Skipped+wanted
		}
		to = from
	}
	return reply, nil
}

// Skip answers the Skip message from this replica.
func (p *Partition) Skip(ctx context.Context, req *SkipRequest) (reply *SkipReply, err error) {
	v := p.show()
	end := v.Ends.End(!req.Uncommitted)
	if req.Count < 0 {
		return p.skipBack(ctx, &v, max(min(req.From, end), v.Ends.Start), -max(req.Count, -math.MaxInt64), !req.Uncommitted)
	}
	if err = p.checkPosition(&v, req.From); err == nil {
		reply, err = p.skipForward(ctx, &v, req.From, end, req.Count, !req.Uncommitted)
	}
	if err != nil {
		return nil, err
	}
	v = p.show()
	return reply, p.checkPosition(&v, req.From)
}

// NextData answers the NextData message from this replica. Rising offsets cost one pass.
func (p *Partition) NextData(ctx context.Context, req *Offsets) (*Offsets, error) {
	v := p.show()
	next, err := p.nextData(ctx, &v, req.Offsets)
	if err != nil {
		return nil, err
	}
	// A segment that was trimmed during the pass looked like a gap.
	v.Ends = p.Ends()
	for i, offset := range req.Offsets {
		if v.Ends.Missed(offset) > 0 {
			next[i] = offset
		}
	}
	return &Offsets{Offsets: next, Ends: v.Ends}, nil
}

func (p *Partition) nextData(ctx context.Context, v *view, offsets []int64) ([]int64, error) {
	const nearOffsets = 1024 // Reading on this far is cheaper than seeking.
	next := make([]int64, 0, len(offsets))
	for len(next) < len(offsets) {
		floor, ended := offsets[len(next)], true
		err := p.eachRun(ctx, v, floor, v.Ends.Stable, true, func(lo, hi int64) bool {
			for len(next) < len(offsets) {
				offset := offsets[len(next)]
				if offset < floor || offset >= hi+nearOffsets {
					break
				}
				if offset >= hi {
					floor = hi
					return true
				}
				next = append(next, max(offset, lo))
			}
			ended = false
			return false
		})
		if err != nil {
			return nil, err
		}
		for ended && len(next) < len(offsets) && offsets[len(next)] >= floor {
			next = append(next, max(offsets[len(next)], v.Ends.Stable))
		}
	}
	return next, nil
}

// Backlog answers the Backlog message from this replica.
func (p *Partition) Backlog(ctx context.Context, req *BacklogRequest) (*BacklogReply, error) {
	v := p.show()
	reply := &BacklogReply{Ends: v.Ends}
	for _, span := range req.Spans {
		from, to := max(span.From, v.Ends.Start), v.Ends.Stable
		if span.To >= 0 {
			to = min(to, span.To)
		}
		records, err := p.countCommitted(ctx, &v, from, to)
		if err != nil {
			return nil, err
		}
		if records == 0 {
			continue
		}
		bytes, err := p.bytesBetween(from, to)
		if err != nil {
			return nil, err
		}
		reply.Records, reply.Bytes = reply.Records+records, reply.Bytes+bytes
	}
	return reply, nil
}

// countCommitted counts the committed records in [from, to). It reads only the segments
// at the two ends, and those that an aborted transaction reaches into.
func (p *Partition) countCommitted(ctx context.Context, v *view, from, to int64) (records int64, err error) {
	readTo := func(end int64) error {
		counted, err := p.skipForward(ctx, v, from, end, math.MaxInt64, true)
		records += counted.Skipped
		return err
	}
	for _, s := range p.log.Segments() {
		if s.Base < from || s.End > to || !v.Compacted && s.Base >= v.DenseFrom {
			continue
		}
		aborted, err := p.log.Aborted(s.Base, s.End)
		if err == nil && len(aborted) == 0 {
			err = readTo(s.Base)
			records, from = records+s.Records, s.End
		}
		if err != nil {
			return 0, err
		}
	}
	err = readTo(to)
	return records, err
}

func (p *Partition) bytesBetween(from, to int64) (int64, error) {
	// In this order, an append between the two can only add to the result.
	beyond, err := p.log.BytesFrom(to)
	if err != nil {
		return 0, err
	}
	bytes, err := p.log.BytesFrom(from)
	return max(0, bytes-beyond), err
}
