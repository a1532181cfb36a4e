package segment

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// stored returns a harness whose one segment, with both its indexes, is checkpointed.
func stored(t testing.TB) *harness {
	h := newHarness(t, 1, tiny)
	h.log.SetLimits(1<<20, 0)
	h.writeMany(30)
	check(t, errors.Join(h.log.Roll(), h.checkpoint()))
	return h
}

func (h *harness) path(suffix string) string {
	return filepath.Join(dir, h.log.segments[0].name(suffix))
}

// damaged returns a copy of the disk in which one file is changed, or removed for nil.
func (h *harness) damaged(path string, change func([]byte) []byte) *memfs.FS {
	fs := h.fs.Image(memfs.KeepUnsynced, 0)
	data, err := vfs.ReadFile(fs, path)
	check(h.t, errors.Join(err, fs.Remove(path)))
	if data = change(data); data != nil {
		check(h.t, vfs.WriteFile(fs, path, data))
	}
	check(h.t, fs.SyncDir(dir))
	return fs
}

// damage restores the log from such a copy.
func (h *harness) damage(path string, change func([]byte) []byte) (*harness, error) {
	after := &harness{t: h.t, rng: h.rng, saved: h.saved, savedState: h.savedState}
	return after, after.open(h.damaged(path, change), tiny)
}

func flip(pos int) func([]byte) []byte {
	return func(data []byte) []byte { data[pos] ^= 1 << (pos % 8); return data }
}

func halve(data []byte) []byte { return data[:len(data)/2] }
func lose([]byte) []byte       { return nil }

func TestAFlippedBitAnywhereInASegmentIsReported(t *testing.T) {
	h := stored(t)
	path := h.path(LogSuffix)
	for pos := range int(h.log.Segments()[0].Bytes) {
		after, err := h.damage(path, flip(pos))
		check(t, err)
		damage, ok := errors.AsType[*fault.CorruptionError](after.compareAll())
		if !ok || damage.Path != path || damage.Pos > int64(pos) || damage.Pos < int64(pos)-600 {
			t.Fatalf("a flip in byte %d gave %v", pos, after.compareAll())
		}
		if pos < 1000 {
			if _, err := after.log.ReadBytes(nil, Range{From: after.end - 1, To: after.end, AtLeastOne: true}); err != nil {
				t.Fatalf("a flip in byte %d hides later records: %v", pos, err)
			}
		}
	}
}

func TestAShortOrMissingSegmentIsReported(t *testing.T) {
	h := stored(t)
	for pos, change := range map[int64]func([]byte) []byte{0: lose, h.log.Segments()[0].Bytes / 2: halve} {
		_, err := h.damage(h.path(LogSuffix), change)
		if damage, ok := errors.AsType[*fault.CorruptionError](err); !ok || damage.Path != h.path(LogSuffix) || damage.Pos != pos {
			t.Errorf("got %v, want damage at %d", err, pos)
		}
	}
}

func TestIndexesAreRebuilt(t *testing.T) {
	h := stored(t)
	for _, suffix := range []string{SeekSuffix, TxnSuffix} {
		want, err := vfs.ReadFile(h.fs, h.path(suffix))
		check(t, err)
		for _, change := range []func([]byte) []byte{lose, halve, flip(9), flip(len(want) - 1)} {
			after, err := h.damage(h.path(suffix), change)
			check(t, err)
			check(t, after.compareAll())
			for range 100 {
				after.compareSome()
			}
			if got, _ := vfs.ReadFile(after.fs, h.path(suffix)); !bytes.Equal(got, want) || after.pool.Stats().IndexesRebuilt != 1 {
				t.Errorf("%s was not rebuilt once, as it was: %+v", suffix, after.pool.Stats())
			}
		}
	}
}

// The files in testdata/v1 are those of the log that stored makes, in version 1.
func TestVersion1StaysReadable(t *testing.T) {
	h := stored(t)
	fixture := filepath.Join("testdata", "v1")
	files := []string{h.path(LogSuffix), h.path(SeekSuffix), h.path(TxnSuffix)}
	fs := memfs.New()
	check(t, fs.MkdirAll(dir))
	for _, path := range files {
		data, err := os.ReadFile(filepath.Join(fixture, filepath.Base(path)))
		check(t, errors.Join(err, vfs.WriteFile(fs, path, data)))
	}
	var err error
	h.savedState, err = os.ReadFile(filepath.Join(fixture, "state"))
	check(t, errors.Join(err, h.open(fs, tiny)))
	check(t, h.compareAll())
	for range 100 {
		h.compareSome()
	}
	if h.pool.Stats().IndexesRebuilt > 0 {
		t.Error("an index was not understood")
	}

	h.savedState[0]++
	if err := h.open(fs, tiny); !errors.Is(err, fault.NewerFormat) {
		t.Errorf("a newer version gave %v", err)
	}
}

func FuzzState(f *testing.F) {
	f.Add(stored(f).savedState)
	f.Fuzz(func(t *testing.T, data []byte) {
		if st, err := decodeState(data); err == nil && len(st.files()) < len(st.Segments) {
			t.Fatal("a segment has no file")
		}
	})
}

func FuzzSeekIndex(f *testing.F) {
	f.Add(appendMark([]byte(seekHeader), Mark{Offset: 1, Pos: 2}))
	f.Fuzz(func(t *testing.T, data []byte) {
		again := []byte(seekHeader)
		err := ReadSeekIndex(bytes.NewReader(data), "fuzz", int64(len(data)), func(m Mark) error {
			again = appendMark(again, m)
			return nil
		})
		if err == nil && !bytes.Equal(again, data) {
			t.Fatalf("read %x as %x", data, again)
		}
	})
}
