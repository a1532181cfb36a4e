package cluster

import (
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/oncelog/oncelog/internal/shard"
)

// converge takes the leader's next step towards the plan, and reports whether one is under way.
func (r *replica) converge() bool {
	l := r.leader
	if l.configIndex > r.applied || r.node.BasicStatus().LeadTransferee != raft.None {
		return true
	}
	if r.d.leaving {
		return r.handOver(nil)
	}
	full := r.d.full(r.id.node()) && r.handOver(nil)
	if full && l.transferred == r.d.ticks {
		return true
	}
	return r.followPlan() || full
}

func (r *replica) followPlan() bool {
	l, plan := r.leader, r.d.plans[r.spec.ID]
	if plan == nil || plan.Version < r.config.Version || len(plan.Voters) == 0 {
		return false
	}
	c, ok := r.nextChange(plan)
	switch {
	case ok && c.Member.ID == r.id:
		return r.handOver(plan.Voters)
	case ok:
		c.Generation, c.Version = r.config.Generation, plan.Version
		if r.node.ProposeConfChange(c.confChange()) == nil {
			l.configIndex = r.log.last() + 1
		}
		return true
	}
	return r.wantsPreferred() && (r.awaitsCopy(plan) || r.handOver(plan.Voters[:1]))
}

// lost reports whether a member can never catch up: it has failed, or its disk is gone.
func (r *replica) lost(m member) bool {
	p := r.d.peers[m.ID.node()]
	return r.leader.follower(m.ID).broken || p != nil && p.alive && p.disk != m.Disk
}

func (r *replica) nextChange(plan *Plan) (change, bool) {
	members, l := r.config.Members, r.leader
	votes := func(m member) bool { return slices.Contains(plan.Voters, m.ID.node()) }
	for _, m := range members {
		unwanted := m.Learner && !votes(m) && !slices.Contains(plan.Learners, m.ID.node())
		if unwanted || r.lost(m) && r.canSpare(m) {
			return change{Member: m, Remove: true}, true
		}
	}
	for _, m := range members {
		if m.Learner && votes(m) && l.follower(m.ID).current {
			m.Learner = false
			return change{Member: m}, true
		}
	}
	for _, nodes := range [][]shard.NodeID{plan.Voters, plan.Learners} {
		for _, node := range nodes {
			if _, has := r.config.on(node); !has && r.d.alive(node) {
				id := newReplicaID(r.config.Generation+1, node)
				return change{Member: member{ID: id, Disk: r.d.peers[node].disk, Learner: true}}, true
			}
		}
	}
	for _, node := range plan.Voters {
		if m, has := r.config.on(node); !has || m.Learner {
			return change{}, false // No copy goes before its replacement votes.
		}
	}
	var self *member
	for _, m := range members {
		switch {
		case m.Learner || votes(m):
		case m.ID == r.id:
			self = &m
		case r.canSpare(m):
			return change{Member: m, Remove: true}, true
		}
	}
	if self != nil {
		return change{Member: *self, Remove: true}, true
	}
	return change{}, false
}

// canSpare reports whether the voters that keep up would still be a majority without m.
func (r *replica) canSpare(m member) bool {
	voters, current := 0, 0
	for _, other := range r.config.Members {
		if other.ID != m.ID && !other.Learner {
			if voters++; r.leader.follower(other.ID).current {
				current++
			}
		}
	}
	return m.Learner || current > voters/2
}

// wantsPreferred reports whether the preferred leader is another node, and has been up long enough.
func (r *replica) wantsPreferred() bool {
	plan := r.d.plans[r.spec.ID]
	if plan == nil || len(plan.Voters) == 0 {
		return false
	}
	p := r.d.peers[plan.Voters[0]]
	return p != nil && p.alive && !p.leaving && !r.d.full(p.id) && r.d.ticks-p.aliveSince >= r.d.ticksIn(r.d.cfg.BalanceAfter)
}

// transferees returns the voters that could lead now, among nodes if that is not nil.
func (r *replica) transferees(nodes []shard.NodeID) (transferees []replicaID) {
	for _, m := range r.config.Members {
		p := r.d.peers[m.ID.node()]
		wanted := nodes == nil || slices.Contains(nodes, m.ID.node())
		// A full node takes over only from one that is leaving, and only if it has every entry.
		fit := !r.d.full(m.ID.node()) || r.d.leaving && r.leader.follower(m.ID).current
		if wanted && fit && !m.Learner && p != nil && p.alive && !p.leaving && !r.lost(m) {
			transferees = append(transferees, m.ID)
		}
	}
	return transferees
}

// handOver starts a transfer to a voter that keeps up, and reports whether any voter could lead.
func (r *replica) handOver(nodes []shard.NodeID) bool {
	l, transferees := r.leader, r.transferees(nodes)
	ready := slices.DeleteFunc(slices.Clone(transferees), func(id replicaID) bool { return !l.follower(id).current })
	// Proposals wait during a transfer, so one that has failed is not repeated at once.
	if len(ready) > 0 && (r.d.leaving || r.d.ticks-l.transferred >= transferTicks) {
		l.transferred = r.d.ticks
		r.node.TransferLeader(uint64(ready[int(r.spec.ID>>1&0xffff)%len(ready)]))
		r.wake()
	}
	return len(transferees) > 0
}
