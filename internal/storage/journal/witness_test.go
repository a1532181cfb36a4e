package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func copyFiles(t *testing.T, to, from vfs.FS, paths ...string) {
	for _, path := range paths {
		data, err := vfs.ReadFile(from, path)
		must(t, errors.Join(err, vfs.WriteFile(to, path, data)))
	}
}

func cutFile(t *testing.T, fsys vfs.FS, path string, size int) {
	data, err := vfs.ReadFile(fsys, path)
	must(t, errors.Join(err, vfs.WriteFile(fsys, path, data[:size])))
}

func TestALostEndIsReported(t *testing.T) {
	fsys := memfs.New()
	j := story(t, fsys, ".")
	defer j.Close()
	beforeRewrite := fsys.Image(memfs.KeepUnsynced, 0)
	_, err := j.checkpoints.dropOldTails()
	must(t, err)
	older, olderBytes := fsys.Image(memfs.KeepUnsynced, 0), int(j.checkpoints.end)
	must(t, j.Save(Change{Put, Checkpoint{Shard: 9}}))
	put(t, j, "four")
	must(t, errors.Join(j.Mark(), j.Witness()))

	paths := files(t, fsys)
	oldest, newest, checkpoints := paths[0], paths[1], paths[2]
	slips := map[string]struct {
		do         func(*memfs.FS)
		path, says string
	}{
		"the newest file deleted": {func(m *memfs.FS) { must(t, m.Remove(newest)) }, newest, "missing"},
		"every file deleted":      {func(m *memfs.FS) { must(t, errors.Join(m.Remove(oldest), m.Remove(newest))) }, newest, "missing"},
		"the newest file emptied": {func(m *memfs.FS) { cutFile(t, m, newest, 0) }, newest, "cut short"},
		"the newest file cut":     {func(m *memfs.FS) { cutFile(t, m, newest, 120) }, newest, "cut short"},
		"an older newest file":    {func(m *memfs.FS) { copyFiles(t, m, older, newest) }, newest, "older copy"},
		"the checkpoints cut":     {func(m *memfs.FS) { cutFile(t, m, checkpoints, olderBytes) }, checkpoints, "cut short"},
		"checkpoints of long ago": {func(m *memfs.FS) { copyFiles(t, m, beforeRewrite, checkpoints) }, checkpoints, "older copy"},
		"an older directory":      {func(m *memfs.FS) { copyFiles(t, m, older, paths...) }, checkpoints, "older copy"},
		"the directory deleted":   {func(m *memfs.FS) { must(t, m.RemoveAll(DirName)) }, checkpoints, "missing"},
	}
	for name, slip := range slips {
		for _, loss := range []memfs.Loss{memfs.KeepUnsynced, memfs.DropUnsynced} {
			image := fsys.Image(loss, 0)
			slip.do(image)
			for range 2 { // A refusal must not wear off.
				_, err := Open(image, ".", Options{})
				if damage, ok := errors.AsType[*fault.CorruptionError](err); !ok || damage.Path != slip.path || !strings.Contains(err.Error(), slip.says) {
					t.Fatalf("%s, %v: opened with %v", name, loss, err)
				}
			}
			if _, err := read(image, "."); !errors.Is(err, fault.Damaged) {
				t.Errorf("%s, %v: inspected with %v", name, loss, err)
			}
		}
	}
}

func TestTheWitnessNeedsBothItsSyncsToOutlastAPowerCut(t *testing.T) {
	noticed := func(skip string) (bool, []string) {
		fsys := memfs.New()
		fsys.RecordSyncSites()
		fsys.SkipSync(skip)
		j := story(t, fsys, ".")
		defer j.Close()
		must(t, j.Witness())
		image := fsys.Image(memfs.DropUnsynced, 0)
		must(t, image.Remove(files(t, image)[1]))
		_, err := read(image, ".")
		return errors.Is(err, fault.Damaged), fsys.SyncSites()
	}
	ok, sites := noticed("")
	sites = slices.DeleteFunc(sites, func(site string) bool { return !strings.HasPrefix(site, "journal/witness.go") })
	if !ok || len(sites) != 2 {
		t.Fatalf("noticed: %t, with the syncs %q", ok, sites)
	}
	for _, site := range sites {
		if ok, _ := noticed(site); ok {
			t.Errorf("the sync at %s is not needed", site)
		}
	}
}

