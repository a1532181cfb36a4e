package batch

import "math"

// Filter returns b without the records that keep refuses. keep sees each record once,
// in order. The others keep their offsets: the base offset stays, and the last offset is
// cut back to the last record kept, so that no batch ends in a gap.
//
// The result is b itself if all are kept and nil if none is, since no reader may be sent
// an empty batch. Otherwise it is built over the contents of scratch, which may be nil.
func Filter(scratch []byte, b Batch, keep func(*Record) bool) (Batch, error) {
	return filter(scratch, b, keep, false)
}

// FilterDense is Filter, except that the records kept are numbered afresh from the base
// offset, so that those removed use no offset.
func FilterDense(scratch []byte, b Batch, keep func(*Record) bool) (Batch, error) {
	return filter(scratch, b, keep, true)
}

func filter(scratch []byte, b Batch, keep func(*Record) bool, dense bool) (Batch, error) {
	it := getIter()
	defer it.release()
	it.Reset(b)
	records := it.data

	var (
		out       []byte // nil until a record is removed
		count     int32
		lastDelta int64
		maxTime   int64 = math.MinInt64
	)
	for it.Next() {
		if !keep(&it.Record) {
			if out == nil {
				before := records[:len(records)-len(it.data)-len(it.raw)]
				out = append(append(scratch[:0], b[:HeaderSize]...), before...)
			}
			continue
		}
		lastDelta = it.Offset - it.baseOffset
		switch {
		case out == nil:
		case dense:
			lastDelta = int64(count)
			size := 1 + varintSize(it.timeDelta) + varintSize(lastDelta) + len(it.payload)
			out = append(appendRecordStart(out, size, it.timeDelta, lastDelta), it.payload...)
		default:
			out = append(out, it.raw...)
		}
		count++
		maxTime = max(maxTime, it.Time.Millis)
	}
	switch {
	case it.Err() != nil || count == 0:
		return nil, it.Err()
	case out == nil:
		return b, nil
	}
	return finish(out, b.Codec(), count, int32(lastDelta), maxTime), nil
}

// Recompress returns b with its records in another codec, as compression.type asks.
// The result is b itself if that is its codec already, and is otherwise built over scratch.
func Recompress(scratch []byte, b Batch, codec Codec) (Batch, error) {
	if b.Codec() == codec {
		return b, nil
	}
	var it Iter
	defer it.Close()
	if it.Reset(b); it.Err() != nil {
		return nil, it.Err()
	}
	out := append(append(scratch[:0], b[:HeaderSize]...), it.data...)
	return finish(out, codec, b.Count(), b.LastOffsetDelta(), b.MaxTimestamp()), nil
}
