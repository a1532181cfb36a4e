package group

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

func (f *fakeMetadata) ShareTiming(string) Timing { return f.timing }

func opening(name string, partitions ...Partition) OpenQueueRequest {
	req := OpenQueueRequest{Group: name, Create: true}
	for _, p := range partitions {
		req.Topics = append(req.Topics, QueueTopic{Name: p.Topic, First: p.Shard, Partitions: 1, Start: -2})
	}
	return req
}

func sharing(member string, epoch int32, topics ...string) ConsumerRequest {
	return ConsumerRequest{Group: "q", MemberID: member, Epoch: epoch, Topics: topics}
}

func TestAQueueThatIsMadeAgainHasAHigherIncarnation(t *testing.T) {
	withRig(t, func(r *rig) {
		refused(r, fault.UnknownGroup, OpenQueue, OpenQueueRequest{Group: "q"})
		first := call(r, OpenQueue, opening("q", orders))
		both := call(r, OpenQueue, opening("q", refunds, orders))
		if written := r.written; !slices.Equal(call(r, OpenQueue, opening("q", orders)).Topics, both.Topics) || r.written != written {
			t.Error("opening it again changed something")
		}
		if len(both.Topics) != 2 || both.Topics[0] != first.Topics[0] || both.Incarnation != first.Incarnation {
			t.Fatalf("adding a topic turned %+v into %+v", first, both)
		}
		r.restart()
		if gone := call(r, DeleteQueue, DeleteQueueRequest{Group: "q", Topics: []shard.ID{orders.Shard}}); !slices.Equal(gone.Topics, first.Topics) {
			t.Errorf("%+v went", gone.Topics)
		}
		again := call(r, OpenQueue, opening("q", orders))
		if again.Topics[0].Incarnation <= first.Topics[0].Incarnation || again.Topics[1] != both.Topics[1] {
			t.Errorf("after its topic was removed and added the queue has %+v", again.Topics)
		}
		on := call(r, Positions, PositionsRequest{Partition: 99, First: orders.Shard}).Queues
		if !slices.Equal(on, []QueueOnTopic{{"q", again.Topics[0]}}) {
			t.Errorf("retention is told of %+v", on)
		}
		call(r, DeleteQueue, DeleteQueueRequest{Group: "q", Whole: true})
		refused(r, fault.UnknownGroup, DescribeQueue, Name{Group: "q"})
		if on := call(r, Positions, PositionsRequest{First: orders.Shard}).Queues; on != nil {
			t.Errorf("retention is still told of %+v", on)
		}
		if remade := call(r, OpenQueue, opening("q")); remade.Incarnation <= again.Topics[0].Incarnation || len(remade.Topics) != 0 {
			t.Errorf("the new queue is %+v", remade)
		}
	})
}

func TestANameIsAQueueOrAGroupButNeverBoth(t *testing.T) {
	withRig(t, func(r *rig) {
		refuseAll := func(name string) {
			refused(r, fault.WrongGroupKind, Open, OpenRequest{Cursor: Cursor{Name: name, Partition: orders}})
			refused(r, fault.WrongGroupKind, Join, JoinRequest{Group: name, SessionMs: 10_000, ProtocolType: "p", Protocols: []Protocol{{Name: "p"}}})
			refused(r, fault.WrongGroupKind, ConsumerHeartbeat, ConsumerRequest{Group: name, Topics: []string{"t"}, Owned: []TopicPartition{}})
		}
		r.beforeApply = func(shard.Op) { refuseAll("q") } // While the entry that creates it is on its way.
		call(r, OpenQueue, opening("q"))
		r.beforeApply = nil
		refuseAll("q")
		refused(r, fault.WrongGroupKind, Commit, commitOf("q", outside, orders, 1))
		refused(r, fault.WrongGroupKind, Delete, Name{Group: "q"})

		call(r, Open, OpenRequest{Cursor: Cursor{Name: "cursor", Partition: orders}})
		r.joinAlone("classic")
		for _, name := range []string{"cursor", "classic"} {
			refused(r, fault.WrongGroupKind, OpenQueue, opening(name))
			refused(r, fault.WrongGroupKind, ShareHeartbeat, ConsumerRequest{Group: name, MemberID: "m", Topics: []string{"t"}})
			refused(r, fault.UnknownGroup, DeleteQueue, DeleteQueueRequest{Group: name, Whole: true})
		}
		if groups, queues := call(r, List, ListRequest{}).Groups, call(r, ListQueues, ListRequest{}).Queues; len(groups) != 2 || len(queues) != 1 {
			t.Errorf("the lists are %+v and %+v", groups, queues)
		}
	})
}

