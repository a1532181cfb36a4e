package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"go.etcd.io/raft/v3"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

const (
	// electionTicks is the least that a follower waits for its leader, and how long a silent peer counts as alive.
	electionTicks = 10
	// appendBytesMax bounds one message of entries, and one task for an applier.
	appendBytesMax = 1 << 20
	// probeBytesMax bounds the entries that go with a probe of a follower.
	probeBytesMax = 16 << 10
	// inflightMax bounds the messages that one follower of one group has not acknowledged.
	inflightMax = 512
)

// replica is this node's member of one group. A snapshot replaces it with another.
type replica struct {
	d        *Driver
	spec     shard.Spec
	id       replicaID
	extent   *engine.Extent
	machine  shard.Machine
	founders []shard.Founder

	published atomic.Pointer[published]
	flushed   atomic.Uint64
	clock     atomic.Int64 // of the last entry applied

	applyMu vfs.Mutex // held through every call to the machine but Serve
	applier applierState

	// The rest is guarded by d.mu.
	node    *raft.RawNode // nil once it has stopped
	log     raftLog
	hard    hardState
	config  groupConfig
	applied uint64
	floor   uint64      // every member has the entries up to here
	written journal.Pos // where its last record ends
	state   raft.StateType
	lead    replicaID
	leader  *leaderState // set while it is Raft's leader
	dirty   bool         // it is in d.dirty
	watched bool         // it is in d.ticked
	frozen  bool         // a snapshot is replacing it

	queued  []proposal // not yet given to Raft
	pending []proposal // in the log, by index
	asleep  bool
	timers  followerTimers
}

type hardState struct{ term, vote, commit uint64 }

// published is what may be read without a lock.
type published struct {
	leading bool
	term    uint64
	origin  shard.Time // the shard's clock less the elapsed time, while leading
	err     error
}

type proposal struct {
	data  []byte
	index uint64
	done  shard.Completion
}

// leaderState lasts for one term as leader.
type leaderState struct {
	serving   bool   // it has applied an entry of its own term
	offered   uint16 // rules to stamp entries with before they are in force
	followers map[replicaID]*follower
	announced Group

	reads       []*read
	readsAsked  uint64 // the number of the last ReadIndex request
	readsQueued bool

	idle        int    // ticks without a proposal or a read
	epoch       uint64 // d.epoch when it fell asleep
	mark        uint64 // the commit index at the last tick
	configIndex uint64 // of the last change of members proposed
	transferred int64  // the tick of the last attempt to hand over
}

// follower is what a leader knows of a member besides Raft's progress.
type follower struct {
	lag      int  // ticks since it kept up
	current  bool // it kept up at the last tick
	broken   bool
	copying  bool  // a snapshot is queued or on its way
	copyAt   int64 // the first tick at which to try another
	whole    bool  // a delta has failed
	withheld bool  // it has missed entries because it was full
}

func (l *leaderState) follower(id replicaID) *follower {
	if l.followers[id] == nil {
		l.followers[id] = new(follower)
	}
	return l.followers[id]
}

// read is a Barrier that waits for Raft to confirm request, and then for index to be applied.
type read struct {
	request uint64
	index   uint64
	done    chan error
}

// restore makes a replica from its checkpoint. A machine that cannot load its state leaves it stopped.
func (d *Driver) restore(h *engine.Extent, saved engine.Saved, s savedRaft) (r *replica, err error) {
	r = &replica{
		d: d, spec: h.Spec, id: s.Self, extent: h, founders: s.Founders,
		log:  raftLog{base: saved.Index, baseTerm: saved.Term, total: &d.logBytes},
		hard: hardState{s.Term, s.Vote, max(s.Commit, saved.Index)}, config: s.Config, applied: saved.Index,
	}
	r.applier = applierState{
		index: saved.Index, term: saved.Term, config: s.Config,
		entry: shard.Entry{Clock: saved.Clock, Wall: saved.Wall, Rules: max(s.Rules, 1)},
	}
	r.published.Store(&published{term: s.Term})
	r.flushed.Store(saved.Index)
	r.clock.Store(int64(saved.Clock))
	if r.machine, err = d.cfg.Factory(d.cfg.NewEnv(h.Spec, r, d)); err != nil {
		return nil, fmt.Errorf("start %s: %w", h.Spec, err)
	}
	if err = d.adoptRules(s.Rules); err == nil && s.Staged != "" {
		err = d.unstage(h, saved, s)
	}
	if err == nil {
		err = h.Attach(r)
	}
	if err == nil {
		err = r.machine.Restore(saved.State)
	}
	if err != nil {
		r.fail(err)
	}
	return r, nil
}

// join gives a restored replica its Raft node. The caller holds d.mu.
func (r *replica) join() {
	if r.watch(); r.failure() != nil || r.excluded() {
		return
	}
	defer r.recoverPanic()
	node, err := raft.NewRawNode(&raft.Config{
		ID: uint64(r.id), Storage: storage{&r.log, r}, Applied: r.applied, Logger: quietLogger{},
		ElectionTick: electionTicks, HeartbeatTick: 1,
		MaxSizePerMsg: appendBytesMax, MaxCommittedSizePerReady: 16 * appendBytesMax,
		MaxInflightMsgs: inflightMax, MaxInflightBytes: uint64(r.d.cfg.queueBytesMax() / 4),
		AsyncStorageWrites: true, CheckQuorum: true, PreVote: true,
		DisableProposalForwarding: true, StepDownOnRemoval: true,
	})
	if err != nil {
		r.stop(err)
		return
	}
	r.node = node
	r.publish(func(s *published) { s.term = r.hard.term })
	if r.preferred() {
		r.campaign()
	}
	r.probe()
}

