package batch

import "github.com/oncelog/oncelog/internal/base/fault"

// Adopt makes a checked data batch of another log fit to store here at the same offsets, without
// the records before from. It names no producer and ends at its last record. It is nil if no record is left.
//
// The result is b, changed in place, unless records had to go. Only then is anything compressed again.
func Adopt(b Batch, from int64) (Batch, error) {
	switch {
	case b.Count() < 0 || b.Count()-1 > b.LastOffsetDelta() || b.Codec() > Zstd:
		return nil, fault.New(fault.CorruptBatch, "the batch at offset %d declares %d records, a last offset delta of %d and %s",
			b.BaseOffset(), b.Count(), b.LastOffsetDelta(), b.Codec())
	case len(b) > BytesMax:
		return nil, fault.New(fault.RecordTooLarge, "the batch at offset %d takes %d bytes, and no batch may take more than %d", b.BaseOffset(), len(b), BytesMax)
	case b.Count() == 0:
		return nil, nil
	}
	before := [HeaderSize]byte(b)
	b.putProducer(NoProducer)
	b.setAttribute(attrDeleteHorizon, false)
	if b.Count() <= b.LastOffsetDelta() || b.BaseOffset() < from {
		first, last, err := b.bounds(from)
		switch {
		case err != nil || first < 0:
			return nil, err
		case b.BaseOffset() < from:
			return b.rebase(first)
		}
		be.PutUint32(b[posLastOffsetDelta:], uint32(last-b.BaseOffset()))
	}
	if before != [HeaderSize]byte(b) {
		b.seal()
	}
	return b, nil
}

// bounds returns the offsets of the first record at or past from, or -1, and of the last record.
func (b Batch) bounds(from int64) (first, last int64, err error) {
	it := getIter()
	defer it.release()
	first, last = -1, b.BaseOffset()-1
	for it.Reset(b); it.Next(); last = it.Offset {
		if it.Offset <= last || it.Offset > b.LastOffset() {
			return 0, 0, fault.New(fault.CorruptBatch, "the batch at offset %d has a record at %d, which is out of order", b.BaseOffset(), it.Offset)
		}
		if first < 0 && it.Offset >= from {
			first = it.Offset
		}
	}
	return first, last, it.Err()
}

// rebase returns a new batch of the records from the one at first on.
func (b Batch) rebase(first int64) (Batch, error) {
	it := getIter()
	defer it.release()
	out := Batch(append(make([]byte, 0, len(b)), b[:HeaderSize]...))
	out.SetBaseOffset(first)
	var count int32
	var delta, maxTime int64
	for it.Reset(b); it.Next(); {
		if it.Offset < first {
			continue
		}
		if delta = it.Offset - first; count == 0 || it.Time.Millis > maxTime {
			maxTime = it.Time.Millis
		}
		size := 1 + varintSize(it.timeDelta) + varintSize(delta) + len(it.payload)
		out = append(appendRecordStart(out, size, it.timeDelta, delta), it.payload...)
		count++
	}
	return finish(out, b.Codec(), count, int32(delta), maxTime), it.Err()
}
