package batch

import (
	"errors"
	"sync"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Summary is what Validate learned about a batch's records.
type Summary struct {
	Count     int32
	MinTime   Time
	MaxTime   Time
	Ascending bool // no record is older than the one before it
	// FirstNullKey is the index of the first record without a key, or -1.
	FirstNullKey int
	// RecordsBytes is the size of the records once decompressed.
	RecordsBytes int
}

// A batch that inflates past ordinaryBytesMax waits for one of a few slots, so
// that many bombs at once take bounded memory and ordinary batches never wait.
const ordinaryBytesMax = 2 << 20

var largeSlots = make(chan struct{}, 2)

// Iters are pooled because passing a record to a callback moves it to the heap.
var iters = sync.Pool{New: func() any { return new(Iter) }}

func getIter() *Iter { return iters.Get().(*Iter) }

func (it *Iter) release() {
	it.Close()
	iters.Put(it)
}

// Validate checks that data is exactly one well-formed batch as a producer may send it.
// It calls visit, unless nil, on each record in the same pass, and returns visit's first
// error. visit must not block, and may see records of a batch that is then refused.
//
// On success data is normalized in place: its base offset is zero, it carries create
// times, and its maximum timestamp is that of its records, which some clients leave unset.
func Validate(data []byte, visit func(*Record) error) (Summary, error) {
	return ValidateUpTo(data, RecordsBytesMax, visit)
}

// ValidateUpTo is Validate with another limit on what a compressed batch inflates to.
func ValidateUpTo(data []byte, inflatedBytesMax int, visit func(*Record) error) (Summary, error) {
	b, err := checkProduced(data)
	if err != nil {
		return Summary{}, err
	}
	b.SetBaseOffset(0)
	// These two are a broker's to set.
	const brokerBits = attrLogAppendTime | attrDeleteHorizon
	if b.attributes()&brokerBits != 0 {
		b.setAttribute(brokerBits, false)
		b.seal()
	}

	it := getIter()
	defer it.release()
	it.reset(b, ordinaryBytesMax)
	if it.err != nil && errors.Is(it.err, fault.RecordTooLarge) {
		largeSlots <- struct{}{}
		defer func() { <-largeSlots }()
		it.reset(b, min(inflatedBytesMax, BytesMax))
	}
	sum, err := summarize(it, visit)
	if err != nil {
		return Summary{}, err
	}
	if b.MaxTimestamp() != sum.MaxTime.Millis {
		be.PutUint64(b[posMaxTimestamp:], uint64(sum.MaxTime.Millis))
		b.seal()
	}
	return sum, nil
}

func checkProduced(data []byte) (Batch, error) {
	if len(data) == 0 {
		return nil, fault.New(fault.InvalidRecord, "there is no record batch; send exactly one for each partition")
	}
	b, err := Check(data)
	switch {
	case err != nil:
		return nil, err
	case len(b) != len(data):
		return nil, fault.New(fault.InvalidRecord, "%d bytes follow the record batch; send exactly one for each partition", len(data)-len(b))
	case b.Control():
		return nil, fault.New(fault.InvalidRecord, "clients may not write control batches")
	case b.Count() < 1:
		return nil, fault.New(fault.InvalidRecord, "the batch declares %d records; it needs at least one", b.Count())
	case b.LastOffsetDelta() != b.Count()-1:
		return nil, fault.New(fault.InvalidRecord, "the batch declares %d records but a last offset delta of %d", b.Count(), b.LastOffsetDelta())
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return nil, fault.New(fault.InvalidRecord, "the batch of producer %d has the negative sequence number %d", b.ProducerID(), b.BaseSequence())
	case b.Transactional() && b.ProducerID() < 0:
		return nil, fault.New(fault.InvalidRecord, "the batch is transactional but has no producer ID")
	}
	return b, nil
}

func summarize(it *Iter, visit func(*Record) error) (Summary, error) {
	sum := Summary{Count: it.left, Ascending: true, FirstNullKey: -1, RecordsBytes: len(it.data)}
	for it.Next() {
		if it.Offset != int64(it.Index) {
			return sum, fault.New(fault.InvalidRecord, "record %d of the batch has offset delta %d; deltas must count up from 0", it.Index, it.Offset)
		}
		switch {
		case it.Index == 0:
			sum.MinTime, sum.MaxTime = it.Time, it.Time
		case !it.Time.Before(sum.MaxTime):
			sum.MaxTime = it.Time
		default:
			sum.Ascending = false
			if it.Time.Before(sum.MinTime) {
				sum.MinTime = it.Time
			}
		}
		if it.Key == nil && sum.FirstNullKey < 0 {
			sum.FirstNullKey = it.Index
		}
		if visit != nil {
			if err := visit(&it.Record); err != nil {
				return sum, err
			}
		} else if it.headerCount == 0 { // Records with headers tend to come together.
			it.skim(&sum)
		}
	}
	return sum, it.Err()
}
