package broker

import "github.com/oncelog/oncelog/internal/shard"

// NodeRules returns the newest version of the rules that a node's release has, or zero while it is down.
func (b *Broker) NodeRules(id shard.NodeID) uint16 {
	if member, ok := b.driver.(interface{ NodeRules(shard.NodeID) uint16 }); ok {
		return member.NodeRules(id)
	}
	return b.driver.Rules()
}
