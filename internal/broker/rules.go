package broker

import (
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// recordRules raises the directory's format version, which keeps older releases out of it.
func (b *Broker) recordRules(rules uint16) error {
	id := b.identity
	id.Format = rules
	return datadir.Write(b.cfg.FS, b.cfg.Dir, id)
}

// NodeRules returns the newest version of the rules that a node's release has, or zero while it is down.
func (b *Broker) NodeRules(id shard.NodeID) uint16 {
	if member, ok := b.driver.(interface{ NodeRules(shard.NodeID) uint16 }); ok {
		return member.NodeRules(id)
	}
	return b.driver.Rules()
}
