package idset

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

func TestStatusTable(t *testing.T) {
	// Each row answers lock, commit, rollback, check and forget by "me", then what check by "me" says afterwards.
	rows := []struct {
		name         string
		prepare      func(s *set)
		answer, then string
	}{
		{"open", func(*set) {}, "24111", "24111"},
		{"expired", func(s *set) { s.do(Commit, "me", "x"); s.Clock.Advance(testWindow) }, "24111", "24111"},
		{"timed out", func(s *set) { s.do(Lock, "you", "x"); s.Clock.Advance(testTimeout) }, "24111", "24111"},
		{"mine", func(s *set) { s.do(Lock, "me", "x") }, "24121", "24121"},
		{"yours", func(s *set) { s.do(Lock, "you", "x") }, "34333", "34333"},
		{"nobody's", func(s *set) { s.do(Lock, nobody, "x") }, "34333", "34333"},
		{"committed", func(s *set) { s.do(Commit, "you", "x") }, "44441", "44441"},
	}
	for _, row := range rows {
		for i, op := range Ops {
			t.Run(fmt.Sprint(row.name, " ", op), func(t *testing.T) {
				s := newSet(t, 1)
				row.prepare(s)
				if got := s.do(op, "me", "x").Statuses[0]; got != Status(row.answer[i]-'0') {
					t.Errorf("the status is %d, want %c", got, row.answer[i])
				}
				s.Crash(memfs.DropUnsynced, 1)
				s.want("["+row.then[i:i+1]+"]", Check, "me", "x")
			})
		}
	}
}

func TestOwnerlessLocks(t *testing.T) {
	s := newSet(t, 3)
	s.want("[2 3 2]", Lock, nobody, "a", "a", "b")
	s.want("[3]", Lock, nobody, "a")
	s.want("[2]", Lock, "me", "c")
	s.want("[3 3]", Check, "", "a", "c")
	s.want("[3 3]", Forget, "", "a", "c")
	s.want("[1 3]", Rollback, nobody, "a", "c")
	s.want("[4 4 4 4] [0 2]", Commit, nobody, "a", "b", "c", "a")
}

func TestBucketsAreSeparate(t *testing.T) {
	s := newSet(t, 2)
	s.do(Commit, nobody, "a", "ba")
	for _, want := range []string{"[2]", "[3]"} {
		for _, bucket := range []string{"b", "c"} {
			if reply, err := s.try(Call{Op: Lock, Owner: nobody, IDs: []string{"a"}, Bucket: bucket}); err != nil || format(reply) != want {
				t.Fatalf("bucket %s gives %v, %v; want %s", bucket, reply, err, want)
			}
		}
	}
}

func TestRenewalRetakenAndUnlocked(t *testing.T) {
	s := newSet(t, 2)
	s.want("[2 2 2 2]", Lock, "first", "a", "b", "c", "d")
	s.Clock.Advance(testTimeout - time.Second)
	s.want("[2 3]", Lock, "first", "a", "a")
	s.Clock.Advance(time.Second)
	s.Restart()
	for range 3 { // An answer may be lost.
		s.want("[3 2 2] [1]", Lock, "second", "a", "b", "new")
		s.Restart()
	}
	s.want("[4 4 4] [1 2]", Commit, "first", "a", "b", "c")
	s.want("[4]", Commit, "second", "b")
	if got, want := s.stats().Counts, (Counts{Committed: 3, Retaken: 1, Unlocked: 2}); got != want {
		t.Fatalf("the counts are %+v, want %+v", got, want)
	}
	s.Clock.Advance(RetakenWithin)
	s.want("[2 2] [1]", Lock, "third", "d", "new")
}

func TestCommitDoesNotRestartTheWindow(t *testing.T) {
	s := newSet(t, 1)
	s.do(Commit, "me", "a")
	s.Clock.Advance(testWindow - time.Second)
	s.want("[4]", Commit, "me", "a")
	s.Clock.Advance(time.Second)
	s.want("[1]", Check, "", "a")
}

func TestLocksAreNeverEvicted(t *testing.T) {
	s := newSet(t, 1)
	s.base.LocksMax = 2
	s.do(Commit, "me", "done")
	s.want("[2 2 0 0 4]", Lock, "me", "a", "b", "c", "c", "done")
	s.Restart()
	s.want("[2 0]", Lock, "me", "a", "c")
	s.want("[3 3]", Check, "you", "a", "b")
	s.do(Rollback, "me", "b")
	s.want("[2]", Lock, "you", "c")
	for i := range 20 {
		s.Clock.Advance(testTimeout)
		s.want("[2 2]", Lock, "me", numbered(2*i, 2*i+2)...)
	}
	if held := shardtest.Machine[*Machine](s.Harness, firstShard).locks.byID.locks; held > 4 || s.stats().Counts.Refused != 3 {
		t.Fatalf("%d locks are remembered, and the stats are %+v", held, s.stats())
	}
}

func TestAFewLocksDoNotPinTheirWholeCall(t *testing.T) {
	s := newSet(t, 1)
	s.do(Lock, "me", numbered(0, 1000)...)
	s.do(Commit, "me", numbered(1, 1000)...)
	if grants := shardtest.Machine[*Machine](s.Harness, firstShard).locks.grants(); len(grants) != 1 || cap(grants[0].IDs) > 64 {
		t.Fatalf("the grants are %+v", grants)
	}
}

