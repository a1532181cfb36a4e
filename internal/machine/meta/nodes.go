package meta

import (
	"fmt"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands on members. Each is safe to send again.
var (
	// Register adds a node, or records a member's new addresses or disk. It ignores Draining.
	Register = define(0x0150, "Register", register)
	// Drain has a node's replicas moved away, or with Undo lets it take replicas again.
	Drain = define(0x0151, "Drain", drain)
	// RemoveNode forgets a node that holds no replica. Its disk can never join again.
	RemoveNode = define(0x0152, "RemoveNode", removeNode)
)

// NodesMax bounds a cluster, in which every node talks to every other.
const NodesMax = 100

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
	Disk     shard.DiskID      `cbor:"8,keyasint,omitempty"` // zero on a single node
	// Rules is the newest version that a node which asks to join has. It is checked, and not kept.
	Rules uint16 `cbor:"9,keyasint,omitempty"`
}

// takesReplicas reports whether new voting replicas may go to n.
func (n *Node) takesReplicas() bool { return !n.ReadOnly && !n.Draining }

// Registered reports whether Register would change nothing.
func (v *View) Registered(n *Node) bool {
	have := v.Nodes[n.ID]
	return have != nil && have.Peer == n.Peer && have.HTTP == n.HTTP && have.Rack == n.Rack &&
		have.ReadOnly == n.ReadOnly && have.Disk == n.Disk && maps.Equal(have.Kafka, n.Kafka)
}

// Holdings returns the shards that have, or are getting, a voting replica on a node, in order of ID.
func (v *View) Holdings(id shard.NodeID) []*Placement {
	return slices.DeleteFunc(v.SortedShards(), func(p *Placement) bool {
		return !slices.Contains(p.Replicas, id) && !slices.Contains(p.Target, id)
	})
}

// String names a shard for people.
func (p *Placement) String() string {
	switch s := p.Spec; s.Kind {
	case shard.KindMeta:
		return "metadata"
	case shard.KindGroup:
		return fmt.Sprintf("groups/%d", s.Index)
	case shard.KindTxn:
		return fmt.Sprintf("transactions/%d", s.Index)
	case shard.KindIDSet:
		return fmt.Sprintf("ids/%s-%d", s.Name, s.Index)
	default:
		return fmt.Sprintf("%s-%d", s.Name, s.Index)
	}
}

func register(e *edit, n *Node) error {
	have := e.Nodes[n.ID]
	switch {
	case n.ID < 1:
		return fault.New(fault.InvalidRequest, "nodes are numbered from 1, and this one is %d", n.ID)
	case slices.Contains(e.RemovedDisks, n.Disk):
		return fault.New(fault.NodeRemoved, "node %d has been removed from the cluster; to add it again, start it on an empty directory with --join", n.ID)
	case n.Rules != 0 && n.Rules < e.rules:
		return shard.Admit(n.ID, n.Rules, e.rules)
	case have == nil && len(e.Nodes) >= NodesMax:
		return fault.New(fault.LimitReached, "the cluster has %d nodes, which is the limit", NodesMax)
	}
	n.Draining, n.Rules = have != nil && have.Draining, 0
	if n.ReadOnly && have != nil && !have.ReadOnly && e.onlyTaker(n.ID) {
		return fault.New(fault.PolicyViolation, "node %d cannot be read-only, since no other node can vote", n.ID)
	}
	e.Nodes[n.ID] = n
	return nil
}

// onlyTaker reports whether no node but id takes replicas.
func (v *View) onlyTaker(id shard.NodeID) bool {
	return !slices.ContainsFunc(v.SortedNodes(), func(n *Node) bool { return n.ID != id && n.takesReplicas() })
}

// NodeRequest names a member.
type NodeRequest struct {
	ID   shard.NodeID `cbor:"1,keyasint"`
	Undo bool         `cbor:"2,keyasint,omitempty"`
}

// Node returns a member, or fault.NotFound.
func (v *View) Node(id shard.NodeID) (*Node, error) {
	if n := v.Nodes[id]; n != nil {
		return n, nil
	}
	return nil, fault.New(fault.NotFound, "node %d is not a member of the cluster", id)
}

func drain(e *edit, req *NodeRequest) error {
	have, err := e.Node(req.ID)
	if err != nil {
		return err
	}
	if !req.Undo && e.onlyTaker(req.ID) {
		return fault.New(fault.PolicyViolation, "node %d cannot be drained, since no other node can take its replicas", req.ID)
	}
	n := *have
	n.Draining = !req.Undo
	e.Nodes[n.ID] = &n
	if req.Undo {
		return nil
	}
	// A move to a node that has died would never end, so it goes on without that node.
	for _, p := range e.Holdings(n.ID) {
		if p.Target != nil {
			without := *p
			if without.Target = e.targetWithout(p, n.ID); len(without.Target) == 0 {
				without.Target = p.Replicas
			}
			e.setShard(&without)
		}
	}
	return nil
}

// targetWithout returns a move's target with a draining node replaced, so that the shard does not
// shrink. A node that has a replica already is the first choice.
func (e *edit) targetWithout(p *Placement, draining shard.NodeID) []shard.NodeID {
	target := slices.DeleteFunc(slices.Clone(p.Target), func(id shard.NodeID) bool { return id == draining })
	size := min(len(p.Target), len(p.Replicas))
	for _, id := range p.Replicas {
		if n := e.Nodes[id]; len(target) < size && n != nil && n.takesReplicas() && !slices.Contains(target, id) {
			target = append(target, id)
		}
	}
	if len(target) < size {
		target = e.newPlanner().extend(size, target)
	}
	return target
}

func removeNode(e *edit, req *NodeRequest) error {
	n := e.Nodes[req.ID]
	if n == nil {
		return nil
	}
	if held := e.Holdings(n.ID); len(held) > 0 {
		return fault.New(fault.PolicyViolation, "node %d still holds %d replicas, such as one of %s; drain it first", n.ID, len(held), held[0])
	}
	delete(e.Nodes, n.ID)
	e.RemovedDisks = append(slices.Clone(e.RemovedDisks), n.Disk)
	return nil
}
