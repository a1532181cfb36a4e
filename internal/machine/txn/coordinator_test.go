package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

const (
	self     shard.ID = 10
	logA     shard.ID = 20
	logB     shard.ID = 21
	offsets  shard.ID = 30
	deleted  shard.ID = 40
	idExpiry          = time.Hour
)

// rig is a coordinator whose participants only note what they are sent. It runs on synctest's clock.
type rig struct {
	*shardtest.Harness
	t     *testing.T
	spare int64

	mu    sync.Mutex
	heard map[shard.ID][]string
	down  map[shard.ID]bool
}

// intercept is the coordinator's router.
type intercept struct {
	shard.Router
	r *rig
}

func (i intercept) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	if to == self {
		return i.Router.Send(ctx, to, op, req)
	}
	r := i.r
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case to == deleted:
		return nil, fault.UnknownShard
	case r.down[to]:
		return nil, fault.NoLeader
	}
	outcome := map[bool]string{true: "commit", false: "abort"}
	var line string
	switch req := req.(type) {
	case *partition.Txn:
		line = fmt.Sprint("begin e", req.Epoch)
	case *group.BeginRequest:
		line = fmt.Sprint("begin e", req.Epoch)
	case *partition.Marker:
		line = fmt.Sprint(outcome[req.Commit], " e", req.Txn.Epoch)
	case *group.MarkerRequest:
		line = fmt.Sprint(outcome[req.Commit], " e", req.Epoch)
	}
	r.heard[to] = append(r.heard[to], line)
	return &shard.None{}, nil
}

func withRig(t *testing.T, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, heard: map[shard.ID][]string{}, down: map[shard.ID]bool{}}
		factory := Factory(Options{TimeoutMax: 15 * time.Minute, IDExpiry: func() time.Duration { return idExpiry }, Removed: func(id shard.ID) bool { return id == deleted }})
		r.Harness = shardtest.NewWith(t, engine.Config{Clock: shard.SystemClock(), MarkAfter: time.Minute, Factory: func(env shard.Env) (shard.Machine, error) {
			env.Router = intercept{env.Router, r}
			return factory(env)
		}}, shard.Spec{ID: self, Kind: shard.KindTxn})
		test(r)
	})
}

func call[Req, Reply any](r *rig, m *shard.Message[Req, Reply], req Req, want error) (reply Reply) {
	r.t.Helper()
	got, err := m.Call(r.t.Context(), r.Driver, self, &req)
	if !errors.Is(err, want) {
		r.t.Fatalf("%s: got %v, want %v", m, err, want)
	}
	if got != nil {
		reply = *got
	}
	return reply
}

func (r *rig) init(current *Producer, want error) Producer {
	r.t.Helper()
	r.spare++
	return call(r, Init, InitRequest{ID: "x", Timeout: time.Minute, Spare: r.spare, Current: current}, want)
}

func (r *rig) add(p Producer, want error, partitions ...shard.ID) uint64 {
	r.t.Helper()
	return call(r, Add, AddRequest{ID: "x", Producer: p, Participants: Participants{Partitions: partitions}}, want).Number
}

func (r *rig) end(p Producer, commit bool, want error) {
	r.t.Helper()
	call(r, End, EndRequest{ID: "x", Producer: p, Commit: commit}, want)
}

func (r *rig) setDown(id shard.ID, down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down[id] = down
}

// expect checks what a participant was sent since the last check, repeats aside.
func (r *rig) expect(id shard.ID, want string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Join(slices.Compact(r.heard[id]), ", "); got != want {
		r.t.Fatalf("shard %d was sent %q, want %q", id, got, want)
	}
	delete(r.heard, id)
}

func (r *rig) expectState(want State) {
	r.t.Helper()
	if got := call(r, Describe, Name{"x"}, nil).State; got != want {
		r.t.Fatalf("the state is %s, want %s", got, want)
	}
}

func TestEveryParticipantGetsABeginAndAMarker(t *testing.T) {
	withRig(t, func(r *rig) {
		p := r.init(nil, nil)
		first := r.add(p, nil, logA, deleted)
		if same := call(r, Add, AddRequest{"x", p, Participants{Groups: []shard.ID{offsets}}}, nil).Number; same != first {
			t.Errorf("one transaction has the numbers %d and %d", first, same)
		}
		r.end(p, true, nil)
		r.expectState(CompleteCommit)
		r.expect(offsets, "begin e0, commit e0")

		if second := r.add(p, nil, logB); second <= first {
			t.Errorf("transaction %d follows %d", second, first)
		}
		r.end(p, false, nil)
		r.expect(logA, "begin e0, commit e0")
		r.expect(logB, "begin e0, abort e0")
	})
}

