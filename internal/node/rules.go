package node

import (
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// recordRules raises the directory's format version, which keeps older releases out of it.
func (n *Node) recordRules(rules uint16) error {
	id := n.identity
	id.Format = rules
	return datadir.Write(n.cfg.FS, n.cfg.Dir, id)
}

// NodeRules returns the newest version of the rules that a node's release has, or zero while it is down.
func (n *Node) NodeRules(id shard.NodeID) uint16 { return n.driver.NodeRules(id) }
