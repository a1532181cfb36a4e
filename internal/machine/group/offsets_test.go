package group

import (
	"bytes"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const week = 7 * 24 * time.Hour

func TestMembersAndOffsetsSurviveARestart(t *testing.T) {
	withRig(t, func(r *rig) {
		who := r.joinAlone("g")
		call(r, Commit, commitOf("g", who, orders, 5))
		r.restart()
		call(r, Heartbeat, HeartbeatRequest{Group: "g", Member: who})
		r.wantOffset("g", orders, 5)
		if d := call(r, Describe, Name{"g"}); d.State != StateStable || string(d.Members[0].Assignment) != "all" {
			t.Fatalf("after a restart the group is %+v", d)
		}
		refused(r, fault.UnknownMember, Commit, commitOf("g", outside, orders, 1))
		refused(r, fault.GroupNotEmpty, Delete, Name{"g"})

		r.pass(11 * time.Second)
		if len(r.m.leader.live) != 0 {
			t.Fatal("a group without members still has a classicGroup")
		}
		r.restart()
		call(r, Commit, commitOf("g", outside, orders, 1))
		call(r, Delete, Name{"g"})
		refused(r, fault.UnknownGroup, Describe, Name{"g"})
		r.wantHeld(orders)
	})
}

func TestSavesAfterARestartAreNotTakenForStale(t *testing.T) {
	withRig(t, func(r *rig) {
		for range 5 {
			call(r, Leave, LeaveRequest{Group: "g", Members: []Identity{r.joinAlone("g")}})
		}
		r.restart()
		who := r.joinAlone("g")
		r.restart()
		call(r, Heartbeat, HeartbeatRequest{Group: "g", Member: who})
	})
}

func TestLosingLeadershipReleasesWaitingJoins(t *testing.T) {
	withRig(t, func(r *rig) {
		r.joinAlone("g")
		go refused(r, fault.NotLeader, Join, JoinRequest{
			Group: "g", SessionMs: 10_000, ProtocolType: consumerProtocol, Protocols: []Protocol{{Name: "range"}},
		})
		synctest.Wait()
		r.m.Lead(r.term, false)
		synctest.Wait()
	})
}

func TestBadJoinsAreRefusedAndLeaveNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		refused(r, fault.InvalidGroup, Join, JoinRequest{SessionMs: 10_000})
		refused(r, fault.InvalidSessionTimeout, Join, JoinRequest{Group: "g", SessionMs: 1})
		refused(r, fault.InconsistentProtocol, Join, JoinRequest{Group: "g", SessionMs: 10_000, ProtocolType: consumerProtocol})
		refused(r, fault.UnknownMember, Sync, SyncRequest{Group: "g", Member: Identity{MemberID: "x"}})
		if groups := call(r, List, ListRequest{}).Groups; len(groups) != 0 {
			t.Fatalf("refused requests left %v", groups)
		}
	})
}

func TestCommitOvertakenByARebalanceIsRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		who := r.joinAlone("g")
		r.beforeApply = func(op shard.Op) {
			if op == commitOp {
				call(r, Leave, LeaveRequest{Group: "g", Members: []Identity{who}})
				r.joinAlone("g")
			}
		}
		refused(r, fault.IllegalGeneration, Commit, commitOf("g", who, orders, 5))
		r.wantOffset("g", orders, -1)
	})
}

func TestOnlyNewAndRewoundProtectingPositionsAreHeld(t *testing.T) {
	withRig(t, func(r *rig) {
		r.standings[orders.Shard] = Protecting
		for _, c := range []struct {
			p      Partition
			offset int64
			holds  int
		}{{refunds, 5, 0}, {orders, 5, 1}, {orders, 9, 1}, {orders, 9, 1}, {orders, 3, 2}, {refunds, 1, 2}} {
			call(r, Commit, commitOf("g", outside, c.p, c.offset))
			if r.holds != c.holds {
				t.Fatalf("after committing %d in %s there were %d holds, want %d", c.offset, c.p.Topic, r.holds, c.holds)
			}
		}

		// From before the hold until the entry is applied, a trim sees the rewind.
		r.onHold = func() { r.wantHeld(orders, GroupOffset{"g", 1}) }
		r.beforeApply = func(shard.Op) { r.onHold() }
		call(r, Commit, commitOf("g", outside, orders, 1))

		// A commit that turns into a rewind on its way to the journal gets a hold too.
		r.onHold, r.holds = nil, 0
		r.beforeApply = func(shard.Op) {
			r.beforeApply = nil
			call(r, Commit, commitOf("g", outside, orders, 50))
		}
		call(r, Commit, commitOf("g", outside, orders, 20))
		if r.wantHeld(orders, GroupOffset{"g", 20}); r.holds != 1 {
			t.Fatalf("there were %d holds, want 1", r.holds)
		}

		// Another leader knew nothing of the intent, so the hold is void.
		r.onHold = func() { r.term++ }
		refused(r, fault.NotLeader, Commit, commitOf("g", outside, orders, 2))
	})
}

