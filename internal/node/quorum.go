package node

import (
	"context"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

var metaProgress = shard.Define[shard.None, engine.Progress](0x0670, shard.ModeRequest, "node.MetaProgress").Since(shard.Rules2)

// Quorum asks the metadata's leader how far each of its replicas has come.
func (n *Node) Quorum(ctx context.Context) (*engine.Progress, error) {
	// This waits out an election, and finds out a leader that has been cut off.
	if _, err := n.FreshView(ctx); err != nil {
		return nil, err
	}
	leader := n.driver.Leader(shard.MetaID).Node
	if leader == 0 {
		return nil, ErrNoMajority
	}
	return callNode(ctx, n, leader, metaProgress, &shard.None{})
}

func (n *Node) metaProgress(context.Context, *shard.None) (*engine.Progress, error) {
	if n.Clustered() {
		return n.cfg.Cluster.Progress(shard.MetaID)
	}
	r := n.driver.Replica(shard.MetaID)
	if r == nil {
		return nil, errClosed
	}
	status := r.Status()
	return &engine.Progress{
		Leader: n.NodeID(), Term: status.Term, Committed: status.Applied,
		Replicas: []engine.ReplicaProgress{{Node: n.NodeID(), Stored: status.Applied}},
	}, nil
}
