package partition

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

const (
	// DefaultReadBytes and ReadBytesMax bound a Read's reply, beyond its first batch.
	DefaultReadBytes = 1 << 20
	ReadBytesMax     = 16 << 20
	// bytesPerRecordGuess keeps a Read of a few records from loading a megabyte.
	bytesPerRecordGuess = 4 << 10
)

// FetchRequest asks for whole batches, as a Kafka consumer does.
type FetchRequest struct {
	Offset     int64
	MaxBytes   int
	AtLeastOne bool // the first batch comes whole, even past MaxBytes
	Committed  bool // stop at the last stable offset, and list aborted transactions
}

// FetchResult is what a fetch found.
type FetchResult struct {
	Ends Ends
	// Data is nil if there is none. The caller releases it.
	Data    *segment.Span
	Aborted []txnindex.Entry
}

// Fetch returns the batches from an offset on, and never waits. Ends is set with an error too.
func (p *Partition) Fetch(req FetchRequest) (FetchResult, error) {
	v := p.show()
	result := FetchResult{Ends: v.Ends}
	if err := p.checkPosition(&v, req.Offset); err != nil {
		return result, err
	}
	r := segment.Range{From: max(req.Offset, v.Ends.Start), To: v.Ends.End(req.Committed),
		MaxBytes: req.MaxBytes, AtLeastOne: req.AtLeastOne, Aborted: req.Committed}
	if r.From >= r.To {
		return result, nil
	}
	span, err := p.log.Read(r)
	if v = p.show(); v.closed || v.Ends.Missed(req.Offset) > 0 { // It was trimmed meanwhile.
		result.Ends, err = v.Ends, p.checkPosition(&v, req.Offset)
	}
	if err != nil || span.Len == 0 {
		span.Release()
		return result, err
	}
	p.bytesOut.Add(int64(span.Len))
	result.Data, result.Aborted = span, span.Aborted
	return result, nil
}

// checkPosition says whether a reader can go on from an offset without missing a record.
func (p *Partition) checkPosition(v *view, offset int64) error {
	switch ends := v.Ends; {
	case v.closed:
		return fault.New(fault.Closed, "%s is closed", p)
	case offset < 0 || offset > max(ends.Next, v.Copy.SourceEnd): // A reader may be ahead of a mirror.
		return fault.New(fault.OffsetOutOfRange, "%s has no offset %d: it starts at %d and ends at %d", p, offset, ends.Start, ends.High)
	case ends.Missed(offset) > 0:
		return fault.New(fault.OffsetOutOfRange, "%s was trimmed past offset %d, so up to %d records were missed; it now starts at %d",
			p, offset, ends.Missed(offset), ends.Start)
	}
	return nil
}

// Read answers the Read message from this replica.
func (p *Partition) Read(ctx context.Context, req *ReadRequest) (*ReadReply, error) {
	var (
		waiter  *Waiter
		timeout <-chan time.Time
	)
	reply := &ReadReply{Next: req.From}
	for leading := p.show().leading; ; {
		v := p.show()
		reply.Ends = v.Ends
		if req.SkipDeleted {
			reply.Next = max(reply.Next, v.Ends.Start)
		}
		if err := cmp.Or(p.checkPosition(&v, reply.Next), ctx.Err()); err != nil {
			return nil, err
		}
		reply.Next = max(reply.Next, v.Ends.Start)
		to := v.Ends.End(!req.Uncommitted)
		if req.To >= 0 {
			to = min(to, req.To)
		}
		switch {
		case reply.Next < to:
			records, next, err := p.readRecords(v.Config, req, reply.Next, to)
			if v = p.show(); v.closed || v.Ends.Missed(reply.Next) > 0 {
				continue // It was trimmed meanwhile, which the next round reports.
			}
			if reply.Records, reply.Next = records, next; err != nil || len(records) > 0 {
				return reply, err
			}
		case req.Wait <= 0 || req.To >= 0 && reply.Next >= req.To || leading && !v.leading:
			return reply, nil
		case waiter == nil: // Look once more, now that no change can be missed.
			waiter = NewWaiter()
			waiter.Watch(p)
			defer waiter.Stop()
			timeout = time.After(req.Wait)
		default:
			select {
			case <-waiter.C:
			case <-ctx.Done():
			case <-timeout:
				return reply, nil
			}
		}
	}
}

