package segment

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const dir = "data/topics/t-0"

// model is what a log should hold.
type model struct {
	batches []batch.Batch
	aborts  []txnindex.Entry
	end     int64
	open    map[int64]int64 // first offsets of open transactions
}

// harness drives a log and its model together. Its steps return the log's errors.
type harness struct {
	model
	t    testing.TB
	rng  *rand.Rand
	fs   *memfs.FS
	pool *Pool
	log  *Log

	saved      model // as of the last durable checkpoint
	savedState []byte
}

func newHarness(t testing.TB, seed uint64, opts PoolOptions) *harness {
	h := &harness{t: t, rng: rand.New(rand.NewPCG(seed, 0))}
	fs := memfs.New()
	check(t, vfs.MkdirAllSynced(fs, "data"))
	check(t, h.open(fs, opts))
	return h
}

// tiny makes a few small batches fill indexes, buffers and the cache of files.
var tiny = PoolOptions{MarkInterval: 150, OpenFilesMax: 2, BufferBytesMax: 2048, FlushAfter: -1}

// open restores the last durable checkpoint from fs.
func (h *harness) open(fs *memfs.FS, opts PoolOptions) error {
	pool := NewPool(opts)
	log := New(fs, dir, pool)
	h.t.Cleanup(func() { _, _ = log.Close(), pool.Close() })
	h.fs, h.pool, h.log, h.model = fs, pool, log, h.saved.clone()
	log.SetLimits(2000, 0)
	return log.Restore(h.savedState)
}

func (m model) clone() model {
	open := map[int64]int64{}
	for id, first := range m.open {
		open[id] = first
	}
	return model{slices.Clone(m.batches), slices.Clone(m.aborts), m.end, open}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h *harness) append(b batch.Batch) error {
	base := h.end + int64(h.rng.IntN(4)/3*h.rng.IntN(5))
	if err := h.log.Append(b, base, 3, base); err != nil {
		return err
	}
	b.SetBaseOffset(base)
	b.SetLeaderEpoch(3)
	h.batches, h.end = append(h.batches, b), b.NextOffset()
	return nil
}

// write appends data, which may be transactional, or ends a transaction.
func (h *harness) write() error {
	id := h.rng.Int64N(5)
	first, open := h.model.open[id]
	if open && h.rng.IntN(2) == 0 {
		commit := h.rng.IntN(3) == 0
		if err := h.append(batch.BuildMarker(nil, batch.Marker{ProducerID: id, Commit: commit, Timestamp: 1 << 40})); err != nil {
			return err
		}
		if delete(h.model.open, id); commit {
			return nil
		}
		e := txnindex.Entry{ProducerID: id, FirstOffset: first, LastOffset: h.end - 1, LastStableOffset: h.end}
		for _, other := range h.model.open {
			e.LastStableOffset = min(e.LastStableOffset, other)
		}
		h.aborts = append(h.aborts, e)
		return h.log.AppendAbort(e)
	}
	records := make([]record.Record, 1+h.rng.IntN(4))
	for i := range records {
		records[i].Time = time.UnixMilli(h.end/2 + h.rng.Int64N(10)).Add(time.Duration(h.rng.IntN(3)))
		records[i].Value = bytes.Repeat([]byte{'v'}, h.rng.IntN(60))
	}
	opts := batch.Options{Codec: batch.Codec(h.rng.IntN(2)) * batch.Snappy}
	if id > 1 {
		opts.Producer = &batch.Producer{ID: id, Transactional: true}
	}
	err := h.append(batch.Build(nil, records, opts))
	if err == nil && id > 1 && !open {
		h.model.open[id] = h.batches[len(h.batches)-1].BaseOffset()
	}
	return err
}

func (h *harness) writeMany(n int) {
	for range n {
		check(h.t, h.write())
	}
}

func (h *harness) checkpoint() error {
	cp, err := h.log.Checkpoint()
	if err != nil {
		return err
	}
	captured := h.clone()
	if h.rng.IntN(2) == 0 {
		if err := h.write(); err != nil {
			return err
		}
	}
	state, err := cp.Sync()
	if err == nil {
		h.saved, h.savedState = captured, state
	}
	cp.Done(err == nil)
	return err
}

func (h *harness) drop() error {
	if _, err := h.log.DropBefore(h.rng.Int64N(h.end + 2)); err != nil {
		return err
	}
	start := h.end
	if segments := h.log.Segments(); len(segments) > 0 {
		start = segments[0].Base
	}
	h.batches = slices.DeleteFunc(h.batches, func(b batch.Batch) bool { return b.BaseOffset() < start })
	h.aborts = slices.DeleteFunc(h.aborts, func(e txnindex.Entry) bool { return e.LastOffset < start })
	return nil
}

// rewrite merges some sealed segments, leaving out some batches that are not transactional.
func (h *harness) rewrite() error {
	sealed := slices.DeleteFunc(h.log.Segments(), func(s Info) bool { return s.Active })
	if len(sealed) == 0 {
		return nil
	}
	sealed = sealed[h.rng.IntN(len(sealed)):]
	sealed = sealed[:1+h.rng.IntN(len(sealed))]
	w, err := h.log.Rewrite(sealed)
	if err != nil {
		return err
	}
	defer w.Discard()
	var kept []batch.Batch
	for _, b := range h.batches {
		inside := b.BaseOffset() >= sealed[0].Base && b.BaseOffset() < sealed[len(sealed)-1].End
		if inside && !b.Transactional() && h.rng.IntN(2) == 0 {
			continue
		}
		if kept = append(kept, b); !inside {
			continue
		}
		err := w.Append(b)
		if i := slices.IndexFunc(h.aborts, func(e txnindex.Entry) bool { return e.LastOffset == b.BaseOffset() }); i >= 0 && err == nil {
			err = w.AppendAbort(h.aborts[i])
		}
		if err != nil {
			return err
		}
	}
	if _, err = w.Commit(); err == nil {
		h.batches = kept
	}
	return err
}

