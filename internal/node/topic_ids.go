package node

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// runAudits audits the IDs of each topic that has lost records, until the node closes.
func (n *Node) runAudits() { n.audits.Run(n.life, n.reporter("auditing IDs")) }

// freshPartitions returns a topic's shards, or none if it has been deleted.
func (n *Node) freshPartitions(ctx context.Context, topic string) ([]shard.ID, error) {
	v, err := n.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	if t := v.Topics.Get(topic); t != nil {
		return t.Partitions, nil
	}
	return nil, nil
}

// When returns the time at which a shard's clock, which now reads now, read then.
func (n *Node) When(now, then shard.Time) time.Time { return n.clock.When(now, then) }
