package cluster

import (
	"encoding/binary"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// touch notes that the replica's Raft node may have work.
func (r *replica) touch() {
	if r.watch(); !r.dirty {
		r.dirty, r.d.dirty = true, append(r.d.dirty, r)
	}
}

func (r *replica) wake() {
	if r.asleep = false; r.leader != nil {
		r.leader.idle = 0
	}
	r.touch()
}

func (r *replica) step(m *pb.Message) {
	if r.node != nil {
		defer r.recoverPanic()
		_ = r.node.Step(m) // It refuses only answers from replicas that have left.
		r.touch()
	}
}

func (r *replica) campaign() {
	if r.node != nil && !r.frozen && !r.d.leaving && r.state != raft.StateCandidate {
		defer r.recoverPanic()
		_ = r.node.Campaign() // It returns no error for this message.
		r.wake()
	}
}

// process does everything that the replica's Raft node asks for.
func (r *replica) process() {
	defer r.recoverPanic()
	for r.node != nil {
		if r.node.HasReady() {
			r.handle(r.node.Ready())
		} else if !r.askForReads() && !r.proposeQueued() {
			return
		}
	}
}

func (r *replica) handle(rd raft.Ready) {
	before := r.hard
	if !raft.IsEmptyHardState(rd.HardState) {
		r.hard = hardState{rd.GetTerm(), rd.GetVote(), rd.GetCommit()}
	}
	if rd.SoftState != nil {
		r.state, r.lead = rd.RaftState, replicaID(rd.Lead)
	}
	if r.hard.term != before.term || r.state != raft.StateLeader {
		r.resign()
	}
	if r.hard.term != before.term {
		r.publish(func(s *published) { s.term = r.hard.term })
	}
	if r.state == raft.StateLeader && r.leader == nil {
		r.leader = &leaderState{followers: map[replicaID]*follower{}, transferred: r.d.ticks - transferTicks}
		r.d.stats.Elections++
	}
	if len(rd.Entries) > 0 || r.hard.term != before.term || r.hard.vote != before.vote {
		r.store(rd.Entries)
	}
	for _, state := range rd.ReadStates {
		r.confirmReads(binary.LittleEndian.Uint64(state.RequestCtx), state.Index)
	}
	for _, m := range rd.Messages {
		switch m.GetType() {
		case pb.MsgStorageAppend:
			r.respondWhenDurable(m.Responses)
		case pb.MsgStorageApply:
			r.commit(m)
		case pb.MsgSnap:
			r.copyTo(replicaID(m.GetTo()))
		default:
			r.sendRaft(m)
		}
	}
}

// store adds entries and the hard state to the log and to the next write. A commit
// index that moves by itself is not worth a write.
func (r *replica) store(entries []*pb.Entry) {
	d := r.d
	if len(entries) > 0 {
		if first := entries[0].GetIndex(); first <= r.log.last() {
			r.abandon(first) // Another replica may still have what these replace.
		}
		if err := r.log.append(entries...); err != nil {
			panic(err)
		}
	}
	from := d.writer.End()
	for _, e := range entries {
		d.writer.Filling().Lend(entryRecord(r.spec.ID, e))
	}
	var vote [8]byte
	binary.LittleEndian.PutUint64(vote[:], r.hard.vote)
	d.writer.Filling().Add(journal.Record{Kind: journal.KindRaftState, Shard: uint64(r.spec.ID), Term: r.hard.term, Index: r.hard.commit}, vote[:])
	r.written = d.writer.End()
	r.extent.Touch(from, r.written)
}

func (r *replica) respondWhenDurable(responses []*pb.Message) {
	if len(responses) == 0 {
		return
	}
	if r.written > r.d.writer.Durable() {
		r.d.deferred = append(r.d.deferred, deferredResponses{r.d.writer.End(), r, responses})
	} else {
		r.respond(responses)
	}
}

func (r *replica) respond(responses []*pb.Message) {
	for _, m := range responses {
		if replicaID(m.GetTo()) == r.id {
			r.step(m)
		} else if r.node != nil {
			r.sendRaft(m)
		}
	}
}

func (r *replica) sendRaft(m *pb.Message) {
	to := replicaID(m.GetTo())
	if entryBytes(m.Entries...) > probeBytesMax && r.probing(to) {
		m.Entries = nil // Raft repeats a probe at each heartbeat. The entries go once it is answered.
	}
	sent := !r.withholds(m) && r.d.send(to.node(), message{kind: kindRaft, shard: r.spec.ID, from: r.id, to: to, floor: r.floor, raft: m})
	if !sent && m.GetType() == pb.MsgApp && r.node != nil {
		r.node.ReportUnreachable(uint64(to))
	}
}

// probing reports whether a leader has yet to learn where a follower's log ends.
func (r *replica) probing(follower replicaID) (probing bool) {
	if r.node != nil {
		r.eachProgress(func(id replicaID, p progress) { probing = probing || id == follower && p.State == tracker.StateProbe })
	}
	return probing
}

// commit hands committed entries to an applier, with the proposals that they answer.
func (r *replica) commit(m *pb.Message) {
	t := task{replica: r, entries: m.Entries, responses: m.Responses}
	last := m.Entries[len(m.Entries)-1]
	n := 0
	for n < len(r.pending) && r.pending[n].index <= last.GetIndex() {
		n++
	}
	t.proposals, r.pending = r.pending[:n:n], r.pending[n:]
	if len(r.pending) == 0 {
		r.pending = nil
	}
	if slices.ContainsFunc(m.Entries, isConfig) {
		r.store(nil)
		t.after = r.written
	}
	if r.leader != nil && !r.leader.serving && last.GetTerm() == r.hard.term {
		t.lead = r.leader
	}
	r.d.unappliedBytes += entryBytes(t.entries...)
	r.d.schedule(t)
}

// proposeQueued gives Raft the queued proposals, unless leadership is being handed over.
func (r *replica) proposeQueued() bool {
	if len(r.queued) == 0 || r.node.BasicStatus().LeadTransferee != raft.None {
		return false
	}
	entries := make([]*pb.Entry, len(r.queued))
	for i, p := range r.queued {
		entries[i] = newEntry(0, 0, false, p.data)
	}
	if r.node.Step(&pb.Message{Type: pb.MsgProp.Enum(), From: new(uint64(r.id)), Entries: entries}) != nil {
		r.refuseQueued()
		return true
	}
	for i, p := range r.queued {
		p.index = r.log.last() + 1 + uint64(i)
		r.pending = append(r.pending, p)
	}
	clear(r.queued)
	r.queued, r.asleep, r.leader.idle = r.queued[:0], false, 0
	return true
}

func (r *replica) refuseQueued() {
	for _, p := range r.queued {
		r.d.refuse(p, r.errNotLeader())
	}
	r.queued = nil
}

// askForReads sends one ReadIndex request for all the barriers that have come since the last.
func (r *replica) askForReads() bool {
	l := r.leader
	if l == nil || !l.readsQueued {
		return false
	}
	l.readsAsked, l.readsQueued = l.readsAsked+1, false
	r.node.ReadIndex(binary.LittleEndian.AppendUint64(nil, l.readsAsked))
	return true
}

func (r *replica) confirmReads(request, index uint64) {
	if r.leader == nil {
		return
	}
	for _, w := range r.leader.reads {
		if w.request <= request && w.index == 0 {
			w.index = index
		}
	}
	r.releaseReads()
}

func (r *replica) releaseReads() {
	r.leader.reads = slices.DeleteFunc(r.leader.reads, func(w *read) bool {
		if w.index == 0 || w.index > r.applied {
			return false
		}
		w.done <- nil
		return true
	})
}

// serve starts to take proposals, if the term of l has not ended.
func (r *replica) serve(l *leaderState, last shard.Entry) bool {
	if r.leader != l || l.serving {
		return false
	}
	l.serving = true
	origin := engine.ClockOrigin(r.d.cfg.Timekeeper, last.Clock, last.Wall)
	r.publish(func(s *published) { s.leading, s.origin = true, origin })
	r.announce()
	return true
}

// resign ends a term as leader. Proposals in the log stay, since the next leader may commit them.
func (r *replica) resign() {
	l := r.leader
	if l == nil {
		return
	}
	r.leader, r.asleep, r.timers = nil, false, followerTimers{}
	r.refuseQueued()
	for _, w := range l.reads {
		w.done <- r.errNotLeader()
	}
	if l.serving {
		r.publish(func(s *published) { s.leading = false })
		r.d.announce(r.spec.ID, Group{Term: l.announced.Term})
		r.d.schedule(task{replica: r, resign: true})
	}
}

// trimLog drops the applied entries that every member has.
func (r *replica) trimLog() {
	if r.node == nil {
		return
	}
	if r.leader != nil {
		r.floor = r.applied
		r.eachProgress(func(id replicaID, p progress) {
			if !r.leftBehind(id) {
				r.floor = min(r.floor, p.Match)
			}
		})
	}
	r.log.trim(min(r.floor, r.applied))
}

// rebuildable reports whether a fresh copy could cure a replica's failure.
func rebuildable(err error) bool {
	code := fault.CodeOf(err)
	return code == fault.Damaged || code == fault.Storage
}
