package backup

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

var (
	monday  = map[string]string{"same": "sealed", "grown": "head", "gone": "expired", "other": "one replica", "shorter": "long ago", "empty": ""}
	tuesday = map[string]string{"same": "sealed", "grown": "head and tail", "new": "fresh", "other": "another replica", "shorter": "long", "empty": ""}
)

func backedUp(t *testing.T, files map[string]string) *memfs.FS {
	fs := memfs.New()
	update(t, fs, storeOf(files))
	return fs
}

// update backs up s to "b", wants it whole there with nothing left over, and returns the bytes copied.
func update(t *testing.T, fs *memfs.FS, s *fakeStore) int {
	t.Helper()
	stored, err := Store(t.Context(), fs, "b", s.backUp)
	check(t, err)
	if got := contents(t, fs.Image(memfs.DropUnsynced, 0), "b"); !maps.Equal(got, s.files) {
		t.Fatalf("the backup holds %.40q", got)
	}
	count := 0
	check(t, vfs.Walk(fs, "b", func(path string, _ int64) error {
		if !strings.HasSuffix(path, "notes") {
			count++
		}
		return nil
	}))
	if count != len(s.files)+2 { // The manifest and the lock.
		t.Fatalf("%d files are left for %d", count, len(s.files))
	}
	return int(stored.Copied)
}

func TestALaterBackupCopiesOnlyWhatIsNew(t *testing.T) {
	fs := backedUp(t, monday)
	if got, want := update(t, fs, storeOf(tuesday)), len(" and tail"+"fresh"+"another replica"+"long"); got != want {
		t.Errorf("it copied %d bytes, want %d", got, want)
	}
	if got := update(t, fs, storeOf(tuesday)); got != 0 {
		t.Errorf("with nothing new it copied %d bytes", got)
	}
	large := map[string]string{"grown": tuesday["grown"] + strings.Repeat("x", 2*ChunkBytes+1)}
	if got := update(t, fs, storeOf(large)); got != 2*ChunkBytes+1 {
		t.Errorf("for a tail of three chunks it copied %d bytes", got)
	}
}

func TestATopicMadeAnewSharesNothingWithItsNamesakeAndADeletedOneLeavesNothing(t *testing.T) {
	fs := backedUp(t, map[string]string{"0.log": "old"})
	s := storeOf(map[string]string{"0.log": "new and more"})
	s.saved.Spec.ID, s.saved.Index = 8, 1
	if got := update(t, fs, s); got != len("new and more") {
		t.Errorf("it copied %d bytes", got)
	}
	s.saved.Spec.Dir = "topics/u-0"
	update(t, fs, s)
	if names, _ := fs.List("b/topics"); !slices.Equal(names, []string{"u-0"}) {
		t.Errorf("it holds %v", names)
	}
}

func TestADamagedFileOfTheEarlierBackupIsCopiedAgain(t *testing.T) {
	fs := backedUp(t, monday)
	check(t, errors.Join(vfs.WriteFile(fs, "b/topics/t-0/same", []byte("seaLed")), vfs.WriteFile(fs, "b/topics/t-0/grown", []byte("he")), fs.Remove("b/topics/t-0/other")))
	if got, want := update(t, fs, storeOf(monday)), len("sealed"+"head"+"one replica"); got != want {
		t.Errorf("it copied %d bytes, want %d", got, want)
	}
}

func TestACrashOrAFailureAtAnyStepLeavesOneOfTheTwoBackupsWhole(t *testing.T) {
	wednesday := map[string]string{"same": "sealed", "grown": "head, and another tail", "gone": "expired again"}
	survives := func(fs *memfs.FS) {
		t.Helper()
		got := contents(t, fs, "b")
		if !maps.Equal(got, monday) && !maps.Equal(got, tuesday) {
			t.Fatalf("the backup holds %q", got)
		}
		_, err := Restore(fs, "b", "data", func(int64) error { return nil })
		check(t, err)
		update(t, fs, storeOf(wednesday))
	}
	for step := 1; ; step++ {
		for _, failure := range []error{memfs.ErrPowerCut, memfs.ErrInjected} {
			fs := backedUp(t, monday)
			last := fs.Steps() + step
			fs.SetHook(memfs.FailAt(last, failure))
			_, err := Store(t.Context(), fs, "b", storeOf(tuesday).backUp)
			if fs.Steps() < last {
				check(t, err)
				return
			}
			survives(fs.Image(memfs.KeepUnsynced, 0))
			survives(fs.Image(memfs.DropUnsynced, 0))
			for seed := range uint64(6) {
				survives(fs.Image(memfs.TearUnsynced, seed))
			}
		}
	}
}

