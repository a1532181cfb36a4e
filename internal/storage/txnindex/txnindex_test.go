package txnindex

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

func TestEntryHasKafkasLayout(t *testing.T) {
	const want = "0000" + "0000000000000007" + "0000000000000010" + "0000000000000020" + "0000000000000018"
	e := Entry{ProducerID: 7, FirstOffset: 16, LastOffset: 32, LastStableOffset: 24}
	data := e.Append(nil)
	if back, err := Decode(data); hex.EncodeToString(data) != want || back != e || err != nil {
		t.Fatalf("got %x, read as %+v, %v", data, back, err)
	}
}

func TestEveryRangeHidesExactlyTheAbortedBatches(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var (
		log     []batch.Batch
		aborted = map[int]bool{}
		open    = map[int64][]int{}
		tracker Tracker
		file    []byte
	)
	for offset := range 3000 {
		id := rng.Int64N(4)
		b := batch.Build(nil, []record.Record{{}}, batch.Options{Producer: &batch.Producer{ID: id, Transactional: true}})
		if open[id] = append(open[id], offset); len(open[id]) > 1 && rng.IntN(3) == 0 {
			commit := rng.IntN(2) == 0
			b = batch.BuildMarker(nil, batch.Marker{ProducerID: id, Commit: commit})
			for _, member := range open[id] {
				aborted[member] = !commit
			}
			delete(open, id)
		}
		b.SetBaseOffset(int64(offset))
		log = append(log, b)
		if e, ok, err := tracker.Observe(b); err != nil {
			t.Fatal(err)
		} else if ok {
			file = e.Append(file)
		}
	}
	index := Index{File: bytes.NewReader(file), Sum: Sum{}.Add(file)}
	if err := index.Check(); err != nil || index.Sum.Count < 2*entriesPerRead {
		t.Fatalf("%d entries: %v", index.Sum.Count, err)
	}
	var filter Filter
	for from := range len(log) - 20 {
		to := from + 1 + rng.IntN(20)
		entries, done, err := index.Collect(nil, int64(from), int64(to))
		if err != nil || from < 2000 && !done {
			t.Fatalf("[%d, %d): done is %v, %v", from, to, done, err)
		}
		filter.Reset(entries)
		for offset := from; offset < to; offset++ {
			if filter.Aborted(log[offset]) != aborted[offset] {
				t.Fatalf("[%d, %d): offset %d is misjudged by %v", from, to, offset, entries)
			}
		}
	}

	file[100] ^= 1
	for _, damaged := range [][]byte{file, file[:50]} {
		if err := (Index{File: bytes.NewReader(damaged), Sum: index.Sum}).Check(); !errors.Is(err, ErrInvalid) {
			t.Errorf("damage gave %v", err)
		}
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(Entry{ProducerID: 1, FirstOffset: 2, LastOffset: 3, LastStableOffset: 4}.Append(nil), int64(0), int64(9))
	f.Fuzz(func(t *testing.T, data []byte, from, to int64) {
		entries, _, _ := Index{File: bytes.NewReader(data), Sum: Sum{}.Add(data)}.Collect(nil, from, to)
		if slices.ContainsFunc(entries, func(e Entry) bool { return !bytes.Contains(data, e.Append(nil)) }) {
			t.Fatalf("invented one of %v", entries)
		}
	})
}
