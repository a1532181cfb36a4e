package meta

import (
	"cmp"
	"slices"

	"github.com/oncelog/oncelog/internal/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// Node is a member of the cluster.
type Node struct {
	ID   shard.NodeID `cbor:"1,keyasint"`
	Peer string       `cbor:"2,keyasint,omitempty"` // empty on a single node
	// Kafka maps each listener's name to the HOST:PORT that it advertises.
	Kafka    map[string]string `cbor:"3,keyasint,omitempty"`
	HTTP     string            `cbor:"4,keyasint,omitempty"`
	Rack     string            `cbor:"5,keyasint,omitempty"`
	ReadOnly bool              `cbor:"6,keyasint,omitempty"` // it follows every partition and never votes
	Draining bool              `cbor:"7,keyasint,omitempty"` // its replicas are being moved away
}

// takesReplicas reports whether new voting replicas may go to n.
func (n *Node) takesReplicas() bool { return !n.ReadOnly && !n.Draining }

// AutoReplicas asks for three replicas, or one on each node while there are fewer.
const AutoReplicas = -1

const defaultReplicas = 3

// Placement says where a shard lives.
type Placement struct {
	Spec shard.Spec `cbor:"1,keyasint"`
	// Replicas are the nodes that vote. The first is the preferred leader.
	Replicas []shard.NodeID `cbor:"2,keyasint"`
	// Factor is how many replicas it should have, or AutoReplicas.
	Factor int `cbor:"3,keyasint,omitempty"`
	// Target, if set, is what Replicas will be once a move has ended.
	Target []shard.NodeID `cbor:"4,keyasint,omitempty"`
}

// Goal returns where the shard will live once any move has ended.
func (p *Placement) Goal() []shard.NodeID {
	if p.Target != nil {
		return p.Target
	}
	return p.Replicas
}

// addShard gives spec a new ID, and places it.
func (e *edit) addShard(spec shard.Spec, factor int, replicas []shard.NodeID) shard.ID {
	spec.ID = e.NextShard
	e.NextShard++
	e.Shards[spec.ID] = &Placement{Spec: spec, Replicas: replicas, Factor: factor}
	return spec.ID
}

// planner spreads replicas and preferred leaders evenly, and across racks.
type planner struct {
	view     *View
	nodes    []*Node // those that take replicas, in order of ID
	replicas map[shard.NodeID]int
	leaders  map[shard.NodeID]int
}

func (v *View) newPlanner() *planner {
	p := &planner{view: v, replicas: map[shard.NodeID]int{}, leaders: map[shard.NodeID]int{}}
	p.nodes = slices.DeleteFunc(v.SortedNodes(), func(n *Node) bool { return !n.takesReplicas() })
	for id, placement := range v.Shards {
		if id != shard.MetaID {
			p.count(placement.Goal(), 1)
		}
	}
	return p
}

func (p *planner) count(replicas []shard.NodeID, by int) {
	p.leaders[replicas[0]] += by
	for _, id := range replicas {
		p.replicas[id] += by
	}
}

// size turns a replication factor into a number of replicas.
func (p *planner) size(factor int) int {
	if factor == AutoReplicas {
		return min(defaultReplicas, len(p.nodes))
	}
	return factor
}

func (p *planner) checkFactor(factor int) error {
	switch {
	case factor < 1 && factor != AutoReplicas:
		return fault.New(fault.InvalidReplicas, "the replication factor must be at least 1, not %d", factor)
	case len(p.nodes) == 0:
		return fault.New(fault.InvalidReplicas, "no node can take replicas: each is read-only or draining")
	case factor > len(p.nodes):
		return fault.New(fault.InvalidReplicas, "the replication factor is %d, but only %d node(s) can take replicas", factor, len(p.nodes))
	}
	return nil
}

// checkAssignment refuses a list of replicas that a caller chose, if it cannot work.
func (v *View) checkAssignment(replicas []shard.NodeID) error {
	if len(replicas) == 0 {
		return fault.New(fault.InvalidAssignment, "a list of replicas is empty")
	}
	for i, id := range replicas {
		switch node := v.Nodes[id]; {
		case node == nil:
			return fault.New(fault.InvalidAssignment, "node %d is not a member of the cluster", id)
		case !node.takesReplicas():
			return fault.New(fault.InvalidAssignment, "node %d is read-only or draining, so it takes no replicas", id)
		case slices.Contains(replicas[:i], id):
			return fault.New(fault.InvalidAssignment, "node %d is listed twice for one partition", id)
		}
	}
	return nil
}

// pick extends keep to the factor's number of nodes, puts the one that leads least first,
// and counts the result.
func (p *planner) pick(factor int, keep []shard.NodeID) []shard.NodeID {
	chosen := slices.Clone(keep)
	for len(chosen) < min(p.size(factor), len(p.nodes)) {
		free := slices.DeleteFunc(slices.Clone(p.nodes), func(n *Node) bool { return slices.Contains(chosen, n.ID) })
		best := slices.MinFunc(free, func(a, b *Node) int {
			return cmp.Or(
				p.inRack(chosen, a.Rack)-p.inRack(chosen, b.Rack),
				p.replicas[a.ID]-p.replicas[b.ID],
				p.leaders[a.ID]-p.leaders[b.ID])
		})
		chosen = append(chosen, best.ID)
	}
	first := slices.Index(chosen, slices.MinFunc(chosen, func(a, b shard.NodeID) int { return p.leaders[a] - p.leaders[b] }))
	chosen[0], chosen[first] = chosen[first], chosen[0]
	p.count(chosen, 1)
	return chosen
}

// inRack counts the replicas in a rack. Nodes without a rack share none.
func (p *planner) inRack(replicas []shard.NodeID, rack string) (n int) {
	for _, id := range replicas {
		if node := p.view.Nodes[id]; rack != "" && node != nil && node.Rack == rack {
			n++
		}
	}
	return n
}
