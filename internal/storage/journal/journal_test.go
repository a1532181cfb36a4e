package journal

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

var update = flag.Bool("update", false, "write the fixture of the current format")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t testing.TB, j *Journal, text string) {
	t.Helper()
	var b Batch
	b.Add(Record{Kind: KindCommand, Shard: 7, Term: 1, Index: 2, Data: []byte(text[:1])}, []byte(text[1:]))
	must(t, j.Write(&b))
}

// story writes two files of records, and a checkpoint with a tail. It leaves the journal open.
func story(t testing.TB, fsys vfs.FS, dir string) *Journal {
	j, err := Open(fsys, dir, Options{FileBytesMax: 1 << 16, SyncNever: true})
	must(t, err)
	must(t, j.Save(Change{Put, Checkpoint{Shard: 7, Data: []byte("state"), Tail: AppendRecord(nil, Record{Data: []byte("t1")})}}))
	must(t, j.Save(Change{Extend, Checkpoint{Shard: 7, Tail: AppendRecord(nil, Record{Data: []byte("t2")})}}, Change{Put, Checkpoint{Shard: 8}}))
	must(t, j.Save(Change{Delete, Checkpoint{Shard: 8}}))
	put(t, j, "one")
	put(t, j, "two")
	must(t, j.Seal())
	put(t, j, "three")
	must(t, j.Mark())
	return j
}

var wholeStory = []string{"one", "two", "three", "state", "t1", "t2"}

func read(fsys vfs.FS, dir string) (texts []string, err error) {
	collect := func(_ Pos, r Record) error {
		texts = append(texts, string(r.Data))
		return nil
	}
	report, err := Inspect(fsys, dir, collect)
	if err != nil {
		return nil, err
	}
	for _, c := range report.Checkpoints {
		texts = append(texts, string(c.Data))
		err = errors.Join(err, EachRecord(0, c.Tail, collect))
	}
	return texts, err
}

func files(t testing.TB, fsys vfs.FS) (paths []string) {
	must(t, vfs.Walk(fsys, DirName, func(path string, _ int64) error {
		paths = append(paths, path)
		return nil
	}))
	return paths
}

func TestEveryFlippedBitIsReportedOrHarmless(t *testing.T) {
	fsys := memfs.New()
	defer story(t, fsys, ".").Close()
	for _, path := range files(t, fsys) {
		data, err := vfs.ReadFile(fsys, path)
		must(t, err)
		for i := range data {
			image, flipped := fsys.Image(memfs.KeepUnsynced, 0), bytes.Clone(data)
			flipped[i] ^= 1 << (i % 8)
			must(t, vfs.WriteFile(image, path, flipped))
			got, err := read(image, ".")
			if err == nil && slices.Equal(got, wholeStory) && i >= len(data)-frameHeaderBytes {
				continue // The last mark holds no data.
			}
			damage, ok := errors.AsType[*fault.CorruptionError](err)
			if !ok || damage.Path != path && i >= len(data)/2 || damage.Path == path && damage.Pos > int64(i) {
				t.Fatalf("byte %d of %s: read %q, %v", i, path, got, err)
			}
			if _, err := Open(image, ".", Options{}); !errors.Is(err, fault.Damaged) {
				t.Fatalf("byte %d of %s: opened with %v", i, path, err)
			}
			if after, _ := vfs.ReadFile(image, path); !bytes.Equal(after, flipped) {
				t.Fatalf("opening changed %s", path)
			}
		}
	}
}

func TestAMissingFileIsReported(t *testing.T) {
	fsys := memfs.New()
	j := story(t, fsys, ".")
	must(t, j.Save(Change{Put, Checkpoint{Shard: 9, From: j.End()}}))
	must(t, j.Close())
	for _, path := range files(t, fsys) {
		image := fsys.Image(memfs.KeepUnsynced, 0)
		must(t, image.Remove(path))
		if _, err := Open(image, ".", Options{}); !errors.Is(err, fault.Damaged) {
			t.Errorf("without %s: %v", path, err)
		}
	}
}

