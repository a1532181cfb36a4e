package idstore

import (
	"bytes"
	"errors"
	"flag"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

var update = flag.Bool("update", false, "write the fixture of a new format version")

// sample returns a state that holds IDs 3 to 99 in one run, and 100 to 104 inline.
func sample(t testing.TB) (state, run []byte) {
	env := memEnv(memfs.New())
	s := open(t, env, nil, nil)
	add(t, s, span(0, 50), epoch)
	add(t, s, span(50, 100), epoch.Add(time.Hour))
	for i := range 3 {
		check(t, s.Forget(span(0, 3), i))
	}
	s.mu.Lock()
	s.freeze()
	s.mu.Unlock()
	add(t, s, span(100, 105), epoch.Add(2*time.Hour))
	state = checkpoint(t, s)
	run, err := vfs.ReadFile(env.FS, filepath.Join(s.dir, runName(1)))
	check(t, err)
	return state, run
}

func withRun(t testing.TB, fs vfs.FS, root string, run []byte) (s *Store, path string) {
	s = New(envOn(fs, root), nil)
	path = filepath.Join(s.dir, runName(1))
	check(t, fs.MkdirAll(s.dir))
	check(t, vfs.WriteFile(fs, path, run))
	t.Cleanup(func() { check(t, s.Close()) })
	return s, path
}

func TestFixture(t *testing.T) {
	state, run := sample(t)
	for name, written := range map[string][]byte{"testdata/v1.state": state, "testdata/v1.run": run} {
		if *update {
			check(t, os.WriteFile(name, written, 0o644))
		}
		stored, err := os.ReadFile(name)
		check(t, err)
		if !bytes.Equal(stored, written) {
			t.Fatalf("%s differs from what is written now: the format or the fingerprint has changed", name)
		}
	}
	s, path := withRun(t, memfs.New(), "/", run)
	check(t, s.Restore(state))
	wantAll(t, s, span(0, 3), Unseen)
	wantAll(t, s, span(3, 105), Seen)
	s.Expire(epoch)
	wantAll(t, s, span(0, 50), Unseen)
	wantAll(t, s, span(50, 105), Seen)
	if info, err := checkRun(s.env.FS, path, unpaced); err != nil || info.IDs != 97 || info.Tombstones != 3 {
		t.Fatalf("checkRun gives %+v, %v", info, err)
	}
}

func TestAFlippedBitIsNeverAVerdict(t *testing.T) {
	state, run := sample(t)
	all := span(0, 100)
	for pos := range run {
		damaged := bytes.Clone(run)
		damaged[pos] ^= 1 << (pos % 8)
		s, path := withRun(t, memfs.New(), "/", damaged)
		if _, err := checkRun(s.env.FS, path, unpaced); !errors.Is(err, fault.Damaged) {
			t.Fatalf("byte %d: checkRun gives %v", pos, err)
		}
		err := s.Restore(state)
		if err == nil {
			_, err = s.Lookup(all, nil)
		}
		if c, ok := errors.AsType[*fault.CorruptionError](err); !ok || c.Path != path {
			t.Fatalf("byte %d: the store gives %v", pos, err)
		}
	}
}

func TestRestoreRefusesWhatItCannotTrust(t *testing.T) {
	state, run := sample(t)
	s, path := withRun(t, memfs.New(), "/", run)
	if err := s.Restore(append([]byte{2}, state[1:]...)); !errors.Is(err, fault.NewerFormat) {
		t.Errorf("a newer state gives %v", err)
	}
	check(t, s.env.FS.Remove(path))
	if err := s.Restore(state); !errors.Is(err, fault.Damaged) {
		t.Errorf("a missing run gives %v", err)
	}
	check(t, writeRun(s.env.FS, path, contents{}, func(*runWriter) error { return nil }))
	if err := s.Restore(state); !errors.Is(err, fault.Damaged) {
		t.Errorf("another run gives %v", err)
	}
}

func TestAMappedRunCutShortIsAnError(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux is known to fault here")
	}
	state, run := sample(t)
	s, path := withRun(t, vfs.OS(), t.TempDir(), run)
	check(t, s.Restore(state))
	check(t, os.Truncate(path, 0))
	if _, err := s.Lookup(span(0, 100), nil); !errors.Is(err, fault.Storage) {
		t.Fatalf("Lookup gives %v", err)
	}
}

func FuzzRun(f *testing.F) {
	_, run := sample(f)
	f.Add(run)
	p := span(0, 100)
	f.Fuzz(func(t *testing.T, data []byte) {
		// Mend the outer checksums, so that the fuzzer reaches what lies behind them.
		if data = bytes.Clone(data); len(data) >= headerBytes {
			le.PutUint32(data[headerBytes-4:], crc32.Checksum(data[:headerBytes-4], castagnoli))
		}
		if h, err := decodeHeader(data, int64(len(data))); err == nil {
			h.filterCRC = crc32.Checksum(data[headerBytes:h.directoryAt()], castagnoli)
			h.directoryCRC = crc32.Checksum(data[h.directoryAt():h.entriesAt()], castagnoli)
			copy(data, h.encode())
		}
		s, path := withRun(t, memfs.New(), "/", data)
		_, checked := checkRun(s.env.FS, path, unpaced)
		r, err := openRun(s.env.FS, path, 1, nil)
		for i := 0; i < p.Len() && err == nil; i++ {
			_, err = r.get(p.At(i, 0), new([]byte))
		}
		if checked == nil && err != nil {
			t.Fatalf("checkRun passed a run that gives %v", err)
		}
	})
}

func FuzzState(f *testing.F) {
	state, run := sample(f)
	f.Add(state)
	f.Fuzz(func(t *testing.T, data []byte) {
		s, _ := withRun(t, memfs.New(), "/", run)
		if s.Restore(data) == nil {
			add(t, s, printsOf(Keys{{Generation: 1<<32 - 1}}, 1, 2), epoch)
			check(t, s.Restore(checkpoint(t, s)))
		}
	})
}

func FuzzPrints(f *testing.F) {
	f.Add(span(0, 3).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, rest, err := ReadPrints(data)
		if err == nil && p.Width > 0 && !bytes.Equal(append(p.AppendTo(nil), rest...), data) {
			t.Fatalf("%x does not survive a round trip", data)
		}
	})
}

func unpaced(int64) error { return nil }