func TestExpirySparesWhatIsInUse(t *testing.T) {
	withRig(t, func(r *rig) {
		r.m.cfg.OffsetRetention = func() time.Duration { return week }
		protected := Partition{Shard: 12, Topic: "protected"}
		r.standings[protected.Shard] = Protecting
		call(r, Commit, commitOf("idle", outside, orders, 1))
		call(r, Commit, commitOf("holder", outside, protected, 2))
		call(r, Open, OpenRequest{Cursor: Cursor{Name: "cursor", Partition: refunds}, Start: 3})
		r.m.cfg.SessionMax = 3 * week
		joined := call(r, Join, JoinRequest{
			Group: "live", SessionMs: int32(2 * week / time.Millisecond), ProtocolType: consumerProtocol,
			Protocols: []Protocol{{"range", subscription("orders")}},
		})
		who := Identity{MemberID: joined.MemberID, Generation: joined.Generation}
		call(r, Sync, SyncRequest{Group: "live", Member: who})
		call(r, Commit, commitOf("live", who, orders, 4))
		call(r, Commit, commitOf("live", who, refunds, 5))

		r.pass(week - time.Hour)
		r.wantOffset("idle", orders, 1)
		r.pass(2 * time.Hour)
		refused(r, fault.UnknownGroup, Describe, Name{"idle"})
		r.wantOffset("holder", protected, 2)
		r.wantOffset("cursor", refunds, 3)
		r.wantOffset("live", orders, 4)
		r.wantOffset("live", refunds, -1)

		// The week starts when the last member leaves.
		call(r, Leave, LeaveRequest{Group: "live", Members: []Identity{who}})
		r.standings[refunds.Shard] = Deleted
		r.pass(week - time.Hour)
		r.wantOffset("live", orders, 4)
		r.wantOffset("cursor", refunds, -1)
		r.pass(2 * time.Hour)
		r.wantOffset("live", orders, -1)
		r.restart()
	})
}

func TestDeletingOffsetsAndPartitions(t *testing.T) {
	withRig(t, func(r *rig) {
		refused(r, fault.UnknownGroup, DeleteOffsets, DeleteOffsetsRequest{Group: "g"})
		who := r.joinAlone("g")
		call(r, Commit, commitOf("g", who, orders, 1))
		call(r, Commit, commitOf("g", who, refunds, 2))
		errs := call(r, DeleteOffsets, DeleteOffsetsRequest{Group: "g", Partitions: []Partition{orders, refunds}}).Errors
		if errs[0].Code != fault.GroupSubscribed || errs[1] != nil {
			t.Fatalf("got %v", errs)
		}
		r.wantOffset("g", orders, 1)
		r.wantOffset("g", refunds, -1)

		call(r, Commit, commitOf("other", outside, orders, 7))
		call(r, DropPartitions, DropRequest{Partitions: []shard.ID{orders.Shard}})
		refused(r, fault.UnknownGroup, Describe, Name{"other"})
		if stats := r.m.Stats(); stats.Positions != 0 || stats.Groups != 1 {
			t.Fatalf("after the drop: %+v", stats)
		}
	})
}

func inTxn(req CommitRequest, id int64, epoch int16) CommitRequest {
	req.Txn = &Producer{ID: id, Epoch: epoch}
	return req
}

