package meta

import (
	"testing"

	"github.com/oncelog/oncelog/internal/shard"
)

func TestADrainWaitsForANodeThatIsDownRatherThanLoseAReplica(t *testing.T) {
	v := &View{
		Nodes:  map[shard.NodeID]*Node{1: {ID: 1, Draining: true}, 2: {ID: 2}, 3: {ID: 3}, 4: {ID: 4}},
		Shards: map[shard.ID]*Placement{2: {Spec: shard.Spec{ID: 2}, Replicas: []shard.NodeID{1, 2, 3}, Factor: AutoReplicas}},
	}
	if moves := v.Plan(func(id shard.NodeID) bool { return id != 4 }, 16); len(moves) > 0 {
		t.Fatalf("with node 4 down, the plan is %+v", moves)
	}
	if moves := v.Plan(func(shard.NodeID) bool { return true }, 16); len(moves) != 1 || !sameNodes(moves[0].To, []shard.NodeID{2, 3, 4}) {
		t.Fatalf("with node 4 up, the plan is %+v", moves)
	}
}

func TestADrainDoesNotShrinkAMoveUnderWay(t *testing.T) {
	e := &edit{View: &View{
		Nodes:  map[shard.NodeID]*Node{1: {ID: 1}, 2: {ID: 2}, 3: {ID: 3}, 4: {ID: 4}},
		Shards: map[shard.ID]*Placement{2: {Spec: shard.Spec{ID: 2}, Replicas: []shard.NodeID{1, 2, 3}, Target: []shard.NodeID{4, 3, 1}}},
	}}
	if err := drain(e, &NodeRequest{ID: 1}); err != nil || !sameNodes(e.Shards[2].Target, []shard.NodeID{2, 3, 4}) {
		t.Fatalf("the target is %v: %v", e.Shards[2].Target, err)
	}
}
