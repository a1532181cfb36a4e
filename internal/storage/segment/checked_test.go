package segment

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/inspect"
)

// readers are the two ways to read, each giving bytes and the offset to go on from.
var readers = map[string]func(*Log, Range) ([]byte, int64, error){
	"Read": func(l *Log, r Range) ([]byte, int64, error) {
		span, err := l.Read(r)
		if err != nil {
			return nil, 0, err
		}
		defer span.Release()
		data, err := span.AppendTo(nil)
		return data, span.Next, err
	},
	"ReadBytes": func(l *Log, r Range) ([]byte, int64, error) {
		chunk, err := l.ReadBytes(nil, r)
		return chunk.Data, chunk.Next, err
	},
}

// consume reads from an offset to the end, or to the first error.
func (h *harness) consume(reader string, from int64, maxBytes int) (all []byte, err error) {
	for from < h.end {
		data, next, err := readers[reader](h.log, Range{From: from, To: h.end, MaxBytes: maxBytes, AtLeastOne: true})
		if err != nil {
			return all, err
		}
		if next <= from {
			h.t.Fatalf("%s is stuck at %d", reader, from)
		}
		all, from = append(all, data...), next
	}
	return all, nil
}

func (h *harness) restarted() *harness {
	after, err := h.damage(h.path(LogSuffix), bytes.Clone)
	check(h.t, err)
	return after
}

func TestAReaderGetsAllBeforeAChangedByteAndThenAnError(t *testing.T) {
	h := stored(t)
	start := 0
	for i, b := range h.saved.batches {
		for pos := start; pos < start+len(b); pos++ {
			after, err := h.damage(h.path(LogSuffix), flip(pos))
			check(t, err)
			// Without a batch's length, nothing between the same two marks can be proved.
			lengthChanged := pos-start >= 8 && pos-start < 12
			for reader := range readers {
				got, err := after.consume(reader, 0, 1<<(pos%13))
				want := after.read(Range{To: b.BaseOffset(), MaxBytes: 1 << 30})
				if !errors.Is(err, fault.Damaged) || !bytes.HasPrefix(want, got) || len(got) < len(want) && !lengthChanged {
					t.Fatalf("%s with byte %d changed gave %d of %d bytes, and %v", reader, pos, len(got), len(want), err)
				}
				if got, err := after.consume(reader, b.LastOffset(), 1000); len(got) > 0 || !errors.Is(err, fault.Damaged) {
					t.Fatalf("%s skipped the batch with byte %d changed: %v", reader, pos, err)
				}
				if i+1 == len(h.saved.batches) || lengthChanged {
					continue
				}
				rest := Range{From: h.saved.batches[i+1].BaseOffset(), To: after.end, MaxBytes: 1 << 30}
				if got, err := after.consume(reader, rest.From, 1000); err != nil || !bytes.Equal(got, after.read(rest)) {
					t.Fatalf("%s past changed byte %d gave %d bytes, and %v", reader, pos, len(got), err)
				}
			}
			if len(after.log.Damage()) != 1 || len(after.pool.Damaged()) != 1 {
				t.Fatalf("byte %d: the log knows of %v", pos, after.log.Damage())
			}
		}
		start += len(b)
	}
}

func TestEachByteIsCheckedOnce(t *testing.T) {
	h := stored(t).restarted()
	for range 200 {
		_, _, err := readers["Read"](h.log, Range{From: h.rng.Int64N(h.end), To: h.end, MaxBytes: h.rng.IntN(600)})
		check(t, err)
	}
	_, err := h.consume("Read", 0, 500)
	check(t, errors.Join(err, h.checkCopy()))
	if got := h.pool.Stats().CheckedBytes; got != h.log.Size() {
		t.Errorf("%d bytes were checked, of %d", got, h.log.Size())
	}
}

func TestOnlyBytesThatWereJustWrittenAreSentUnchecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1, tiny)
		h.log.SetLimits(1<<20, 0)
		for range 50 { // A reader that keeps up.
			from := h.end
			h.writeMany(30)
			time.Sleep(freshFor / 5)
			got, err := h.consume("Read", from, 1000)
			if check(t, err); !bytes.Equal(got, h.read(Range{From: from, To: h.end, MaxBytes: 1 << 30})) {
				t.Fatalf("wrong bytes from offset %d", from)
			}
		}
		if n := h.pool.Stats().CheckedBytes; n > 0 {
			t.Errorf("%d bytes were checked", n)
		}
		h.overwrite(1000)
		if _, err := h.consume("Read", 0, 1<<20); !errors.Is(err, fault.Damaged) {
			t.Errorf("an old write that has changed gave %v", err)
		}
	})
}

func TestCheckedRunsAreBounded(t *testing.T) {
	var c checked
	c.add(run{Mark{}, Mark{Offset: 50, Pos: 50}})
	for pos := int64(100); pos < 1000; pos += 2 {
		c.add(run{Mark{Offset: pos, Pos: pos}, Mark{Offset: pos + 1, Pos: pos + 1}})
	}
	if _, ok := c.find(10, Mark{Pos: 1000}); !ok || len(c.runs) != checkedRunsMax {
		t.Errorf("there are %d runs, and the longest is kept: %t", len(c.runs), ok)
	}
}

// checkCopy checks the last checkpoint's files, as a snapshot does.
func (h *harness) checkCopy() error {
	checkPart, err := h.log.CopyChecker(dir, h.savedState)
	check(h.t, err)
	st, err := decodeState(h.savedState)
	for _, f := range st.files() {
		err = errors.Join(err, checkPart(h.t.Context(), shard.Part{Name: f.Name, Size: f.Size}))
	}
	return err
}

func TestACopyIsCheckedEvenIfItsSegmentHasLeftTheLog(t *testing.T) {
	h := stored(t)
	for _, pos := range []int{7, batch.HeaderSize + 1, int(h.log.Segments()[0].Bytes) - 1} {
		after, err := h.damage(h.path(LogSuffix), flip(pos))
		check(t, err)
		before := after.checkCopy()
		_, err = after.log.DropBefore(after.end)
		if check(t, err); !errors.Is(before, fault.Damaged) || !errors.Is(after.checkCopy(), fault.Damaged) || len(after.log.Damage()) > 0 {
			t.Errorf("byte %d: got %v, then %v, and the log knows of %v", pos, before, after.checkCopy(), after.log.Damage())
		}
	}
}

// overwrite changes a byte of the running log's first segment.
func (h *harness) overwrite(pos int64) {
	f, err := h.fs.OpenFile(h.path(LogSuffix), os.O_RDWR)
	check(h.t, err)
	_, err = f.WriteAt([]byte{^slices.Concat(h.batches...)[pos]}, pos)
	check(h.t, errors.Join(err, f.Close()))
}

func TestDamageThatTheBackgroundCheckFindsIsNoLongerSent(t *testing.T) {
	h := stored(t).restarted()
	_, err := h.consume("Read", 0, 1<<20)
	check(t, err)
	h.overwrite(1000)
	check(t, h.log.Check(new(inspect.Inspector)))
	if _, err := h.consume("Read", 0, 1<<20); !errors.Is(err, fault.Damaged) {
		t.Fatal(err)
	}
}
