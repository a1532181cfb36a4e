package meta

import (
	"cmp"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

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
	// Pinned is set when an operator chose the replicas, so that balancing leaves them alone.
	Pinned bool `cbor:"5,keyasint,omitempty"`
	// Founders are the disks that the shard began on. They never change.
	Founders []shard.Founder `cbor:"6,keyasint,omitempty"`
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
	e.place(spec, factor, replicas)
	return spec.ID
}

func (e *edit) place(spec shard.Spec, factor int, replicas []shard.NodeID) {
	p := &Placement{Spec: spec, Replicas: replicas, Factor: factor}
	for _, id := range replicas {
		p.Founders = append(p.Founders, shard.Founder{Node: id, Disk: e.Nodes[id].Disk})
	}
	e.setShard(p)
}

// planner spreads replicas and preferred leaders evenly, and across racks.
type planner struct {
	view  *View
	nodes []*Node // those that take replicas, in order of ID
	load
	down []shard.NodeID // chosen only when there is no other
}

// upFirst orders two nodes so that one that is down comes last.
func (p *planner) upFirst(a, b shard.NodeID) int {
	return min(slices.Index(p.down, a), 0) - min(slices.Index(p.down, b), 0)
}

func (v *View) newPlanner() *planner {
	p := &planner{view: v, load: v.load.clone()}
	p.nodes = slices.DeleteFunc(v.SortedNodes(), func(n *Node) bool { return !n.takesReplicas() })
	return p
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

// pick chooses and counts a new shard's replicas.
func (p *planner) pick(factor int) []shard.NodeID {
	chosen := p.leastLeadingFirst(p.extend(factor, nil))
	p.count(chosen, 1)
	return chosen
}

// extend adds nodes to chosen until it has the factor's number, or there are no more.
func (p *planner) extend(factor int, chosen []shard.NodeID) []shard.NodeID {
	if factor == AutoReplicas {
		factor = defaultReplicas
	}
	for len(chosen) < factor {
		free := slices.DeleteFunc(slices.Clone(p.nodes), func(n *Node) bool { return slices.Contains(chosen, n.ID) })
		if len(free) == 0 {
			break
		}
		best := slices.MinFunc(free, func(a, b *Node) int {
			return cmp.Or(
				p.upFirst(a.ID, b.ID),
				p.inRack(chosen, a.Rack)-p.inRack(chosen, b.Rack),
				p.replicas[a.ID]-p.replicas[b.ID],
				p.leaders[a.ID]-p.leaders[b.ID])
		})
		chosen = append(chosen, best.ID)
	}
	return chosen
}

func (p *planner) leastLeadingFirst(replicas []shard.NodeID) []shard.NodeID {
	least := slices.MinFunc(replicas, func(a, b shard.NodeID) int { return cmp.Or(p.upFirst(a, b), p.leaders[a]-p.leaders[b]) })
	i := slices.Index(replicas, least)
	replicas[0], replicas[i] = replicas[i], replicas[0]
	return replicas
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