func TestFilesAreReusedAndTheirOldFramesIgnored(t *testing.T) {
	fsys := memfs.New()
	j, err := Open(fsys, ".", Options{FileBytesMax: 4 * vfs.BlockBytes})
	must(t, err)
	for i := range 41 {
		put(t, j, fmt.Sprint("record ", i))
		must(t, j.Release(j.End()))
	}
	got, err := read(fsys.Image(memfs.DropUnsynced, 0), ".")
	if s := j.Stats(); err != nil || !slices.Equal(got, []string{"record 40"}) || s.Files != 2 || s.Commits != 41 {
		t.Fatalf("read %q, %v; stats %+v", got, err, s)
	}
	must(t, j.Close())
}

func TestAWriteThatFoundNoRoomIsNotStoredTwice(t *testing.T) {
	fsys := memfs.New()
	j, err := Open(fsys, ".", Options{FileBytesMax: 1 << 16})
	must(t, err)
	defer j.Close()
	put(t, j, "one")
	space, _ := fsys.Space(".")
	fsys.SetLimit(space.TotalBytes - space.FreeBytes + 512) // The frame fits, and its padding does not.
	var b Batch
	b.Add(Record{Kind: KindCommand, Data: []byte("two")})
	if err := j.Write(&b); !errors.Is(err, fault.DiskFull) {
		t.Fatal(err)
	}
	must(t, j.Seal())
	fsys.SetLimit(1 << 20)
	must(t, j.Write(&b))
	for seed := range uint64(30) {
		if got, err := read(fsys.Image(memfs.Loss(seed%3), seed), "."); err != nil || !slices.Equal(got, []string{"one", "two"}) {
			t.Fatalf("read %q, %v", got, err)
		}
	}
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	fsys := memfs.New()
	must(t, fsys.MkdirAll(DirName))
	b := appendFrame(nil, 1, 0, 0, nil)
	le.PutUint16(b[4:], stagedVersion+1)
	le.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	must(t, vfs.WriteFile(fsys, filepath.Join(DirName, checkpointsName), b))
	if _, err := Open(fsys, ".", Options{}); !errors.Is(err, fault.NewerFormat) {
		t.Fatal(err)
	}
}

func TestTheFixtureOfVersion1IsReadable(t *testing.T) {
	dir := filepath.Join("testdata", "v1")
	if *update {
		must(t, os.RemoveAll(dir))
		must(t, story(t, vfs.OS(), dir).Close())
	}
	if got, err := read(vfs.OS(), dir); err != nil || !slices.Equal(got, wholeStory) {
		t.Fatalf("read %q, %v", got, err)
	}
}

// FuzzRecovery puts any bytes in a file, or in a frame whose checksum is right.
func FuzzRecovery(f *testing.F) {
	base := memfs.New()
	must(f, story(f, base, ".").Close())
	paths := files(f, base)
	for i, path := range paths {
		data, err := vfs.ReadFile(base, path)
		must(f, err)
		f.Add(uint8(i), false, data)
		f.Add(uint8(i), true, data[frameHeaderBytes:frameHeaderBytes+le.Uint32(data[32:])])
	}
	f.Fuzz(func(t *testing.T, which uint8, framed bool, data []byte) {
		image, path := base.Image(memfs.KeepUnsynced, 0), paths[int(which)%len(paths)]
		if framed {
			tag, _ := parseFileName(filepath.Base(path))
			data = append(make([]byte, frameHeaderBytes), data...)
			frame{tag: tag}.putHeader(data)
		}
		must(t, vfs.WriteFile(image, path, data))
		j, err := Open(image, ".", Options{FileBytesMax: 1 << 16})
		if err != nil {
			if !errors.Is(err, fault.Damaged) && !errors.Is(err, fault.NewerFormat) {
				t.Fatal(err)
			}
			return
		}
		defer j.Close()
		must(t, j.Replay(0, j.End(), func(Pos, []byte) error { return nil }))
		for _, shard := range j.Shards() {
			_, err := j.Load(shard)
			must(t, err)
		}
	})
}
