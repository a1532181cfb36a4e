package membership

import (
	"context"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
)

// offerRules has the metadata's next entry bring in newer rules if all the members have them,
// and reports whether it will.
func (c *controller) offerRules() bool {
	r := c.raft.Replica(shard.MetaID)
	if r == nil || c.raft.Rules() >= c.raft.NodeRules(c.self.ID) {
		return false
	}
	applied := r.Status().Applied // Before the View, which is then at least as new.
	members := slices.Collect(maps.Keys(c.cfg.Founders))
	if v := c.local.View(); v.Ready() {
		members = slices.Collect(maps.Keys(v.Nodes))
	}
	return c.raft.OfferRules(shard.MetaID, applied, members)
}

// raiseRules commits the entry that offerRules has prepared for, with a command that changes nothing.
func (c *controller) raiseRules(ctx context.Context) error {
	return node.Command(ctx, c.local, meta.Register, new(c.self))
}

// foundersHaveNewerRules reports whether a new cluster can start on a later version than the one in force.
func (c *controller) foundersHaveNewerRules() bool {
	return len(c.cfg.Founders) > 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(c.cfg.Founders)), func(id shard.NodeID) bool {
		return c.raft.NodeRules(id) <= c.raft.Rules()
	})
}