func TestASourceThatBreaksOffLeavesTheEarlierBackup(t *testing.T) {
	for sent := range len(tuesday) + 1 {
		fs, left := backedUp(t, monday), sent
		_, err := Store(t.Context(), fs, "b", func(ctx context.Context, base *Base, send func(Chunk) error) error {
			return storeOf(tuesday).backUp(ctx, base, func(c Chunk) error {
				if left--; left < 0 {
					return memfs.ErrInjected
				}
				return send(c)
			})
		})
		if got := contents(t, fs, "b"); !errors.Is(err, memfs.ErrInjected) || !maps.Equal(got, monday) {
			t.Fatalf("after %d chunks: %v, and it holds %q", sent, err, got)
		}
		update(t, fs, storeOf(tuesday))
	}
}

func TestABackupThatMayBeTheOnlyCopyIsNotReplaced(t *testing.T) {
	for name, change := range map[string]func(*fakeStore){
		"another cluster": func(s *fakeStore) { s.cluster = "d" },
		"restored":        func(s *fakeStore) { s.saved.Index += shard.Leap - 2 },
		"set back":        func(s *fakeStore) { s.saved.Index-- },
	} {
		fs, s := memfs.New(), storeOf(monday)
		s.saved.Spec.ID = shard.MetaID
		update(t, fs, s)
		s.files = tuesday
		change(s)
		ignoringTheBase := func(ctx context.Context, _ *Base, send func(Chunk) error) error { return s.backUp(ctx, nil, send) }
		for _, source := range []Source{s.backUp, ignoringTheBase} {
			if _, err := Store(t.Context(), fs, "b", source); !errors.Is(err, fault.AlreadyExists) || !maps.Equal(contents(t, fs, "b"), monday) {
				t.Errorf("%s gave %v", name, err)
			}
		}
	}
}

func TestOtherFilesBesideABackupStay(t *testing.T) {
	fs, notes := backedUp(t, monday), []string{"b/notes", "b/topics/t-0/notes"}
	for _, path := range notes {
		check(t, vfs.WriteFile(fs, path, nil))
	}
	update(t, fs, storeOf(map[string]string{}))
	for _, path := range notes {
		_, err := fs.Stat(path)
		check(t, err)
	}
}

func TestADamagedManifestAndADataDirectoryAreLeftAlone(t *testing.T) {
	for name, want := range map[string]error{ManifestName: fault.Damaged, datadir.IdentityFile: fault.AlreadyExists} {
		fs := backedUp(t, monday)
		check(t, vfs.WriteFile(fs, filepath.Join("b", name), []byte("something else")))
		steps := fs.Steps()
		if _, err := Store(t.Context(), fs, "b", storeOf(tuesday).backUp); !errors.Is(err, want) || fs.Steps() != steps {
			t.Errorf("%s gave %v after %d changes", name, err, fs.Steps()-steps)
		}
	}
}

func TestADirectoryTakesOneBackupAtATime(t *testing.T) {
	fs := backedUp(t, monday)
	_, err := Store(t.Context(), fs, "b", func(ctx context.Context, base *Base, send func(Chunk) error) error {
		return storeOf(tuesday).backUp(ctx, base, func(c Chunk) error {
			if _, err := Store(ctx, fs, "b", storeOf(monday).backUp); !errors.Is(err, fault.DirectoryLocked) {
				t.Errorf("a second backup gave %v", err)
			}
			return send(c)
		})
	})
	if check(t, err); !maps.Equal(contents(t, fs, "b"), tuesday) {
		t.Error("the first backup did not finish")
	}
}

// This is how people keep generations: cp -al, and then a backup to one of the two.
func TestHardLinkedCopiesDoNotHarmEachOther(t *testing.T) {
	fs := backedUp(t, monday)
	check(t, vfs.Walk(fs, "b", func(path string, _ int64) error {
		twin := "copy" + strings.TrimPrefix(path, "b")
		return errors.Join(fs.MkdirAll(filepath.Dir(twin)), fs.Link(path, twin))
	}))
	update(t, fs, storeOf(tuesday))
	if got := contents(t, fs, "copy"); !maps.Equal(got, monday) {
		t.Errorf("the copy holds %q", got)
	}
	_, err := Store(t.Context(), fs, "copy", storeOf(map[string]string{"grown": "head, and another tail"}).backUp)
	if check(t, err); !maps.Equal(contents(t, fs, "b"), tuesday) {
		t.Error("a backup to the copy changed the original")
	}
}

func TestARestoreSaysThatItsBackupWasReplacedMeanwhile(t *testing.T) {
	fs, s := backedUp(t, monday), storeOf(tuesday)
	_, err := Restore(fs, "b", "data", func(int64) error {
		_, err := Store(t.Context(), fs, "b", s.backUp)
		return err
	})
	if !errors.Is(err, fault.Busy) {
		t.Errorf("got %v", err)
	}
}
