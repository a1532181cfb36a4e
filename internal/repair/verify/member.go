package verify

import (
	"slices"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

const replicaRemedy = "a repair would lose what other replicas may still have. Start the node, which copies the shard again, or replace it. " +
	"If no replica is sound, make this the only one with `oncelog cluster move`, and then repair it"

// checkMemberShards is checkShards for a cluster's member. It gives up nothing of a shard that has
// other replicas: this one would still count as whole, and could lead and be copied from.
func (c *check) checkMemberShards(shards []engine.Saved) (map[uint64][]byte, error) {
	var state []byte
	if i := slices.IndexFunc(shards, func(s engine.Saved) bool { return s.Spec.ID == shard.MetaID }); i >= 0 {
		state = shards[i].State
	}
	view, err := meta.ViewOf(state)
	if err != nil {
		return nil, err
	}
	unchecked := c.Inspector
	c.Repair = false
	repair := unchecked.Repair
	for i, s := range shards {
		before := len(c.Findings)
		if _, err := c.checkShards(shards[i : i+1]); err != nil {
			return nil, err
		}
		p := view.Shards.Get(s.Spec.ID)
		alone := p != nil && len(p.Replicas) == 1 && slices.Equal(p.Replicas, p.Goal())
		for _, f := range c.Findings[before:] {
			if f.Loss != "" && !alone {
				f.Remedy = replicaRemedy
			}
			repair = repair && f.Remedy == ""
		}
	}
	if c.shards = len(shards); !repair || len(c.Findings) == len(unchecked.Findings) {
		return nil, nil
	}
	c.Inspector = unchecked
	return c.checkShards(shards)
}