func (h *harness) step() error {
	switch n := h.rng.IntN(100); {
	case n < 86:
		return h.write()
	case n < 88:
		return h.log.Roll()
	case n < 90:
		return h.drop()
	case n < 93:
		return h.rewrite()
	}
	return h.checkpoint()
}

func (m *model) read(r Range) (data []byte) {
	for _, b := range m.batches {
		if b.LastOffset() < r.From || r.From >= r.To {
			continue
		}
		if b.BaseOffset() >= r.To || len(data)+len(b) > r.MaxBytes && (len(data) > 0 || !r.AtLeastOne) {
			break
		}
		data = append(data, b...)
	}
	return data
}

func (m *model) aborted(from, to int64) (entries []txnindex.Entry) {
	for _, e := range m.aborts {
		if e.LastOffset >= from && e.FirstOffset < to {
			entries = append(entries, e)
		}
	}
	return entries
}

func (m *model) records(from, to int64) (all []Found) {
	var it batch.Iter
	defer it.Close()
	for _, b := range m.batches {
		for it.Reset(b); !b.Control() && it.Next(); {
			if it.Offset >= from && it.Offset < to {
				all = append(all, Found{it.Offset, it.Time, 3})
			}
		}
	}
	return all
}

// compareAll returns how the whole log differs from the model, if it does.
func (h *harness) compareAll() error {
	var got []byte
	if err := h.log.Scan(0, h.end, func(b batch.Batch) error { got = append(got, b...); return nil }); err != nil {
		return err
	}
	if want := h.read(Range{To: h.end, MaxBytes: 1 << 30}); !bytes.Equal(got, want) || h.log.Size() != int64(len(want)) || h.log.End() != h.end {
		return fmt.Errorf("the log has %d bytes and ends at %d; want %d and %d", len(got), h.log.End(), len(want), h.end)
	}
	aborted, err := h.log.Aborted(0, h.end)
	if err == nil && !slices.Equal(aborted, h.aborts) {
		err = fmt.Errorf("aborted: got %v, want %v", aborted, h.aborts)
	}
	return err
}

// compareSome asks the log and the model one random question of each kind.
func (h *harness) compareSome() {
	t := h.t
	r := Range{From: h.rng.Int64N(h.end + 2), MaxBytes: h.rng.IntN(3) * h.rng.IntN(2000), AtLeastOne: h.rng.IntN(2) == 0, Aborted: true}
	r.To = min(r.From+h.rng.Int64N(h.end+2), h.end)
	want := h.read(r)
	checkRead := func(how string, got []byte, next int64, aborted []txnindex.Entry) {
		rest := h.read(Range{From: next, To: r.To, MaxBytes: 1 << 30})
		if !bytes.HasPrefix(want, got) || len(got) == 0 && len(want) > 0 || !bytes.Equal(slices.Concat(got, rest), h.read(Range{From: r.From, To: r.To, MaxBytes: 1 << 30})) {
			t.Fatalf("%s %+v: got %d bytes and next %d, want %d bytes", how, r, len(got), next, len(want))
		}
		if len(got) == 0 && len(rest) == 0 && next < r.To {
			t.Fatalf("%s %+v: stuck at %d", how, r, next)
		}
		if want := h.aborted(r.From, next); len(got) > 0 && !slices.Equal(aborted, want) {
			t.Fatalf("%s %+v: got aborted %v, want %v", how, r, aborted, want)
		}
	}
	span, err := h.log.Read(r)
	check(t, err)
	got, err := span.AppendTo(nil)
	check(t, err)
	checkRead("Read", got, span.Next, span.Aborted)
	if len(got) != span.Len || len(got) < len(want) && len(span.Parts) < spanPartsMax {
		t.Fatalf("Read %+v: got %d bytes of %d", r, len(got), len(want))
	}
	span.Release()
	chunk, err := h.log.ReadBytes(nil, r)
	check(t, err)
	checkRead("ReadBytes", chunk.Data, chunk.Next, chunk.Aborted)

	if n, err := h.log.BytesFrom(r.From); err != nil || int(n) != len(h.read(Range{From: r.From, To: h.end, MaxBytes: 1 << 30})) {
		t.Fatalf("BytesFrom %d: got %d, %v", r.From, n, err)
	}

	at := batch.Time{Millis: h.rng.Int64N(h.end/2 + 12), Nanos: h.rng.Int32N(4)}
	var first, newest Found
	records := h.records(r.From, r.To)
	for i, f := range slices.Backward(records) {
		if !f.Time.Before(at) {
			first = f
		}
		if i == len(records)-1 || f.Time.Millis >= newest.Time.Millis {
			newest = f
		}
	}
	if got, ok, err := h.log.SeekTime(at, r.From, r.To); err != nil || got != first || ok != (first != Found{}) {
		t.Fatalf("SeekTime %v in %+v: got %v, %v; want %v", at, r, got, err, first)
	}
	if got, ok, err := h.log.MaxTime(r.From, r.To); err != nil || got != newest || ok != (len(records) > 0) {
		t.Fatalf("MaxTime in %+v: got %v, %v; want %v", r, got, err, newest)
	}
}
