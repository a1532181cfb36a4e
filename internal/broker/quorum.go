package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Quorum is how far the replicas of the metadata have come.
type Quorum = engine.Progress

// Quorum asks the metadata's leader, so it fails without a majority.
func (b *clusterOps) Quorum(ctx context.Context) (*Quorum, error) {
	if err := b.Authorize(ctx, acl.Describe, acl.Cluster); err != nil {
		return nil, err
	}
	return b.node.Quorum(ctx)
}
