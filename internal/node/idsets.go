package node

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// idExpiryEvery is how often quiet shards are asked whether they have anything to expire.
const idExpiryEvery = 5 * time.Second

// DescribeIDSet returns the figures of each of a set's shards.
func (n *Node) DescribeIDSet(ctx context.Context, s *meta.IDSet) ([]idset.Stats, error) {
	all := make([]idset.Stats, len(s.Shards))
	return all, fanout.Each(ctx, s.Shards, func(ctx context.Context, i int, id shard.ID) error {
		stats, err := idset.Describe.Call(ctx, n.router, id, &shard.None{})
		if err == nil {
			all[i] = *stats
		}
		return n.ExplainIDs(s, err)
	})
}

// ExplainIDs turns the errors of a removed shard into that of a deleted set.
func (n *Node) ExplainIDs(s *meta.IDSet, err error) error {
	if err != nil && n.View().Removed(s.Shards[0]) {
		return fault.New(fault.UnknownIDSet, "ID set %q has been deleted", s.Name)
	}
	return err
}

// IDSettings returns what a set's shards are told of it.
func IDSettings(s *meta.IDSet) idset.Settings {
	return idset.Settings{Version: s.Version, Window: s.Window}
}

// TickIDs gives one of a set's shards the View's settings and key, and lets it expire what is due.
func (n *Node) TickIDs(ctx context.Context, v *meta.View, s *meta.IDSet, id shard.ID) error {
	_, err := idset.Tick.Call(ctx, n.router, id, &idset.TickRequest{Settings: IDSettings(s), Key: v.Keys[0].Generation})
	return n.ExplainIDs(s, err)
}

// LocalIDShard is the replica of one of an ID set's shards on this node.
type LocalIDShard struct {
	Machine *idset.Machine
	Replica shard.Replica
}

// LocalIDShards returns this node's running replicas of ID sets.
func (n *Node) LocalIDShards() []LocalIDShard {
	var all []LocalIDShard
	for _, r := range n.driver.Replicas() {
		if machine, _ := r.Machine().(*idset.Machine); machine != nil && r.Status().Err == nil {
			all = append(all, LocalIDShard{machine, r})
		}
	}
	return all
}

// expireIDs expires IDs and locks in the quiet shards that this node leads, and
// checkpoints the replicas that have files to free.
func (n *Node) expireIDs(ctx context.Context) error {
	v := n.View()
	return fanout.Each(ctx, n.LocalIDShards(), func(ctx context.Context, _ int, l LocalIDShard) (err error) {
		spec := l.Replica.Spec()
		s := v.IDSets[spec.Name]
		if s == nil || !slices.Contains(s.Shards, spec.ID) {
			return nil
		}
		if l.Replica.Status().Leading && l.Machine.Due(l.Replica.Now(), IDSettings(s)) {
			err = n.TickIDs(ctx, v, s, spec.ID)
		}
		if err == nil {
			err = n.countDowntime(ctx, v, s, l)
		}
		if err == nil && l.Machine.GarbageBytes() > 0 {
			err = n.driver.Checkpoint(ctx, spec.ID)
		}
		if n.View().Removed(spec.ID) {
			return nil
		}
		return err
	})
}