func TestAFileThatHasJustBeenStartedIsMissed(t *testing.T) {
	fsys := memfs.New()
	j, err := Open(fsys, ".", Options{FileBytesMax: 1 << 16})
	must(t, err)
	defer j.Close()
	put(t, j, "one")
	image := fsys.Image(memfs.KeepUnsynced, 0)
	must(t, image.Remove(files(t, image)[0]))
	if _, err := Open(image, ".", Options{}); !errors.Is(err, fault.Damaged) {
		t.Fatal(err)
	}
	must(t, Salvage(image, ".", func(string) error { return nil }))
	if got, err := read(image, "."); err != nil || len(got) > 0 {
		t.Fatalf("after a repair: %q, %v", got, err)
	}
}

func TestNoPowerCutLooksLikeALostEnd(t *testing.T) {
	for _, syncNever := range []bool{false, true} {
		fsys := memfs.New()
		var images []*memfs.FS
		fsys.SetHook(func(step memfs.Step) error {
			if step.Op.Mutates() {
				for loss := range memfs.Loss(3) {
					images = append(images, fsys.Image(loss, uint64(len(images))))
				}
			}
			return nil
		})
		j, err := Open(fsys, ".", Options{FileBytesMax: 2 * vfs.BlockBytes, SyncNever: syncNever})
		must(t, err)
		for i := range 12 {
			put(t, j, fmt.Sprint("record ", i))
			must(t, j.Witness())
			if i%3 == 0 {
				must(t, j.Save(Change{Put, Checkpoint{Shard: 7, From: j.End(), Data: make([]byte, 2*vfs.BlockBytes)}}))
				must(t, j.Release(j.End()))
			}
		}
		must(t, j.Close())
		for i, image := range images {
			j, err := Open(image, ".", Options{})
			if err == nil { // The power may also fail just after a restart.
				_, err = read(image.Image(memfs.TearUnsynced, uint64(i)), ".")
				err = errors.Join(err, j.Close())
			}
			if err != nil {
				t.Fatalf("image %d of %d: %v", i, len(images), err)
			}
		}
	}
}

func TestCommitsDoNotWaitForTheWitness(t *testing.T) {
	fsys := memfs.New()
	j, err := Open(fsys, ".", Options{FileBytesMax: 1 << 17})
	must(t, err)
	defer j.Close()
	var steps []memfs.Op
	fsys.SetHook(func(step memfs.Step) error {
		if filepath.Base(step.Path) == WitnessName {
			steps = append(steps, step.Op)
		}
		return nil
	})
	for range 20 {
		put(t, j, "record")
	}
	if !slices.Equal(steps, []memfs.Op{memfs.OpWrite}) {
		t.Errorf("twenty commits to one file did this to the witness: %v", steps)
	}
}

func TestADeletedFreeFileStopsNoWrite(t *testing.T) {
	fsys := memfs.New()
	j, err := Open(fsys, ".", Options{FileBytesMax: 1 << 16})
	must(t, err)
	defer j.Close()
	put(t, j, "one")
	must(t, errors.Join(j.Seal(), j.Release(j.End()), fsys.Remove(files(t, fsys)[0])))
	put(t, j, "two")
	if got, err := read(fsys.Image(memfs.DropUnsynced, 0), "."); err != nil || !slices.Equal(got, []string{"two"}) {
		t.Fatalf("read %q, %v", got, err)
	}
}
