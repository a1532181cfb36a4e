package node

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/model/ref"
	"github.com/oncelog/oncelog/internal/shard"
)

type handOverRequest struct {
	Shard shard.ID     `cbor:"1,keyasint"`
	To    shard.NodeID `cbor:"2,keyasint"`
}

var handOver = shard.Define[handOverRequest, shard.None](0x0640, shard.ModeRequest, "node.HandOver")

// ElectPreferred returns once a partition's first replica leads it. It fails with
// fault.ElectionNotNeeded if that one already does.
func (n *Node) ElectPreferred(ctx context.Context, p ref.Partition) error {
	at := n.View().Shards.Get(p.Shard)
	if at == nil {
		return ErrDeleted(p.Topic)
	}
	preferred, now := at.Goal()[0], n.driver.Leader(p.Shard)
	unavailable := fault.New(fault.PreferredUnavailable, "node %d, the preferred leader of %s, is down or behind", preferred, p)
	switch {
	case now.Node == preferred:
		return fault.New(fault.ElectionNotNeeded, "node %d already leads %s", preferred, p)
	case !slices.Contains(now.InSync, preferred):
		return unavailable
	}
	if _, err := callNode(ctx, n, now.Node, handOver, &handOverRequest{Shard: p.Shard, To: preferred}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, Patience, unavailable)
	defer cancel()
	for n.driver.Leader(p.Shard).Node != preferred {
		if err := retry.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) handOver(_ context.Context, req *handOverRequest) (*shard.None, error) {
	return &shard.None{}, n.cfg.Cluster.Transfer(req.Shard, req.To)
}
