package node

import (
	"context"
	"fmt"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Healthy returns the failure that only a restart can mend, such as a failed sync, or nil.
func (n *Node) Healthy() error {
	if err := context.Cause(n.life); err != nil {
		return err
	}
	if r := n.driver.Replica(shard.MetaID); r != nil && r.Status().Err != nil {
		return r.Status().Err
	}
	return n.driver.Err()
}

// DriverStats describes the journal and the shards.
func (n *Node) DriverStats() engine.Stats { return n.driver.Stats() }

// Ready returns why the node cannot serve, or nil if it can.
func (n *Node) Ready() error {
	if err := n.Healthy(); err != nil {
		return err
	}
	if !n.View().Ready() || n.driver.Leader(shard.MetaID).Node == 0 {
		return ErrNoMajority
	}
	return nil
}

// SegmentStats describes the files and buffers that the node's partitions share.
func (n *Node) SegmentStats() segment.PoolStats { return n.segments.Stats() }

// Problems returns a sentence for each thing about this node that needs attention, apart from damage.
func (n *Node) Problems() (problems []string) {
	if err := n.Ready(); err != nil {
		problems = append(problems, fmt.Sprintf("node %d is not ready: %v", n.NodeID(), err))
	}
	if n.DiskStats().Full && !n.Clustered() {
		problems = append(problems, fmt.Sprintf("node %d has no room left, and refuses appends: delete or truncate a topic, or give it more disk", n.NodeID()))
	}
	return append(problems, n.clock.Problems()...)
}
