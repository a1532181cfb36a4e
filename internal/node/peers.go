package node

import (
	"slices"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// Advertise says which HOST:PORT each of this node's Kafka listeners gives its clients.
// A listener that is left out gives each client the address that it connected to.
func (n *Node) Advertise(byListener map[string]string) { n.advertised.Store(&byListener) }

// KafkaAddress returns the HOST:PORT at which a listener's clients reach a node. It is
// empty for this node if they should use the address that they connected to, and for
// another node if it has no such listener.
func (n *Node) KafkaAddress(member *meta.Node, listener string) string {
	if own := n.advertised.Load(); member.ID == n.NodeID() && own != nil {
		return (*own)[listener]
	}
	return member.Kafka[listener]
}

// LiveNodes returns the nodes that clients can use now, this one always among them, in order of ID.
func (n *Node) LiveNodes() []*meta.Node {
	v := n.View()
	if self := v.Nodes[n.NodeID()]; self != nil && !n.Clustered() { // A single node does not store its rack.
		alone := *self
		alone.Rack = n.cfg.Settings.Rack
		return []*meta.Node{&alone}
	}
	nodes := slices.DeleteFunc(v.SortedNodes(), func(member *meta.Node) bool { return !n.Alive(member.ID) })
	if v.Nodes[n.NodeID()] == nil {
		nodes = append(nodes, &meta.Node{ID: n.NodeID()})
	}
	return nodes
}

// NodesForClients is LiveNodes, unless this node hears from no majority. It may then be the
// one that is cut off, and a client told of it alone would never ask another node again.
func (n *Node) NodesForClients() []*meta.Node {
	live := n.LiveNodes()
	v := n.View()
	if v.Nodes[n.NodeID()] != nil && (2*len(live) <= len(v.Nodes) || !n.hasMetaLeader()) {
		return v.SortedNodes()
	}
	return live
}

func (n *Node) hasMetaLeader() bool {
	leader := n.driver.Leader(shard.MetaID).Node
	return leader != 0 && n.Alive(leader)
}

// Alive reports whether a node has been heard from lately.
func (n *Node) Alive(id shard.NodeID) bool {
	return id == n.NodeID() || n.Clustered() && n.cfg.Cluster.Alive(id)
}

// DownNodes returns the members that have not been heard from lately.
func (n *Node) DownNodes() (down []shard.NodeID) {
	for _, member := range n.View().SortedNodes() {
		if !n.Alive(member.ID) {
			down = append(down, member.ID)
		}
	}
	return down
}