func TestALateCopyOfACommitLeavesTheNextTransactionOpen(t *testing.T) {
	withRig(t, func(r *rig) {
		p := r.init(nil, nil)
		commit := EndRequest{ID: "x", Producer: p, Commit: true, Number: r.add(p, nil, logA)}
		call(r, End, commit, nil)
		r.expect(logA, "begin e0, commit e0")

		r.add(p, nil, logB)
		call(r, End, commit, nil)
		r.expectState(Ongoing)
		r.expect(logB, "begin e0")
	})
}

func TestDecidedTransactionFinishesAfterACrash(t *testing.T) {
	for _, checkpoint := range []bool{false, true} {
		withRig(t, func(r *rig) {
			p := r.init(nil, nil)
			r.add(p, nil, logA, logB)
			r.setDown(logA, true)
			r.end(p, true, nil)
			r.expect(logB, "begin e0, commit e0")
			r.add(p, fault.ConcurrentTxn, logB)
			r.init(nil, fault.ConcurrentTxn)
			call(r, Abort, AbortRequest{"x", call(r, Describe, Name{"x"}, nil).Number}, fault.InvalidTxnState)
			if checkpoint {
				r.Restart()
			}
			r.Crash(memfs.DropUnsynced, 1)

			time.Sleep(2 * idExpiry) // Neither the timeout nor expiry touches what is decided.
			r.expectState(PrepareCommit)
			r.setDown(logA, false)
			r.end(p, true, nil)
			r.expect(logA, "begin e0, commit e0")
		})
	}
}

func TestParticipantWhoseBeginFailedStillGetsTheMarker(t *testing.T) {
	withRig(t, func(r *rig) {
		p := r.init(nil, nil)
		r.setDown(logA, true)
		r.add(p, fault.ConcurrentTxn, logA)
		r.setDown(logA, false)
		r.end(p, false, nil)
		r.expect(logA, "abort e0")
	})
}

func TestTimeoutAbortsAndItsProducerCanRecover(t *testing.T) {
	withRig(t, func(r *rig) {
		p := r.init(nil, nil)
		r.add(p, nil, logA)
		time.Sleep(40 * time.Second)
		r.add(p, nil, logB) // This does not restart the timeout, and neither does a crash.
		r.Crash(memfs.DropUnsynced, 1)
		time.Sleep(19 * time.Second)
		r.expectState(Ongoing)
		time.Sleep(2 * time.Second)
		r.expect(logA, "begin e0, abort e1")
		r.end(p, true, fault.ProducerFenced)

		next := r.init(&p, nil)
		r.add(next, nil, logA)
		r.expect(logA, "begin e1")
		r.init(&p, fault.ProducerFenced)
		if stats := shardtest.Machine[*Coordinator](r.Harness, self).Stats(); stats.TimedOut != 1 || stats.Open != 1 {
			t.Errorf("stats: %+v", stats)
		}
	})
}

func TestOnlyTheHolderGetsANewEpoch(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.init(nil, nil)
		r.add(first, nil, logA)
		second := r.init(&first, nil)
		r.expect(logA, "begin e0, abort e1")
		if again := r.init(&first, nil); again != second || second.Epoch != 1 {
			t.Errorf("a repeated request got %v, and the first %v", again, second)
		}
		r.init(nil, nil)
		r.init(&first, fault.ProducerFenced)
		r.init(&second, fault.ProducerFenced)
		r.add(second, fault.ProducerFenced, logA)
		r.add(Producer{ID: 99}, fault.InvalidProducerID, logA)
	})
}

func TestOperatorsAbortFencesForGood(t *testing.T) {
	withRig(t, func(r *rig) {
		p := r.init(nil, nil)
		number := r.add(p, nil, logA)
		call(r, Abort, AbortRequest{"x", number - 1}, fault.InvalidTxnState)
		call(r, Abort, AbortRequest{"x", number}, nil)
		call(r, Abort, AbortRequest{"x", number}, nil)
		r.expect(logA, "begin e0, abort e1")
		r.init(&p, fault.ProducerFenced)
	})
}

func TestNativeTransactionIsAbortedAtARestart(t *testing.T) {
	withRig(t, func(r *rig) {
		r.add(call(r, Init, InitRequest{ID: "x", Timeout: time.Minute, Native: true}, nil), nil, logA)
		r.Crash(memfs.DropUnsynced, 1)
		time.Sleep(time.Second)
		r.expect(logA, "begin e0, abort e1")
	})
}

func TestUnusedIDExpires(t *testing.T) {
	withRig(t, func(r *rig) {
		p := r.init(nil, nil)
		time.Sleep(idExpiry * 9 / 10)
		r.add(p, nil, logA)
		r.end(p, true, nil)
		time.Sleep(idExpiry * 9 / 10)
		r.expectState(CompleteCommit)
		time.Sleep(idExpiry * 3 / 10)
		call(r, Describe, Name{"x"}, fault.UnknownTxn)
		r.add(p, fault.InvalidProducerID, logA)
		if next := r.init(&p, nil); next.ID == p.ID {
			t.Errorf("the expired producer ID %d was given out again", p.ID)
		}
	})
}
