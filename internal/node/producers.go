package node

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// producerIDs is what is left of this node's block of IDs: [next, end).
type producerIDs struct {
	turn      *semaphore.Weighted // held while a block is reserved, which may take an election
	next, end int64
}

// NewProducerID returns an ID that the cluster has never given out.
func (n *Node) NewProducerID(ctx context.Context) (int64, error) {
	ids := &n.producerIDs
	if err := ids.turn.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer ids.turn.Release(1)
	if ids.next == ids.end {
		done, err := meta.ReserveProducerIDs.Call(ctx, n.router, shard.MetaID, &shard.None{})
		if err != nil {
			return 0, err
		}
		ids.next, ids.end = done.Value, done.Value+meta.ProducerIDBlock
	}
	ids.next++
	return ids.next - 1, nil
}
