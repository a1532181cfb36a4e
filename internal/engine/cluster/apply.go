package cluster

import (
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// applierState is a replica as of the last entry applied. It is guarded by applyMu.
type applierState struct {
	index, term uint64
	config      groupConfig
	entry       shard.Entry // the last command
	led         uint64      // the term that the machine has been told it leads, or zero
	closed      bool
}

// task is work for the applier of one replica.
type task struct {
	replica   *replica
	entries   []*pb.Entry
	proposals []proposal
	responses []*pb.Message
	after     journal.Pos  // must be durable first
	lead      *leaderState // the entries reach into this term as leader
	resign    bool

	replies []any    // one for each proposal
	changes []change // that took effect
	config  groupConfig
	err     error
}

func (d *Driver) schedule(t task) { d.appliers.Add(t.replica.spec.ID, t) }

// report is called by an applier, with d.mu, for the tasks that it has run.
func (d *Driver) report(tasks []task) {
	for i := range tasks {
		tasks[i].report()
	}
	d.room.signal()
}

// run applies the entries, and answers their proposals.
func (t *task) run() {
	r, d := t.replica, t.replica.d
	if t.after > 0 {
		d.mu.Lock()
		t.err = d.awaitDurable(t.after, true)
		d.unlock()
	}
	r.applyMu.Lock()
	a := &r.applier
	if t.err == nil {
		t.err = r.failure()
	}
	if t.err == nil && len(t.entries) > 0 {
		t.err = t.apply()
	}
	if t.err != nil {
		r.fail(t.err)
	}
	if t.resign && a.led != 0 && !a.closed {
		r.machine.Lead(a.led, false)
		a.led = 0
	}
	if t.lead != nil && t.err == nil {
		d.mu.Lock()
		serving := r.serve(t.lead, a.entry)
		d.unlock()
		if serving {
			a.led = a.term
			r.machine.Lead(a.led, true)
		}
	}
	r.applyMu.Unlock()

	for i, p := range t.proposals {
		if t.err != nil {
			p.done.Complete(nil, fault.New(fault.OutcomeUnknown, "a write was committed, but node %d could not apply it: %v", d.cfg.NodeID, t.err))
		} else {
			shard.Complete(p.done, t.replies[i])
		}
	}
}

// apply runs the entries and flushes them. The caller holds applyMu.
func (t *task) apply() error {
	r, a := t.replica, &t.replica.applier
	t.replies = make([]any, 0, len(t.proposals))
	commands := false
	for _, e := range t.entries {
		switch {
		case isConfig(e):
			c, err := decodeChange(e.Data)
			if err != nil {
				return err
			}
			if next, ok := a.config.after(c); ok {
				a.config, t.changes = next, append(t.changes, c)
			}
		case len(e.Data) > 0:
			reply, err := r.applyCommand(e)
			if err != nil {
				return err
			}
			if n := len(t.replies); n < len(t.proposals) && t.proposals[n].index == e.GetIndex() {
				t.replies = append(t.replies, reply)
			}
			commands = true
		}
		a.index, a.term = e.GetIndex(), e.GetTerm()
	}
	if commands {
		if err := r.machine.Flush(); err != nil {
			return err
		}
	}
	a.entry.Data, t.config = nil, a.config
	r.flushed.Store(a.index)
	r.clock.Store(int64(a.entry.Clock))
	return nil
}

func (r *replica) applyCommand(e *pb.Entry) (any, error) {
	entry := &r.applier.entry
	if err := engine.DecodeEntry(entry, e.GetTerm(), e.GetIndex(), e.Data); err != nil {
		return nil, err
	}
	if err := r.d.adoptRules(entry.Rules); err != nil {
		return nil, err
	}
	return r.machine.Apply(entry)
}

// report tells Raft what has been applied. The caller holds d.mu.
func (t *task) report() {
	r, d := t.replica, t.replica.d
	d.unappliedBytes -= entryBytes(t.entries...)
	for _, p := range t.proposals {
		d.proposedBytes -= p.bytes()
	}
	if r.node == nil || len(t.entries) == 0 {
		return
	}
	defer r.recoverPanic()
	d.stats.Entries += uint64(len(t.entries))
	r.applied, r.config = t.entries[len(t.entries)-1].GetIndex(), t.config
	for _, c := range t.changes {
		r.node.ApplyConfChange(c.confChange())
		if r.wake(); c.Remove && r.leader != nil {
			delete(r.leader.followers, c.Member.ID)
			r.tell(c.Member.ID, kindRemoved)
		}
	}
	r.respond(t.responses)
	if r.leader != nil {
		r.releaseReads()
		if len(t.changes) > 0 {
			r.announce()
		}
	}
	r.trimLog()
}
