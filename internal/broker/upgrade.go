package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// upgradeMetadata has the metadata's leader bring stored topics up to the rules in force.
func (b *Broker) upgradeMetadata(ctx context.Context) error {
	if !b.View().NeedsUpgrade(b.driver.Rules()) || b.driver.Leader(shard.MetaID).Node != b.NodeID() {
		return nil
	}
	_, err := command(ctx, b, meta.Upgrade, &shard.None{})
	return err
}