func TestRotationKeepsIDsAndLocks(t *testing.T) {
	s := newSet(t, 4)
	s.do(Commit, "me", "a", "b")
	s.do(Lock, "me", "c", "d")
	old := s.keys
	s.rotate()
	s.tick()
	s.want("[4 3 2]", Lock, "you", "a", "c", "e")
	s.want("[1]", Forget, "", "b")
	s.want("[4 4] [1]", Commit, "me", "d", "b")
	if got := s.stats().Store.OldestKey; got != 1 {
		t.Fatalf("the oldest key is %d", got)
	}
	s.keys, old = old, s.keys
	for _, op := range []Op{Lock, Check} {
		if _, err := s.try(Call{Op: op, Owner: "me", IDs: []string{"d"}}); !errors.Is(err, fault.StaleKey) {
			t.Fatalf("%s without the new key gives %v", op, err)
		}
	}
	s.keys = old
	s.want("[4 4 2 4]", Check, "me", "a", "b", "c", "d")
}

func TestAQuietShardFreesEverything(t *testing.T) {
	s := newSet(t, 1)
	s.do(Commit, "me", numbered(0, 600)...)
	s.do(Lock, "me", "left")
	s.checkpoint()
	m := shardtest.Machine[*Machine](s.Harness, firstShard)
	if stats := s.stats(); stats.Store.DiskBytes == 0 || stats.Locks != 1 {
		t.Fatalf("the stats are %+v", stats)
	}
	s.Clock.Advance(2 * RetakenWithin)
	for deadline := time.Now().Add(time.Minute); m.Due(s.Replica(firstShard).Now(), s.base.Settings) || s.stats().Store.MemoryBytes+m.GarbageBytes() > 0; {
		if time.Now().After(deadline) {
			t.Fatalf("the shard still holds %+v", s.stats())
		}
		s.tick()
		s.checkpoint()
	}
	if stats := s.stats(); stats.Store.DiskBytes != 0 || stats.Store.OldestKey != 0 {
		t.Fatalf("the stats are %+v", stats)
	}
}

func TestValidateNamesTheItem(t *testing.T) {
	for want, c := range map[string]Call{
		"index 1 is empty":         {Op: Check, IDs: []string{"a", ""}},
		"index 0 is 1025 bytes":    {Op: Check, IDs: []string{strings.Repeat("x", IDBytesMax+1)}},
		"index 100000 is past":     {Op: Check, IDs: make([]string, IDsMax+1)},
		"rollback needs an owner":  {Op: Rollback},
		"owner is 257 bytes":       {Op: Lock, Owner: strings.Repeat("x", 257)},
		"bucket's name is 257":     {Op: Check, Bucket: strings.Repeat("x", 257)},
		"only lock takes":          {Op: Commit, Owner: "me", Timeout: time.Second},
		"timeout must be between ": {Op: Lock, Owner: "me", Timeout: -1},
	} {
		if err := c.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

var update = flag.Bool("update", false, "write the fixture of a new format version")

func stateOf(t testing.TB, m *Machine) []byte {
	t.Helper()
	cp, err := m.Checkpoint()
	if err != nil {
		t.Fatal(err)
	}
	defer cp.Done(false)
	state, err := cp.Sync()
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func bareMachine(t testing.TB) *Machine {
	m, _ := Factory(nil)(shard.Env{FS: memfs.New(), Dir: "set"})
	t.Cleanup(func() { _ = m.Close() })
	return m.(*Machine)
}

func sample(t testing.TB) (entries [][]byte, state []byte) {
	s, m := newSet(t, 1), bareMachine(t)
	for i, c := range []Call{{Op: Lock, Owner: "me", IDs: numbered(0, 3)}, {Op: Commit, Owner: "me", IDs: numbered(1, 4)}} {
		entries = append(entries, c.Split(s.keys, 1, s.base)[0].Request.AppendCompact(nil))
		if _, err := m.Apply(&shard.Entry{Rules: shard.RulesNewest, Index: uint64(i + 1), Clock: 1e18, Op: Change.Code(), Data: entries[i]}); err != nil {
			t.Fatal(err)
		}
	}
	return entries, stateOf(t, m)
}

func TestFixture(t *testing.T) {
	entries, state := sample(t)
	for name, written := range map[string][]byte{"testdata/v1.entry": entries[0], "testdata/v1.state": state} {
		if *update {
			_ = os.WriteFile(name, written, 0o644)
		}
		if stored, err := os.ReadFile(name); err != nil || !bytes.Equal(stored, written) {
			t.Fatalf("%s differs from what is written now: %v", name, err)
		}
	}
	m := bareMachine(t)
	if err := m.Restore(state); err != nil || !bytes.Equal(stateOf(t, m), state) {
		t.Fatalf("the state does not survive a round trip: %v", err)
	}
	var shards []int
	for _, id := range numbered(0, 8) {
		shards = append(shards, shardOf(id, 5))
	}
	if got := fmt.Sprint(shards); got != "[2 1 2 1 1 3 0 4]" {
		t.Fatalf("IDs have moved to the shards %s", got)
	}
}

func FuzzMessages(f *testing.F) {
	entries, state := sample(f)
	for _, seed := range append(entries, state, (&Reply{[]Status{2, 3}, []int{1}}).AppendCompact(nil)) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var reply, again Reply
		if reply.DecodeCompact(data) == nil && (again.DecodeCompact(reply.AppendCompact(nil)) != nil || !reflect.DeepEqual(reply, again)) {
			t.Fatalf("%x does not survive a round trip", data)
		}
		m := bareMachine(t)
		if m.Restore(data) != nil && m.Restore(state) != nil {
			t.Fatal("a bad state spoils the next")
		}
		for _, op := range []shard.Code{Change.Code(), Tick.Code()} {
			if _, err := m.Apply(&shard.Entry{Rules: shard.RulesNewest, Index: 9, Clock: 1e18, Op: op, Data: data}); err != nil {
				t.Fatalf("a bad entry stops the shard: %v", err)
			}
		}
	})
}
