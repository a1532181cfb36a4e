package cleaner

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

const plain = -1 // the producer ID of a write outside any transaction

// written is a record or marker as it was appended.
type written struct {
	offset   int64
	key      string
	value    string // empty for a tombstone
	producer int64
	marker   bool
	open     bool
	aborted  bool
}

// history is all that was ever appended to a log.
type history struct {
	all   []written
	start int64
	next  int64
}

// stable is one past the last record or marker before the first open transaction.
func (h *history) stable() int64 {
	end := h.start
	for _, w := range h.all {
		if w.open {
			break
		}
		end = max(end, w.offset+1)
	}
	return end
}

// replica plays a partition: it appends to a log, and keeps the history.
type replica struct {
	history
	t        testing.TB
	rng      *rand.Rand
	settings settings.Topic
	now      time.Time
	fs       *memfs.FS
	log      *segment.Log
	cleaner  *Cleaner

	saved      history
	savedState []byte
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newReplica(t testing.TB, memory int64, values settings.Values) *replica {
	r := &replica{t: t, rng: rand.New(rand.NewPCG(1, 1)), now: time.Unix(1e9, 0), fs: memfs.New()}
	var err error
	r.settings, err = settings.ParseTopic(settings.Values{"cleanup.policy": "compact"}, values)
	check(t, err)
	r.cleaner = New(Options{MemoryBytes: memory, Now: func() time.Time { return r.now }})
	r.log, err = r.restore(r.fs)
	check(t, err)
	return r
}

func (r *replica) restore(fs vfs.FS) (*segment.Log, error) {
	log := segment.New(fs, "topics/t-0", segment.NewPool(segment.PoolOptions{FlushAfter: -1, MarkInterval: 200}))
	log.SetLimits(r.settings.SegmentBytes, 0)
	return log, log.Restore(r.savedState)
}

func (r *replica) checkpoint() {
	cp, err := r.log.Checkpoint()
	check(r.t, err)
	state, err := cp.Sync()
	check(r.t, err)
	r.savedState, r.saved = state, history{slices.Clone(r.all), r.start, r.next}
	cp.Done(true)
}

func (r *replica) target() Target {
	return Target{Log: r.log, Settings: &r.settings, Start: r.start, Stable: r.stable()}
}

func (r *replica) clean(force bool) Result {
	result, err := r.cleaner.run(r.t.Context(), r.target(), func(context.Context) error { r.checkpoint(); return nil }, force)
	check(r.t, err)
	return result
}

// put appends one batch. Each pair is "key=value", or "key=" for a tombstone.
func (r *replica) put(producer int64, pairs ...string) {
	records := make([]record.Record, len(pairs))
	for i, pair := range pairs {
		w := written{offset: r.next + int64(i), key: pair[:1], value: pair[2:], producer: producer, open: producer != plain}
		if records[i].Key = []byte(w.key); w.value != "" {
			records[i].Value = []byte(w.value)
		}
		r.all = append(r.all, w)
	}
	b := batch.Build(nil, records, batch.Options{
		Now: r.now, Codec: batch.Codec(r.rng.IntN(2)) * batch.Snappy,
		Producer: &batch.Producer{ID: producer, Transactional: producer != plain},
	})
	check(r.t, r.log.Append(b, r.next, 0, r.now.UnixNano()))
	r.next += int64(len(pairs))
}

// end appends the producer's marker.
func (r *replica) end(producer int64, commit bool) {
	check(r.t, r.log.Append(batch.BuildMarker(nil, batch.Marker{ProducerID: producer, Commit: commit}), r.next, 0, r.now.UnixNano()))
	e := txnindex.Entry{ProducerID: producer, FirstOffset: r.next, LastOffset: r.next, LastStableOffset: r.next + 1}
	for i := range r.all {
		switch w := &r.all[i]; {
		case w.open && w.producer == producer:
			w.open, w.aborted, e.FirstOffset = false, !commit, min(e.FirstOffset, w.offset)
		case w.open:
			e.LastStableOffset = min(e.LastStableOffset, w.offset)
		}
	}
	if !commit && e.FirstOffset < e.LastOffset {
		check(r.t, r.log.AppendAbort(e))
	}
	r.all = append(r.all, written{offset: r.next, producer: producer, marker: true})
	r.next++
}

// read returns what a log holds from start on, judging transactions as Kafka's consumers do:
// a producer counts as aborted from an entry's first offset until its next abort marker.
func read(log *segment.Log, start int64) (all []written, err error) {
	var it batch.Iter
	defer it.Close()
	for from := start; from < log.End(); {
		chunk, err := log.ReadBytes(nil, segment.Range{From: from, To: log.End(), MaxBytes: 400, AtLeastOne: true, Aborted: true})
		if err != nil {
			return nil, err
		}
		aborting := map[int64]bool{}
		for b := range batch.All(chunk.Data) {
			chunk.Aborted = slices.DeleteFunc(chunk.Aborted, func(e txnindex.Entry) bool {
				aborting[e.ProducerID] = aborting[e.ProducerID] || e.FirstOffset <= b.LastOffset()
				return e.FirstOffset <= b.LastOffset()
			})
			if m, err := b.Marker(); err == nil && !m.Commit {
				delete(aborting, m.ProducerID)
			}
			for it.Reset(b); it.Next(); {
				w := written{offset: it.Offset, producer: b.ProducerID(), marker: b.Control()}
				if !w.marker {
					w.key, w.value, w.aborted = string(it.Key), string(it.Value), aborting[w.producer]
				}
				if it.Offset >= from {
					all = append(all, w)
				}
			}
			if it.Err() != nil || it.Offset != b.LastOffset() {
				return nil, fmt.Errorf("the batch at %d ends in a gap: %w", b.BaseOffset(), it.Err())
			}
		}
		from = chunk.Next
	}
	return all, nil
}

// String lists the log's contents as offset:key=value, with # for a marker.
func (r *replica) String() string {
	all, err := read(r.log, 0)
	check(r.t, err)
	var words []string
	for _, w := range all {
		if w.marker {
			words = append(words, fmt.Sprintf("%d:#", w.offset))
		} else {
			words = append(words, fmt.Sprintf("%d:%s=%s", w.offset, w.key, w.value))
		}
	}
	return fmt.Sprint(words)
}

func (r *replica) expect(want string) {
	r.t.Helper()
	if got := r.String(); got != "["+want+"]" {
		r.t.Fatalf("the log has %s, want [%s]", got, want)
	}
}

// table is what a reader of committed data makes of records.
func table(all []written, start, stable int64) map[string]string {
	values := map[string]string{}
	for _, w := range all {
		if w.offset >= start && w.offset < stable && !w.marker && !w.aborted {
			if values[w.key] = w.value; w.value == "" {
				delete(values, w.key)
			}
		}
	}
	return values
}

// judge returns how a log, however far compacted, is untrue to its history.
func judge(log *segment.Log, h *history) error {
	got, err := read(log, h.start)
	if err != nil {
		return err
	}
	dropped, err := DroppedBy(log.Note())
	if err != nil {
		return err
	}
	stable := h.stable()
	if got, want := table(got, h.start, stable), table(h.all, h.start, stable); !maps.Equal(got, want) {
		return fmt.Errorf("the keys have %v, want %v", got, want)
	}
	unmarked := map[int64]bool{}
	for _, w := range h.all {
		kept := len(got) > 0 && got[0].offset == w.offset
		switch {
		case kept:
			if got[0].open = w.open; got[0] != w {
				return fmt.Errorf("%+v reads as %+v", w, got[0])
			}
			got, unmarked[w.producer] = got[1:], !w.marker
		case w.offset < h.start:
		case w.offset >= stable-1:
			return fmt.Errorf("%+v is gone, with the stable offset at %d", w, stable)
		case w.marker && (unmarked[w.producer] || w.offset >= dropped):
			return fmt.Errorf("the marker %+v went before its records, or unrecorded", w)
		}
	}
	if len(got) > 0 {
		return fmt.Errorf("%+v was never written", got[0])
	}
	return nil
}
