package txnindex

import (
	"cmp"
	"slices"

	"github.com/oncelog/oncelog/internal/storage/batch"
)

// Filter tells which batches belong to aborted transactions. The zero value hides nothing.
type Filter struct {
	entries []Entry // by producer, then by offset
}

// Reset sets the aborted transactions, which must be all that overlap the batches to come.
func (f *Filter) Reset(aborted []Entry) {
	f.entries = append(f.entries[:0], aborted...)
	slices.SortFunc(f.entries, compare)
}

func compare(a, b Entry) int {
	return cmp.Or(cmp.Compare(a.ProducerID, b.ProducerID), cmp.Compare(a.LastOffset, b.LastOffset))
}

// Find returns the aborted transaction that b is part of, or is the marker of.
func (f *Filter) Find(b batch.Batch) (Entry, bool) {
	if len(f.entries) == 0 || !b.Transactional() {
		return Entry{}, false
	}
	i, _ := slices.BinarySearchFunc(f.entries, Entry{ProducerID: b.ProducerID(), LastOffset: b.BaseOffset()}, compare)
	if i == len(f.entries) || f.entries[i].ProducerID != b.ProducerID() || f.entries[i].FirstOffset > b.BaseOffset() {
		return Entry{}, false
	}
	return f.entries[i], true
}

// Aborted reports whether b is part of an aborted transaction, or is its marker.
func (f *Filter) Aborted(b batch.Batch) bool {
	_, ok := f.Find(b)
	return ok
}

// Tracker derives an index from a log's batches. The zero value is ready for the log's first batch.
type Tracker struct {
	open map[int64]int64 // the first offset of each producer's open transaction
}

// Observe takes the log's next batch. For the abort marker of a transaction that
// has a stored batch, it returns the entry.
func (t *Tracker) Observe(b batch.Batch) (e Entry, aborted bool, err error) {
	if !b.Transactional() {
		return Entry{}, false, nil
	}
	first, open := t.open[b.ProducerID()]
	if !b.Control() {
		if t.open == nil {
			t.open = map[int64]int64{}
		}
		if !open {
			t.open[b.ProducerID()] = b.BaseOffset()
		}
		return Entry{}, false, nil
	}
	delete(t.open, b.ProducerID())
	marker, err := b.Marker()
	if err != nil || marker.Commit || !open {
		return Entry{}, false, err
	}
	e = Entry{ProducerID: b.ProducerID(), FirstOffset: first, LastOffset: b.BaseOffset(), LastStableOffset: b.NextOffset()}
	for _, other := range t.open {
		e.LastStableOffset = min(e.LastStableOffset, other)
	}
	return e, true, nil
}
