package cluster

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/shard"
)

// receive handles one message from a peer. The caller holds d.mu.
func (d *Driver) receive(p *peer, m message) {
	switch m.kind {
	case kindPing:
		p.pinged(m.flags)
		p.noteClock(m.shard)
		return
	case kindAnnounce:
		d.noteAnnouncement(p.id, m.shard, *m.group)
		return
	}
	if d.unhealthy || m.from.node() != p.id || m.to.node() != d.cfg.NodeID {
		return
	}
	r := d.replica(m.shard)
	answer := func(kind kind) { d.send(p.id, message{kind: kind, shard: m.shard, from: m.to, to: m.from}) }
	asks := m.kind == kindRaft || m.kind == kindProbe || m.kind == kindSleep
	switch {
	case asks && r != nil && r.config.removed(m.from):
		answer(kindRemoved)
	case r == nil || r.id != m.to:
		if asks && d.disk.retired(m.shard, m.to) {
			answer(kindBroken)
		} else if asks {
			answer(kindAbsent)
		}
	case m.kind == kindRemoved:
		d.dismiss(r)
	case r.node == nil:
		if asks && rebuildable(r.failure()) {
			answer(kindBroken)
		}
	case !r.frozen:
		r.receive(m)
	}
}

func (r *replica) receive(m message) {
	defer r.recoverPanic()
	switch m.kind {
	case kindRaft:
		r.receiveRaft(m)
	case kindSleep:
		r.sleep(m)
	case kindProbe:
		if r.leader != nil {
			r.wake()
		} else if r.lead == 0 && r.preferred() {
			r.campaign()
		}
	case kindAbsent:
		// A founder is about to create its own replica, but one that was added starts from a snapshot.
		if r.leader != nil && r.config.has(m.from) && m.from.generation() > 0 {
			r.copyTo(m.from)
		}
	case kindBroken:
		if r.leader != nil && r.config.has(m.from) {
			r.leader.follower(m.from).broken = true
			r.wake()
		}
	}
}

func (r *replica) receiveRaft(m message) {
	switch m.raft.GetType() {
	case pb.MsgApp, pb.MsgHeartbeat:
		if len(m.raft.Entries) > 0 && r.d.congested(r) {
			m.raft.Entries = nil // The leader finds the gap, and sends them again.
		}
		if m.raft.GetTerm() >= r.hard.term {
			r.timers.silent, r.timers.orphaned, r.floor = 0, 0, m.floor
			r.trimLog()
		}
	case pb.MsgPreVote, pb.MsgVote:
		if r.checkLeader(); m.from == r.lead {
			_ = r.node.ForgetLeader() // A leader that stands again has stepped down.
		}
		r.wake()
	case pb.MsgAppResp, pb.MsgHeartbeatResp:
		if r.asleep && m.raft.GetTerm() == r.hard.term && !m.raft.GetReject() {
			return // An answer that crossed the order to sleep.
		}
	}
	r.asleep = false
	r.step(m.raft)
}

// congested reports whether the node must take no more entries for now.
func (d *Driver) congested(r *replica) bool {
	return d.checkpointer.Full() || r.extent.Lagging() || int64(d.writer.End()-d.writer.Durable()) > d.cfg.LogBytesMax || d.unappliedBytes > d.cfg.LogBytesMax
}

// sleep obeys a leader that knows this replica to have all its entries.
func (r *replica) sleep(m message) {
	if m.term != r.hard.term || m.index > r.log.last() || r.leader != nil {
		return
	}
	r.step(&pb.Message{Type: pb.MsgHeartbeat.Enum(), From: new(uint64(m.from)), To: new(uint64(r.id)), Term: &m.term, Commit: &m.index})
	if r.process(); r.node != nil && r.state == raft.StateFollower {
		r.asleep, r.timers, r.floor = true, followerTimers{}, m.floor
		r.trimLog()
	}
}

// announce tells every node that this one leads a shard or, if g has no Leader, no longer does.
func (d *Driver) announce(id shard.ID, g Group) {
	d.noteAnnouncement(d.cfg.NodeID, id, g)
	for _, p := range d.peerList {
		d.send(p.id, message{kind: kindAnnounce, shard: id, group: &g})
	}
}

func (d *Driver) noteAnnouncement(from shard.NodeID, id shard.ID, g Group) {
	d.routes.note(from, id, g)
	if r := d.replica(id); r != nil {
		r.watch()
	}
	d.news.signal()
}
