package idstore

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const epoch = shard.Time(1_700_000_000 * time.Second)

// tinyBudget gives tables of 64 slots, so that a few hundred IDs seal and merge.
const tinyBudget = 4 * 64 * slotBytes

var testKeys = Keys{{Generation: 1, Secret: [16]byte{1, 2, 3}}}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func envOn(fs vfs.FS, root string) shard.Env {
	return shard.Env{Spec: shard.Spec{Dir: "sets/a-0"}, FS: fs, Dir: filepath.Join(root, "sets", "a-0")}
}

func memEnv(fs *memfs.FS) shard.Env { return envOn(fs, "/") }

func restored(t failer, env shard.Env, pool *Pool, state []byte) *Store {
	t.Helper()
	s := New(env, pool)
	check(t, s.Restore(state))
	return s
}

// open returns a store that is closed when the test ends.
func open(t testing.TB, env shard.Env, pool *Pool, state []byte) *Store {
	t.Helper()
	s := restored(t, env, pool, state)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func printsOf(keys Keys, ids ...int) Prints {
	h := keys.Hasher("")
	p := h.Prints(nil)
	for _, id := range ids {
		h.AddString(&p, fmt.Sprint("id-", id))
	}
	return p
}

func span(from, to int) Prints {
	ids := make([]int, to-from)
	for i := range ids {
		ids[i] = from + i
	}
	return printsOf(testKeys, ids...)
}

func add(t failer, s *Store, p Prints, now shard.Time) []Verdict {
	t.Helper()
	check(t, s.Admit(p))
	verdicts, err := s.Lookup(p, nil)
	check(t, err)
	check(t, s.AddUnseen(p, verdicts, now))
	return verdicts
}

func wantAll(t failer, s *Store, p Prints, want Verdict) {
	t.Helper()
	verdicts, err := s.Lookup(p, nil)
	check(t, err)
	if i := slices.IndexFunc(verdicts, func(v Verdict) bool { return v != want }); i >= 0 {
		t.Fatalf("ID %d of %d has verdict %d, want %d", i, len(verdicts), verdicts[i], want)
	}
}

func checkpoint(t failer, s *Store) []byte {
	t.Helper()
	cp, err := s.Checkpoint()
	check(t, err)
	state, err := cp.Sync()
	check(t, err)
	cp.Done(true)
	return state
}

// settle waits for background work to end.
func settle(s *Store) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.sealing || s.working[merging] || s.working[filtering] {
		s.changed.Wait()
	}
}

func filesOf(t failer, env shard.Env) (paths []string, bytes int64) {
	t.Helper()
	check(t, vfs.Walk(env.FS, filepath.Join(env.Dir, Dir), func(path string, size int64) error {
		paths, bytes = append(paths, path), bytes+size
		return nil
	}))
	return paths, bytes
}
