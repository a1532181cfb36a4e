package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// Progress describes the replicas of a shard that this node leads.
func (d *Driver) Progress(id shard.ID) (*engine.Progress, error) {
	r := d.replica(id)
	if r == nil {
		return nil, fault.New(fault.NotLeader, "node %d does not hold shard %d", d.cfg.NodeID, id)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := r.refusal(); err != nil {
		return nil, err
	}
	all := &engine.Progress{Leader: d.cfg.NodeID, Term: r.hard.term, Committed: r.hard.commit}
	r.eachProgress(func(id replicaID, p progress) {
		one := engine.ReplicaProgress{Node: id.node(), Learner: p.IsLearner, Stored: p.Match}
		if peer := d.peers[one.Node]; peer != nil {
			one.Silent = time.Duration(d.ticks-peer.heard) * d.cfg.Tick
		}
		all.Replicas = append(all.Replicas, one)
	})
	slices.SortFunc(all.Replicas, func(a, b engine.ReplicaProgress) int { return cmp.Compare(a.Node, b.Node) })
	return all, nil
}
