package broker

import (
	"slices"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// Advertise says which HOST:PORT each of this node's Kafka listeners gives its clients.
// A listener that is left out gives each client the address that it connected to.
func (b *Broker) Advertise(byListener map[string]string) { b.advertised.Store(&byListener) }

// KafkaAddress returns the HOST:PORT at which a listener's clients reach a node. It is
// empty for this node if they should use the address that they connected to, and for
// another node if it has no such listener.
func (b *Broker) KafkaAddress(n *meta.Node, listener string) string {
	if own := b.advertised.Load(); n.ID == b.NodeID() && own != nil {
		return (*own)[listener]
	}
	return n.Kafka[listener]
}

// LiveNodes returns the nodes that clients can use now, this one always among them, in order of ID.
func (b *Broker) LiveNodes() []*meta.Node {
	v := b.View()
	nodes := slices.DeleteFunc(v.SortedNodes(), func(n *meta.Node) bool { return !b.Alive(n.ID) })
	if v.Nodes[b.NodeID()] == nil {
		nodes = append(nodes, &meta.Node{ID: b.NodeID()})
	}
	return nodes
}

// NodesForClients is LiveNodes, unless this node hears from no majority. It may then be the
// one that is cut off, and a client told of it alone would never ask another node again.
func (b *Broker) NodesForClients() []*meta.Node {
	live := b.LiveNodes()
	v := b.View()
	if v.Nodes[b.NodeID()] != nil && (2*len(live) <= len(v.Nodes) || !b.hasMetaLeader()) {
		return v.SortedNodes()
	}
	return live
}

func (b *Broker) hasMetaLeader() bool {
	leader := b.Driver().Leader(shard.MetaID).Node
	return leader != 0 && b.Alive(leader)
}

// Alive reports whether a node has been heard from lately.
func (b *Broker) Alive(id shard.NodeID) bool {
	return id == b.NodeID() || b.Clustered() && b.cfg.Cluster.Alive(id)
}

func (b *Broker) downNodes() (down []shard.NodeID) {
	for _, n := range b.View().SortedNodes() {
		if !b.Alive(n.ID) {
			down = append(down, n.ID)
		}
	}
	return down
}
