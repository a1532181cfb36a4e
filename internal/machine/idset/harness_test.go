package idset

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testWindow  = time.Hour
	testTimeout = 30 * time.Second
	firstShard  = shard.ID(10)
	// nobody as an owner in a test calls as Shackle's routes do.
	nobody = "-"
)

// set is an ID set on the real driver, with tables small enough to be sealed all the time.
type set struct {
	*shardtest.Harness
	t      testing.TB
	shards int
	keys   idstore.Keys
	base   Request
}

func newSet(t testing.TB, shards int) *set {
	var specs []shard.Spec
	for i := range shards {
		specs = append(specs, shard.Spec{ID: firstShard + shard.ID(i), Kind: shard.KindIDSet, Name: "s", Index: int32(i), Dir: fmt.Sprint("ids/", i)})
	}
	return &set{
		Harness: shardtest.New(t, Factory(idstore.NewPool(1)), specs...), t: t, shards: shards,
		keys: idstore.Keys{{Generation: 1, Secret: [16]byte{1}}},
		base: Request{Settings: Settings{Version: 1, Window: testWindow}, Timeout: testTimeout, LocksMax: 1000},
	}
}

func (s *set) try(c Call) (*Reply, error) {
	if c.Owner == nobody {
		c.Owner, c.Ownerless = "", true
	}
	if err := c.Validate(); err != nil {
		return nil, err
	}
	message := Change
	if c.Op == Check {
		message = Query
	}
	shares := c.Split(s.keys, s.shards, s.base)
	replies := make([]*Reply, len(shares))
	var failure error
	for i, share := range shares {
		reply, err := message.Call(context.Background(), s, firstShard+shard.ID(share.Shard), &share.Request)
		if replies[i] = reply; err != nil {
			failure = err
		}
	}
	if failure != nil && len(shares) == 1 {
		return nil, failure
	}
	return c.Join(shares, replies), failure
}

func (s *set) do(op Op, owner string, ids ...string) *Reply {
	s.t.Helper()
	reply, err := s.try(Call{Op: op, Owner: owner, IDs: ids})
	if err != nil {
		s.t.Fatal(err)
	}
	return reply
}

// want checks a reply, written as "[2 3]" or, with flagged indexes, "[2 3] [0]".
func (s *set) want(want string, op Op, owner string, ids ...string) {
	s.t.Helper()
	if got := format(s.do(op, owner, ids...)); got != want {
		s.t.Fatalf("%s by %q of %q gives %s, want %s", op, owner, ids, got, want)
	}
}

func format(r *Reply) string {
	text := fmt.Sprint(Convert[int](r.Statuses))
	if len(r.Flagged) > 0 {
		text += fmt.Sprint(" ", r.Flagged)
	}
	return text
}

func (s *set) tick() {
	s.t.Helper()
	for i := range shard.ID(s.shards) {
		if _, err := Tick.Call(context.Background(), s, firstShard+i, &TickRequest{Settings: s.base.Settings, Key: s.keys[0].Generation}); err != nil {
			s.t.Fatal(err)
		}
	}
}

func (s *set) setWindow(window time.Duration) {
	s.base.Settings = Settings{Version: s.base.Settings.Version + 1, Window: window}
	s.tick()
}

func (s *set) rotate() {
	next := s.keys[0].Generation + 1
	s.keys = slices.Insert(slices.Clone(s.keys), 0, idstore.Key{Generation: next, Secret: [16]byte{byte(next)}})
}

func (s *set) checkpoint() {
	s.t.Helper()
	if err := s.Checkpoint(context.Background()); err != nil {
		s.t.Fatal(err)
	}
}

func (s *set) stats() (sum Stats) {
	s.t.Helper()
	for i := range shard.ID(s.shards) {
		stats, err := Describe.Call(context.Background(), s, firstShard+i, &shard.None{})
		if err != nil {
			s.t.Fatal(err)
		}
		sum.Add(*stats)
	}
	return sum
}

func numbered(from, to int) (ids []string) {
	for i := from; i < to; i++ {
		ids = append(ids, fmt.Sprint("id-", i))
	}
	return ids
}
