package group

import (
	"strconv"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

func TestAnIdleGroupKeepsItsPositionAsLongAsItsPartition(t *testing.T) {
	withRig(t, func(r *rig) {
		who := r.joinAlone("g")
		call(r, Commit, commitOf("g", who, orders, 4))
		call(r, Leave, LeaveRequest{Group: "g", Members: []Identity{who}})
		r.pass(3 * week)
		r.restart()
		r.wantOffset("g", orders, 4)
		r.standings[orders.Shard] = Deleted
		r.pass(time.Hour)
		refused(r, fault.UnknownGroup, Describe, Name{"g"})
	})
}

// fill gives the shard its limit of groups, with new ones that have a position in a partition.
func (r *rig) fill(p Partition) {
	e := &shard.Entry{Clock: r.Now()}
	for _, m := range []*Machine{r.m, r.follower} {
		for i := len(m.state.groups); i < shardGroupsMax; i++ {
			m.state.set(e, "filler"+strconv.Itoa(i), Offset{Partition: p}, false)
		}
	}
}

func TestAtTheLimitOfGroupsTheLongestIdleGoes(t *testing.T) {
	withRig(t, func(r *rig) {
		protected := Partition{Shard: 12, Topic: "protected"}
		r.standings[protected.Shard] = Protecting
		// The three oldest may not go.
		call(r, Commit, commitOf("live", r.joinAlone("live"), orders, 1))
		call(r, Open, OpenRequest{Cursor: Cursor{Name: "holder", Partition: protected}, Start: 2})
		call(r, Commit, commitOf("staged", outside, orders, 3))
		call(r, Begin, BeginRequest{ProducerID: 7, Txn: 1})
		call(r, Commit, inTxn(commitOf("staged", outside, orders, 30), 7, 0))
		for _, name := range []string{"first", "woken", "second", "third"} {
			r.pass(time.Second)
			call(r, Commit, commitOf(name, outside, orders, 4))
		}
		r.fill(protected)

		r.rules = shard.Rules1
		refused(r, fault.LimitReached, Commit, commitOf("committer", outside, protected, 5))
		r.rules = shard.Rules2
		call(r, Commit, commitOf("committer", outside, protected, 5))
		r.wantOffset("first", orders, -1)
		r.wantOffset("woken", orders, 4)

		// A group that is used after it was chosen stays.
		r.beforeApply = func(op shard.Op) {
			if op == shard.Op(evictOp) {
				r.beforeApply = nil
				call(r, Commit, commitOf("woken", outside, protected, 6))
			}
		}
		call(r, Open, OpenRequest{Cursor: Cursor{Name: "opener", Partition: protected}})
		r.wantOffset("woken", orders, 4)
		r.wantOffset("second", orders, -1)
		r.wantOffset("third", orders, 4)
		r.joinAlone("joiner")
		r.wantOffset("third", orders, -1)

		refused(r, fault.LimitReached, Commit, commitOf("one too many", outside, orders, 7))
		r.wantOffset("live", orders, 1)
		r.wantOffset("holder", protected, 2)
		r.wantOffset("staged", orders, 3)
		if leader, follower := r.m.Stats().Groups, r.follower.Stats().Groups; leader != shardGroupsMax || follower != leader {
			t.Errorf("the leader has %d groups and the follower %d, want %d", leader, follower, shardGroupsMax)
		}
	})
}

func TestAtTheLimitOfPositionsEnoughIdleGroupsGo(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, name := range []string{"needy", "first", "second", "third"} {
			r.pass(time.Second)
			call(r, Commit, commitOf(name, outside, orders, 1))
		}
		r.m.state.positionCount, r.follower.state.positionCount = shardPositionsMax, shardPositionsMax
		call(r, Commit, CommitRequest{Group: "needy", Member: outside, Offsets: []Offset{
			{Partition: refunds, Offset: 2}, {Partition: Partition{Shard: 12, Topic: "returns"}},
		}})
		for name, want := range map[string]int64{"needy": 1, "first": -1, "second": -1, "third": 1} {
			r.wantOffset(name, orders, want)
		}
		r.wantOffset("needy", refunds, 2)
	})
}
