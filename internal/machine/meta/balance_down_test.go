package meta

import (
	"testing"

	"github.com/oncelog/oncelog/internal/shard"
)

// viewOf returns a View with one shard.
func viewOf(p *Placement, nodes ...*Node) *View {
	v := new(View).clone()
	for _, n := range nodes {
		v.Nodes[n.ID] = n
	}
	v.setShard(p)
	return v
}

func TestADrainWaitsForANodeThatIsDownRatherThanLoseAReplica(t *testing.T) {
	v := viewOf(&Placement{Spec: shard.Spec{ID: 2}, Replicas: []shard.NodeID{1, 2, 3}, Factor: AutoReplicas},
		&Node{ID: 1, Draining: true}, &Node{ID: 2}, &Node{ID: 3}, &Node{ID: 4})
	if moves := v.Plan(func(id shard.NodeID) bool { return id != 4 }, 16); len(moves) > 0 {
		t.Fatalf("with node 4 down, the plan is %+v", moves)
	}
	if moves := v.Plan(func(shard.NodeID) bool { return true }, 16); len(moves) != 1 || !sameNodes(moves[0].To, []shard.NodeID{2, 3, 4}) {
		t.Fatalf("with node 4 up, the plan is %+v", moves)
	}
}

func TestADrainDoesNotShrinkAMoveUnderWay(t *testing.T) {
	e := &edit{View: viewOf(&Placement{Spec: shard.Spec{ID: 2}, Replicas: []shard.NodeID{1, 2, 3}, Target: []shard.NodeID{4, 3, 1}},
		&Node{ID: 1}, &Node{ID: 2}, &Node{ID: 3}, &Node{ID: 4})}
	if err := drain(e, &NodeRequest{ID: 1}); err != nil || !sameNodes(e.Shards.Get(2).Target, []shard.NodeID{2, 3, 4}) {
		t.Fatalf("the target is %v: %v", e.Shards.Get(2).Target, err)
	}
}