func TestAQueueOutlivesItsDeletedTopics(t *testing.T) {
	withRig(t, func(r *rig) {
		call(r, OpenQueue, opening("q", orders, refunds))
		call(r, DropPartitions, DropRequest{Partitions: []shard.ID{orders.Shard}})
		if q := call(r, DescribeQueue, Name{Group: "q"}); len(q.Topics) != 1 {
			t.Errorf("it has %+v", q.Topics)
		}
		r.standings[refunds.Shard] = Deleted
		r.pass(time.Hour)
		r.restart()
		if q := call(r, DescribeQueue, Name{Group: "q"}); len(q.Topics) != 0 {
			t.Errorf("it has %+v", q.Topics)
		}
	})
}

func TestQueuesWaitForTheNewRules(t *testing.T) {
	withRig(t, func(r *rig) {
		r.rules = shard.Rules2 - 1
		refused(r, fault.Unsupported, OpenQueue, opening("q"))
		refused(r, fault.Unsupported, ShareHeartbeat, sharing("m", EpochJoin, "t"))
	})
}

func TestMembersOfAQueueShareItsPartitions(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTopic("t", 2)
		epochs, has := map[string]int32{}, map[string][]TopicPartition{}
		beat := func(id string, topics ...string) {
			reply := call(r, ShareHeartbeat, sharing(id, epochs[id], topics...))
			if epochs[id] = reply.Epoch; reply.Assigned != nil {
				has[id] = reply.Assigned
			}
		}
		for i := range 4 {
			beat(fmt.Sprint(i), "t")
		}
		r.restart()
		holders := map[TopicPartition]int{}
		for id := range epochs {
			if beat(id); len(has[id]) != 1 {
				t.Fatalf("member %s has %v", id, has[id])
			}
			holders[has[id][0]]++
		}
		if len(holders) != 2 || holders[has["0"][0]] != 2 {
			t.Errorf("the partitions' members are %v", holders)
		}
		refused(r, fault.FencedMemberEpoch, ShareHeartbeat, sharing("0", epochs["0"]+1))
		refused(r, fault.UnknownMember, ShareHeartbeat, sharing("stranger", 1))
		refused(r, fault.GroupNotEmpty, DeleteQueue, DeleteQueueRequest{Group: "q", Whole: true})

		call(r, ShareHeartbeat, sharing("1", EpochLeave))
		for range 11 { // The others fall silent.
			r.pass(time.Second)
			beat("0")
		}
		if d := call(r, DescribeQueue, Name{Group: "q"}).Membership; len(d.Members) != 1 || d.State != StateStable || len(has["0"]) != 2 {
			t.Errorf("the last member has %v, in %+v", has["0"], d)
		}
		call(r, ShareHeartbeat, sharing("0", EpochLeave))
		r.restart()
		if d := call(r, DescribeQueue, Name{Group: "q"}).Membership; d.State != StateEmpty || d.Epoch <= epochs["0"] {
			t.Errorf("the empty queue is %+v", d)
		}
		call(r, DeleteQueue, DeleteQueueRequest{Group: "q", Whole: true})
		refused(r, fault.UnknownGroup, ShareHeartbeat, sharing("0", epochs["0"]))
	})
}

func TestACoordinatorThatARecoveryMadeGivesHigherIncarnations(t *testing.T) {
	incarnation := func(id shard.ID, index uint64) uint64 {
		s := newState()
		q, err := s.openQueue(&shard.Entry{Index: index}, &openQueueCommand{Request: opening("q", orders), Shard: id})
		if err != nil {
			t.Fatal(err)
		}
		return q.Topics[0].Incarnation
	}
	if lost, made := incarnation(2, 1_000_000), incarnation(20+shard.Leap, 1); made <= lost {
		t.Errorf("partitions that knew incarnation %d would refuse %d", lost, made)
	}
}