// recoverPanic, when deferred, turns a panic of the Raft library into the end of one replica.
// It means that the replica's log contradicts its peers', as after a disk has lied.
func (r *replica) recoverPanic() {
	if cause := recover(); cause != nil {
		r.stop(fault.New(fault.Damaged, "its Raft log cannot be trusted: %v", cause))
	}
}

// publish changes what may be read without a lock. The caller holds d.mu.
func (r *replica) publish(change func(*published)) {
	s := *r.published.Load()
	change(&s)
	r.published.Store(&s)
}

func (r *replica) failure() error { return r.published.Load().err }

// fail is stop for a caller that does not hold d.mu.
func (r *replica) fail(cause error) {
	r.d.mu.Lock()
	defer r.d.unlock()
	r.stop(cause)
}

func (r *replica) stop(cause error) {
	if r.failure() == nil {
		r.end(engine.Stopped(r.spec, cause))
		r.d.cfg.Log.Error("a replica has stopped", "error", r.failure())
	}
}

// end takes the replica out of its group for good, and answers all who wait on it.
func (r *replica) end(why error) {
	r.publish(func(s *published) { s.err = why })
	r.resign()
	r.abandon(0)
	r.node, r.lead = nil, 0
	r.watch()
	r.log.count(-r.log.bytes)
	r.log.entries = nil
}

// abandon gives up on the proposals in the log from index on.
func (r *replica) abandon(index uint64) {
	for n := len(r.pending); n > 0 && r.pending[n-1].index >= index; n-- {
		r.d.refuse(r.pending[n-1], fault.New(fault.OutcomeUnknown, "%s lost its leader before a write was confirmed, so it may or may not be stored", r.spec))
		r.pending = r.pending[:n-1]
	}
}

func (r *replica) errNotLeader() error {
	return fault.New(fault.NotLeader, "node %d does not lead %s", r.d.cfg.NodeID, r.spec)
}

// refusal says why the replica cannot act as leader now. Even one that has stopped
// says NotLeader, since another may lead.
func (r *replica) refusal() error {
	switch {
	case r.d.closed:
		return engine.ErrClosed
	case r.leader == nil || !r.leader.serving:
		return r.errNotLeader()
	}
	return nil
}

func (r *replica) Spec() shard.Spec       { return r.spec }
func (r *replica) Machine() shard.Machine { return r.machine }

func (r *replica) Status() shard.Status {
	s := r.published.Load()
	return shard.Status{Leading: s.leading, Term: s.term, Applied: r.flushed.Load(), Err: s.err}
}

// Now stands still between entries on a follower, which cannot know the next leader's clock.
func (r *replica) Now() shard.Time {
	if s := r.published.Load(); s.leading {
		_, elapsed := r.d.cfg.Timekeeper.Read()
		return s.origin.Add(elapsed)
	}
	return shard.Time(r.clock.Load())
}

func (r *replica) Propose(ctx context.Context, op shard.Code, head, body []byte, done shard.Completion) {
	err := cmp.Or(shard.CheckSize(len(head)+len(body)), shard.RequireOp(r.d.Rules(), op))
	if err == nil {
		var stamp [engine.StampBytes]byte
		err = r.enqueue(ctx, op, proposal{data: bytes.Join([][]byte{stamp[:], head, body}, nil), done: done})
	}
	if err != nil {
		done.Complete(nil, err)
	}
}

func (r *replica) enqueue(ctx context.Context, op shard.Code, p proposal) error {
	d := r.d
	d.mu.Lock()
	defer d.mu.Unlock()
	for stalled := false; ; stalled = true {
		if err := r.refusal(); err != nil {
			return err
		}
		if err := d.storageErr(); err != nil {
			return err
		}
		if r.extent.Lagging() {
			return fault.New(fault.Busy, "the checkpoint of %s is stuck: check the disk of node %d", r.spec, d.cfg.NodeID)
		}
		paused := len(d.pauses) > 0
		if !paused && d.proposedBytes < d.cfg.LogBytesMax/4 && !d.checkpointer.Full() {
			break
		}
		if !stalled && !paused {
			d.stats.Stalls++
		}
		d.dispatch()
		if err := d.await(ctx, &d.room); err != nil {
			return fmt.Errorf("wait for the cluster to catch up: %w", err)
		}
	}
	wall, elapsed := d.cfg.Timekeeper.Read()
	engine.PutStamp((*[engine.StampBytes]byte)(p.data), &shard.Entry{
		Clock: r.published.Load().origin.Add(elapsed), Wall: wall, Rules: max(d.Rules(), r.leader.offered), Op: op,
	})
	if len(r.queued) == 0 {
		d.proposers = append(d.proposers, r)
	}
	r.queued = append(r.queued, p)
	d.proposedBytes += p.bytes()
	return nil
}

func (p proposal) bytes() int64 { return int64(entryOverheadBytes + len(p.data)) }

func (r *replica) Barrier(ctx context.Context) error {
	d := r.d
	d.mu.Lock()
	if err := r.refusal(); err != nil {
		d.mu.Unlock()
		return err
	}
	w := &read{request: r.leader.readsAsked + 1, done: make(chan error, 1)}
	r.leader.reads, r.leader.readsQueued = append(r.leader.reads, w), true
	r.wake()
	d.unlock()
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