func TestTransactionalOffsets(t *testing.T) {
	withRig(t, func(r *rig) {
		stage := inTxn(commitOf("g", outside, orders, 10), 7, 0)
		refused(r, fault.InvalidTxnState, Commit, stage)
		call(r, Begin, BeginRequest{ProducerID: 7, Txn: 1})
		call(r, Commit, stage)
		call(r, Begin, BeginRequest{ProducerID: 7, Txn: 1})
		r.restart()
		if p := call(r, Fetch, FetchRequest{Group: "g", All: true}).Positions; len(p) != 1 || !p[0].Pending || p[0].Offset != -1 {
			t.Fatalf("a pending first commit shows as %+v", p)
		}
		r.wantHeld(orders, GroupOffset{"g", 0})
		call(r, Marker, MarkerRequest{ProducerID: 7, Txn: 1, Commit: true})
		r.wantHeld(orders, GroupOffset{"g", 10})

		// A late begin cannot reopen it, and a repeated marker cannot end the next.
		call(r, Begin, BeginRequest{ProducerID: 7, Txn: 1})
		refused(r, fault.InvalidTxnState, Commit, stage)
		call(r, Begin, BeginRequest{ProducerID: 7, Txn: 2})
		call(r, Commit, inTxn(commitOf("g", outside, orders, 20), 7, 0))
		call(r, Marker, MarkerRequest{ProducerID: 7, Txn: 1, Commit: true})
		r.wantHeld(orders, GroupOffset{"g", 10})
		call(r, Marker, MarkerRequest{ProducerID: 7, Epoch: 1, Txn: 2})
		r.wantOffset("g", orders, 10)
		refused(r, fault.InvalidProducerEpoch, Commit, stage)

		// A commit written later wins over a transaction that ends later.
		call(r, Begin, BeginRequest{ProducerID: 7, Epoch: 1, Txn: 3})
		call(r, Commit, inTxn(commitOf("g", outside, orders, 4), 7, 1))
		r.wantHeld(orders, GroupOffset{"g", 4})
		call(r, Commit, commitOf("g", outside, orders, 30))
		call(r, Marker, MarkerRequest{ProducerID: 7, Epoch: 1, Txn: 3, Commit: true})
		r.wantOffset("g", orders, 30)

		r.pass(week + time.Hour)
		if len(r.m.state.producers) != 0 {
			t.Fatal("an idle producer is remembered for ever")
		}
	})
}

var update = flag.Bool("update", false, "rewrite the checkpoint fixture")

func TestCheckpointFixture(t *testing.T) {
	const path = "testdata/checkpoint-v1"
	withRig(t, func(r *rig) {
		cursor := Cursor{Name: "billing", Partition: orders}
		if *update {
			call(r, Commit, commitOf("g", r.joinAlone("g"), refunds, 5))
			call(r, Ack, AckRequest{Cursor: cursor, Before: 2, Offsets: []int64{4, 5, 9}})
			call(r, Begin, BeginRequest{ProducerID: 7, Txn: 3})
			call(r, Ack, AckRequest{Cursor: cursor, Before: 4, Txn: &Producer{ID: 7}})
			if err := os.WriteFile(path, r.checkpoint(r.m), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		fixture, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		_ = r.m.Close()
		r.start(fixture)
		if !bytes.Equal(r.checkpoint(r.m), fixture) {
			t.Error("the fixture does not encode back to itself")
		}
		r.wantOffset("g", refunds, 5)
		if d := call(r, Describe, Name{"g"}); d.State != StateStable || len(d.Members) != 1 {
			t.Errorf("the group is %+v", d)
		}
		call(r, Marker, MarkerRequest{ProducerID: 7, Txn: 3, Commit: true})
		r.wantUnacked(cursor, "6-9 10-")

		if err := r.m.Restore([]byte{formatVersion + 1}); !errors.Is(err, fault.NewerFormat) {
			t.Errorf("a newer format gave %v", err)
		}
		if err := r.m.Restore(fixture[:len(fixture)/2]); !errors.Is(err, fault.Damaged) {
			t.Errorf("half a checkpoint gave %v", err)
		}
	})
}

func TestAPartitionLearnsItsSlowestAndItsNamedGroups(t *testing.T) {
	withRig(t, func(r *rig) {
		var want []GroupOffset
		for offset := range int64(100) {
			g := GroupOffset{"g" + strconv.FormatInt(offset*37%100, 10), offset}
			call(r, Commit, commitOf(g.Group, outside, orders, offset))
			if offset < slowestMax || g.Group == "g63" {
				want = append(want, g)
			}
		}
		got := call(r, Positions, PositionsRequest{Partition: orders.Shard, Names: []string{"g63", "absent", "g0"}}).Groups
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}

		// Each kind of change shows at once in the next answer.
		rng := rand.New(rand.NewPCG(1, 3))
		for range 1000 {
			c, offset := Cursor{Name: "g" + strconv.Itoa(rng.IntN(100)), Partition: orders}, rng.Int64N(200)
			switch rng.IntN(3) {
			case 0:
				call(r, Commit, commitOf(c.Name, outside, orders, offset))
			case 1:
				call(r, Ack, AckRequest{Cursor: c, Before: offset})
			default:
				_, _ = Delete.Call(t.Context(), r, 0, &Name{c.Name}) // It may be gone already.
			}
			want = nil
			for _, d := range call(r, List, ListRequest{Detail: true}).Groups {
				want = append(want, GroupOffset{d.Name, d.Positions[0].Offset})
			}
			slices.SortFunc(want, slower)
			r.wantHeld(orders, want[:slowestMax]...)
		}
	})
}