// readRecords returns the first of the data records in [from, to), and where the rest begin.
func (p *Partition) readRecords(c *Config, req *ReadRequest, from, to int64) (records []record.Record, next int64, err error) {
	room := min(cmp.Or(max(req.MaxBytes, 0), DefaultReadBytes), ReadBytesMax)
	load, extra := room, max(min(req.FinishBytes, ReadBytesMax)-room, 0)
	if req.MaxRecords > 0 {
		load = min(load, min(req.MaxRecords, room)*bytesPerRecordGuess)
	}
	chunk, err := p.log.ReadBytes(nil, segment.Range{From: from, To: to, MaxBytes: load, AtLeastOne: true, Aborted: !req.Uncommitted})
	if err != nil {
		return nil, from, err
	}
	p.bytesOut.Add(int64(len(chunk.Data)))
	var hidden txnindex.Filter
	hidden.Reset(chunk.Aborted)
	count := 0
	for b := range batch.All(chunk.Data) {
		count += int(b.Count())
	}
	records = slices.Grow(req.Spare[:0], min(count, room/bytesPerRecordMin+1))
	decoder := batch.Decoder{Partition: p.env.Spec.Index, ID: c.idSource()}
	for b := range batch.All(chunk.Data) {
		if hidden.Aborted(b) {
			continue
		}
		if room <= 0 {
			return records, b.BaseOffset(), nil
		}
		kept := len(records)
		if records, err = decoder.Append(records, b); err != nil {
			return nil, from, err
		}
		first := kept
		// cut ends the reply within this batch.
		cut := func(next int64) ([]record.Record, int64, error) {
			if len(records)-first > 2*(kept-first) {
				return detach(records[:kept], first), next, nil
			}
			return records[:kept], next, nil
		}
		for i := kept; i < len(records); i++ {
			r := &records[i]
			switch {
			case r.Offset < from:
				continue
			case r.Offset >= to:
				return cut(to)
			case kept > 0 && (room+extra <= 0 || kept == req.MaxRecords):
				return cut(r.Offset)
			case kept != i:
				records[kept] = *r
			}
			kept++
			room -= recordBytes(r)
		}
		records = records[:kept]
	}
	return records, min(chunk.Next, to), nil
}

// detach copies records, and the bytes of those from first on, so that a reader of many
// partitions does not hold a whole batch of each for the sake of a few records.
func detach(records []record.Record, first int) []record.Record {
	records = slices.Clone(records)
	for i := first; i < len(records); i++ {
		r := &records[i]
		r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
		for j := range r.Headers {
			r.Headers[j].Value = bytes.Clone(r.Headers[j].Value)
		}
	}
	return records
}

// bytesPerRecordMin is what even an empty record counts for in a Read's size.
const bytesPerRecordMin = 8

func recordBytes(r *record.Record) int {
	size := bytesPerRecordMin + len(r.Key) + len(r.Value) + len(r.ID)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// Locate answers the Locate message from this replica.
func (p *Partition) Locate(req *LocateRequest) (*Location, error) {
	v := p.show()
	start, end := v.Ends.Start, v.Ends.End(!req.Uncommitted)
	var (
		found segment.Found
		ok    bool
		err   error
	)
	switch req.Landmark {
	case Earliest:
		return &Location{Found: true, Offset: start, LeaderEpoch: v.epochAt(start), Ends: v.Ends}, nil
	case Latest:
		return &Location{Found: true, Offset: end, LeaderEpoch: v.epochAt(end), Ends: v.Ends}, nil
	case AtTime:
		found, ok, err = p.log.SeekTime(batch.TimeOf(req.Time), start, end)
	case MaxTime:
		found, ok, err = p.log.MaxTime(start, end)
	default:
		err = fault.New(fault.InvalidRequest, "there is no landmark %d", req.Landmark)
	}
	switch {
	case err != nil:
		return nil, err
	case !ok:
		return &Location{Offset: end, LeaderEpoch: -1, Ends: v.Ends}, nil
	}
	return &Location{Found: true, Offset: found.Offset, Time: found.Time.Std(), LeaderEpoch: found.LeaderEpoch, Ends: v.Ends}, nil
}
