package group

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// rig drives one Machine inside a synctest bubble, and stands in for the partitions.
// Every entry also goes to a follower, whose state must match at each restart.
type rig struct {
	shard.Replica // only Now is used

	t *testing.T

	mu          sync.Mutex
	m, follower *Machine
	index, term uint64
	rules       uint16
	beforeApply func(shard.Op) // runs without the lock
	lose        error          // if set, commands fail with it
	written     int            // bytes of entries

	metadata  *fakeMetadata
	extent    Extent
	noData    map[int64]bool
	standings map[shard.ID]Standing
	holds     int
	onHold    func()
}

var (
	orders  = Partition{Shard: 10, Topic: "orders"}
	refunds = Partition{Shard: 11, Topic: "refunds"}
	outside = Identity{Generation: -1}
)

func withRig(t *testing.T, f func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, metadata: newMetadata(), rules: shard.RulesNewest, extent: Extent{End: 1 << 40}, noData: map[int64]bool{}, standings: map[shard.ID]Standing{}}
		r.follower = r.newMachine(nil)
		r.start(nil)
		defer func() { _ = r.m.Close() }()
		f(r)
	})
}

func (r *rig) newMachine(state []byte) *Machine {
	m := New(shard.Env{Self: r, Router: r, Log: slog.New(slog.DiscardHandler)}, Config{Partitions: r, Metadata: func() Metadata { return r.metadata }})
	if err := m.Restore(state); err != nil {
		r.t.Fatal(err)
	}
	return m
}

func (r *rig) start(state []byte) {
	r.m, r.term = r.newMachine(state), 1 // As on a single node, whose term never moves.
	r.m.Lead(r.term, true)
}

func (r *rig) checkpoint(m *Machine) []byte { return stateOf(r.t, m) }

func (r *rig) restart() {
	r.t.Helper()
	_ = r.m.Close()
	state := r.checkpoint(r.m)
	if !bytes.Equal(state, r.checkpoint(r.follower)) {
		r.t.Fatal("the follower's state differs from the leader's")
	}
	r.start(state)
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) Now() shard.Time { return shard.Time(time.Now().UnixNano()) }
func (r *rig) Rules() uint16   { return r.rules }

func (r *rig) Leader(shard.ID) shard.Leadership { return shard.Leadership{} }

func (r *rig) Send(ctx context.Context, _ shard.ID, op shard.Op, req any) (any, error) {
	if op.Mode() != shard.ModeCommand {
		return r.m.Serve(ctx, op.Code(), req)
	}
	if r.beforeApply != nil {
		r.beforeApply(op)
	}
	data, err := shard.Marshal(req)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lose != nil {
		return nil, r.lose
	}
	r.written += len(data)
	r.index++
	e := &shard.Entry{Index: r.index, Term: r.term, Rules: r.rules, Clock: r.Now(), Wall: int64(r.Now()), Op: op.Code(), Data: data}
	if _, err := r.follower.Apply(e); err != nil {
		return nil, err
	}
	reply, err := r.m.Apply(e)
	if refusal, ok := reply.(error); ok {
		return nil, refusal
	}
	return reply, err
}

func (r *rig) Standing(_ string, p Partition) Standing { return r.standings[p.Shard] }

func (r *rig) Hold(context.Context, shard.ID) (Extent, error) {
	r.mu.Lock()
	r.holds++
	r.mu.Unlock()
	if r.onHold != nil {
		r.onHold()
	}
	return r.extent, nil
}

func (r *rig) NextData(_ context.Context, _ shard.ID, offsets []int64) ([]int64, Extent, error) {
	if !slices.IsSorted(offsets) {
		r.t.Errorf("NextData was given unsorted offsets %v", offsets)
	}
	next := slices.Clone(offsets)
	for i := range next {
		for next[i] = max(next[i], r.extent.Start); r.noData[next[i]]; {
			next[i]++
		}
	}
	return next, r.extent, nil
}

// call sends a message that must succeed.
func call[Req, Reply any](r *rig, op *shard.Message[Req, Reply], req Req) *Reply {
	r.t.Helper()
	reply, err := op.Call(r.t.Context(), r, 0, &req)
	if err != nil {
		r.t.Fatalf("%s: %v", op, err)
	}
	return reply
}

// refused sends a message that must fail with want.
func refused[Req, Reply any](r *rig, want error, op *shard.Message[Req, Reply], req Req) {
	r.t.Helper()
	if _, err := op.Call(r.t.Context(), r, 0, &req); !errors.Is(err, want) {
		r.t.Fatalf("%s: got error %v, want %v", op, err, want)
	}
}

func commitOf(name string, who Identity, p Partition, offset int64) CommitRequest {
	return CommitRequest{Group: name, Member: who, Offsets: []Offset{{Partition: p, Offset: offset, LeaderEpoch: -1}}}
}

func (r *rig) wantOffset(name string, p Partition, want int64) {
	r.t.Helper()
	got := int64(-1)
	for _, pos := range call(r, Fetch, FetchRequest{Group: name, Partitions: []shard.ID{p.Shard}}).Positions {
		got = pos.Offset
	}
	if got != want {
		r.t.Fatalf("%s is at %d in %s, want %d", name, got, p.Topic, want)
	}
}

func (r *rig) wantHeld(p Partition, want ...GroupOffset) {
	r.t.Helper()
	if got := call(r, Positions, PositionsRequest{Partition: p.Shard}).Groups; !slices.Equal(got, want) {
		r.t.Errorf("positions in %s are %v, want %v", p.Topic, got, want)
	}
}

// joinAlone makes a stable group of one member, subscribed to orders.
func (r *rig) joinAlone(name string) Identity {
	r.t.Helper()
	joined := call(r, Join, JoinRequest{
		Group: name, SessionMs: 10_000, ProtocolType: consumerProtocol, Protocols: []Protocol{{"range", subscription("orders")}},
	})
	who := Identity{MemberID: joined.MemberID, Generation: joined.Generation}
	call(r, Sync, SyncRequest{Group: name, Member: who, Assignments: map[string][]byte{who.MemberID: []byte("all")}})
	return who
}

func subscription(topics ...string) []byte {
	out := []byte{0, 0, 0, 0, 0, byte(len(topics))}
	for _, topic := range topics {
		out = append(append(out, 0, byte(len(topic))), topic...)
	}
	return out
}
