package vfs_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func contents(fsys vfs.FS, path string) string {
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return "missing"
	}
	return string(data)
}

func TestBothFileSystemsBehaveAlike(t *testing.T) {
	for name, fsys := range map[string]vfs.FS{"os": vfs.OS(), "mem": memfs.New()} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "a", "b")
			at := func(name string) string { return filepath.Join(dir, name) }
			must(t, vfs.MkdirAllSynced(fsys, dir))
			_, err := vfs.Open(fsys, at("f"))
			wantErr(t, err, fs.ErrNotExist)

			f, err := vfs.Create(fsys, at("f"))
			must(t, err)
			defer f.Close()
			many := slices.Repeat([][]byte{[]byte("ab"), nil}, 1500)
			must(t, f.WriteVecAt(many, 1))
			must(t, f.Truncate(5))
			f.StartWriteback(0, 5)
			must(t, f.Sync())
			_, err = fsys.OpenFile(at("f"), os.O_RDWR|os.O_CREATE|os.O_EXCL)
			wantErr(t, err, fs.ErrExist)

			must(t, fsys.Link(at("f"), at("g")))
			wantErr(t, fsys.Link(at("f"), at("g")), fs.ErrExist)
			must(t, fsys.Rename(at("g"), at("h")))
			must(t, memfs.CopyFile(fsys, at("c"), fsys, at("h"), 3))
			must(t, fsys.Remove(at("f")))
			names, err := fsys.List(dir)
			must(t, err)
			if got := contents(fsys, at("h")) + contents(fsys, at("c")); got != "\x00abab\x00ab" || !slices.Equal(names, []string{"c", "h"}) {
				t.Fatalf("got %q in %v", got, names)
			}
			if n, err := f.ReadAt(make([]byte, 9), 1); n != 4 || !errors.Is(err, io.EOF) {
				t.Fatalf("a removed file gave %d bytes and %v", n, err)
			}

			direct, err := fsys.OpenFile(at("d"), os.O_RDWR|os.O_CREATE|vfs.Direct)
			must(t, err)
			_, err = direct.WriteAt(vfs.AlignedBuffer(2*vfs.BlockBytes), vfs.BlockBytes)
			must(t, errors.Join(err, direct.Close()))

			lock, err := fsys.Lock(at("lock"))
			must(t, err)
			_, err = fsys.Lock(at("lock"))
			wantErr(t, err, vfs.ErrLocked)
			must(t, lock.Close())

			if s, err := fsys.Space(dir); err != nil || s.TotalBytes < s.FreeBytes || s.TotalBytes == 0 {
				t.Fatalf("space: %+v, %v", s, err)
			}
			must(t, fsys.RemoveAll(dir))
			must(t, fsys.RemoveAll(at("none")))
		})
	}
}

func TestAtomicWriteSurvivesAPowerCutAtEveryStepAndNeedsEachSync(t *testing.T) {
	run := func(skip string) (sites []string, ok bool) {
		m := memfs.New()
		must(t, vfs.WriteFileAtomic(m, "f", []byte("old")))
		m.RecordSyncSites()
		m.SkipSync(skip)
		ok = true
		check := func(allowed ...string) {
			for seed := range uint64(30) {
				ok = ok && slices.Contains(allowed, contents(m.Image(memfs.TearUnsynced, seed), "f"))
			}
		}
		m.SetHook(func(memfs.Step) error { check("old", "new"); return nil })
		must(t, vfs.WriteFileAtomic(m, "f", []byte("new")))
		check("new")
		return m.SyncSites(), ok
	}
	sites, ok := run("")
	if !ok || len(sites) != 2 {
		t.Fatalf("atomic: %v, sites: %q", ok, sites)
	}
	for _, site := range sites {
		if _, ok := run(site); ok {
			t.Errorf("nothing was lost without the sync at %s", site)
		}
	}
}

func TestTearingIsSeededAndSparesSyncedBytes(t *testing.T) {
	m := memfs.New()
	must(t, vfs.WriteFileAtomic(m, "f", []byte("kept")))
	f, err := m.OpenFile("f", os.O_RDWR)
	must(t, err)
	_, err = f.WriteAt(bytes.Repeat([]byte("x"), 4000), 4)
	must(t, err)
	seen := map[string]bool{}
	for seed := range uint64(50) {
		got := contents(m.Image(memfs.TearUnsynced, seed), "f")
		if got != contents(m.Image(memfs.TearUnsynced, seed), "f") || got[:4] != "kept" {
			t.Fatalf("seed %d gave %q", seed, got)
		}
		seen[got] = true
	}
	if len(seen) < 5 {
		t.Fatalf("only %d outcomes", len(seen))
	}
	killed := m.PowerCut(memfs.KeepUnsynced, 0)
	if len(contents(killed, "f")) != 4004 || contents(killed.Image(memfs.DropUnsynced, 0), "f") != "kept" {
		t.Fatal("a kill must keep unsynced bytes, and leave them unsynced")
	}
	wantErr(t, f.Sync(), memfs.ErrPowerCut)
}

func TestASyncAfterAFailedOneWritesNothing(t *testing.T) {
	m := memfs.New()
	must(t, vfs.WriteFileAtomic(m, "f", nil))
	f, err := m.OpenFile("f", os.O_RDWR)
	must(t, err)
	must(t, f.WriteVecAt([][]byte{[]byte("lost")}, 0))
	m.SetHook(memfs.FailAt(m.Steps()+1, memfs.ErrInjected))
	wantErr(t, f.Sync(), memfs.ErrInjected)
	must(t, f.Sync())
	if contents(m, "f") != "lost" || contents(m.Image(memfs.DropUnsynced, 0), "f") != "" {
		t.Fatal("the write must be readable, and not durable")
	}
}

func TestSizeLimit(t *testing.T) {
	m := memfs.New()
	m.SetLimit(10)
	must(t, vfs.WriteFile(m, "a", make([]byte, 8)))
	must(t, m.Link("a", "b"))
	if err := vfs.WriteFile(m, "c", make([]byte, 3)); !vfs.IsNoSpace(err) {
		t.Fatalf("got %v", err)
	}
	must(t, errors.Join(m.Remove("a"), m.Remove("b")))
	must(t, vfs.WriteFile(m, "c", make([]byte, 10)))
}
