package node

import (
	"context"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// upgradeMetadata has the metadata's leader bring stored topics up to the rules in force.
func (n *Node) upgradeMetadata(ctx context.Context) error {
	if !n.View().NeedsUpgrade(n.driver.Rules()) || n.driver.Leader(shard.MetaID).Node != n.NodeID() {
		return nil
	}
	return Command(ctx, n, meta.Upgrade, &shard.None{})
}
