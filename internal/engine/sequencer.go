package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// Sequencer is the Driver of a single node.
type Sequencer struct {
	cfg          Config
	checkpointer *Checkpointer
	journal      *journal.Journal
	inSync       []shard.NodeID

	membersMu vfs.Mutex // one Start, Remove, Cut or Close at a time
	replicas  atomic.Pointer[map[shard.ID]*replica]

	applyMu    vfs.Mutex // held through every call to a machine but Serve, and through a whole batch
	applied    atomic.Uint64
	appliersMu sync.Mutex
	appliers   *Appliers[task]

	mu     sync.Mutex
	writer *Writer[proposal]
	closed bool
	room   chan struct{} // closed to wake proposers; nil if none waits

	handler         atomic.Pointer[shard.NodeHandler]
	entries, stalls atomic.Uint64
}

var _ Driver = (*Sequencer)(nil)

// Open recovers the shards in cfg.Dir, and then has each lead. A shard that cannot be
// recovered stays stopped, with the cause in its Status; if it is the metadata, Open fails.
func Open(cfg Config) (*Sequencer, error) {
	s, err := recoverAll(cfg)
	if err != nil {
		return nil, err
	}
	if s.cfg.Rules > s.cfg.RulesInForce {
		if err := s.cfg.RecordRules(s.cfg.Rules); err != nil {
			s.abort()
			return nil, err
		}
	}
	s.resume()
	s.checkpointer.Run()
	s.lead(s.sorted())
	return s, nil
}

// Settle replays the journal of a single node and checkpoints every shard, without
// letting any lead. Afterwards the checkpoints are the node's whole state.
func Settle(cfg Config) error {
	s, err := recoverAll(cfg)
	if err != nil {
		return err
	}
	for _, r := range s.sorted() {
		err = cmp.Or(err, r.failure())
	}
	return errors.Join(err, s.Close())
}

// ErrMember is why a Sequencer refuses a directory that belongs to a cluster.
var ErrMember = fault.New(fault.PolicyViolation, "the directory belongs to a member of a cluster, and may hold uncommitted entries: serve it with --peer")

func recoverAll(cfg Config) (*Sequencer, error) {
	cfg, err := cfg.WithDefaults()
	if err != nil {
		return nil, err
	}
	s := &Sequencer{cfg: cfg, inSync: []shard.NodeID{cfg.NodeID}}
	if s.checkpointer, err = OpenCheckpointer(cfg, (*sequencerHost)(s)); err != nil {
		return nil, err
	}
	s.journal = s.checkpointer.Journal()
	s.startWorkers()
	replicas, unflushed := map[shard.ID]*replica{}, []*replica(nil)
	s.replicas.Store(&replicas)
	err = s.checkpointer.Recover(Recovery{
		Restore: func(h *Held, saved Saved) error {
			if len(saved.Raft) > 0 {
				return ErrMember
			}
			r, err := s.newReplica(h, saved)
			if err == nil {
				replicas[h.Spec.ID] = r
			}
			return err
		},
		Replay: func(rec journal.Record) error {
			r := replicas[shard.ID(rec.Shard)]
			if r == nil || rec.Kind != journal.KindCommand {
				return fault.New(fault.Damaged, "the journal has a stray record of kind %d for shard %d", rec.Kind, rec.Shard)
			}
			if !r.unflushed {
				r.unflushed, unflushed = true, append(unflushed, r)
			}
			r.apply(rec)
			return nil
		},
		Flush: func() {
			for _, r := range unflushed {
				r.flush()
			}
			unflushed = unflushed[:0]
		},
	})
	for _, r := range s.sorted() {
		if failure := r.failure(); r.spec.ID == shard.MetaID || errors.Is(failure, fault.NewerFormat) {
			err = cmp.Or(err, failure)
		}
	}
	if err != nil {
		s.abort()
		return nil, err
	}
	s.applied.Store(uint64(s.journal.End()))
	return s, nil
}

// abort closes a Sequencer that failed to open, without a checkpoint.
func (s *Sequencer) abort() {
	s.stopWorkers()
	s.journal.Close()
	_ = s.closeMachines(s.sorted()) // The first error says more.
}

func (s *Sequencer) lead(replicas []*replica) {
	for _, r := range replicas {
		r.leading.Store(r.failure() == nil)
	}
	for _, r := range replicas {
		s.applyMu.Lock()
		if r.failure() == nil {
			r.told = true
			r.machine.Lead(r.term, true)
		}
		s.applyMu.Unlock()
	}
}

func (s *Sequencer) replica(id shard.ID) *replica { return (*s.replicas.Load())[id] }

func (s *Sequencer) sorted() []*replica {
	return slices.SortedFunc(maps.Values(*s.replicas.Load()), func(a, b *replica) int { return cmp.Compare(a.spec.ID, b.spec.ID) })
}

// Replica implements Driver.
func (s *Sequencer) Replica(id shard.ID) shard.Replica {
	if r := s.replica(id); r != nil {
		return r
	}
	return nil
}

// Replicas implements Driver.
func (s *Sequencer) Replicas() []shard.Replica {
	sorted := s.sorted()
	replicas := make([]shard.Replica, len(sorted))
	for i, r := range sorted {
		replicas[i] = r
	}
	return replicas
}

// lockMembers takes membersMu unless the sequencer is closed.
func (s *Sequencer) lockMembers(ctx context.Context) error {
	s.membersMu.Lock()
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	err := ctx.Err()
	if closed {
		err = ErrClosed
	}
	if err != nil {
		s.membersMu.Unlock()
	}
	return err
}

// Start implements Driver.
func (s *Sequencer) Start(ctx context.Context, specs ...shard.Spec) error {
	if err := s.lockMembers(ctx); err != nil {
		return err
	}
	defer s.membersMu.Unlock()
	var saved []Saved
	seen := map[shard.ID]bool{}
	for _, spec := range specs {
		if s.replica(spec.ID) == nil && !seen[spec.ID] {
			saved, seen[spec.ID] = append(saved, Saved{Spec: spec, Term: 1}), true
		}
	}
	if len(saved) == 0 {
		return nil
	}
	held, err := s.checkpointer.Create(saved)
	if err != nil {
		return err
	}
	var started []*replica
	var unborn []*Held
	replicas := maps.Clone(*s.replicas.Load())
	for i, h := range held {
		r, failed := s.newReplica(h, saved[i])
		if failed != nil {
			unborn, err = append(unborn, h), cmp.Or(err, failed)
			continue
		}
		r.resume()
		started, replicas[r.spec.ID], err = append(started, r), r, cmp.Or(err, r.failure())
	}
	s.replicas.Store(&replicas)
	s.lead(started)
	return errors.Join(err, s.checkpointer.Forget(unborn))
}

// Remove implements Driver.
func (s *Sequencer) Remove(ctx context.Context, ids ...shard.ID) error {
	if err := s.lockMembers(ctx); err != nil {
		return err
	}
	defer s.membersMu.Unlock()
	var removed []*replica
	var held []*Held
	replicas := maps.Clone(*s.replicas.Load())
	for _, id := range ids {
		if r := replicas[id]; r != nil {
			removed, held = append(removed, r), append(held, r.held)
			delete(replicas, id)
		}
	}
	if err := s.checkpointer.Forget(held); err != nil {
		return err
	}
	s.replicas.Store(&replicas)
	s.applyMu.Lock()
	for _, r := range removed {
		gone := UnknownShard(r.spec.ID)
		r.leading.Store(false)
		r.err.Store(&gone)
	}
	s.applyMu.Unlock()
	s.mu.Lock()
	s.writer.Drain() // So that a shard started again under the same ID meets none of their records.
	s.mu.Unlock()
	if err := s.closeMachines(removed); err != nil {
		s.cfg.Log.Warn("a removed shard did not close cleanly", "error", err)
	}
	return s.checkpointer.Purge()
}

func (s *Sequencer) closeMachines(replicas []*replica) (err error) {
	for _, r := range slices.Backward(replicas) {
		r.leading.Store(false)
		if failed := r.machine.Close(); failed != nil && err == nil {
			err = fmt.Errorf("close %s: %w", r.spec, failed)
		}
	}
	return err
}

// Checkpoint implements Driver.
func (s *Sequencer) Checkpoint(ctx context.Context, ids ...shard.ID) error {
	return s.checkpointer.Checkpoint(ctx, ids...)
}

// Scrub implements Driver.
func (s *Sequencer) Scrub(ctx context.Context) error { return s.checkpointer.Scrub(ctx) }

// Send implements Router.
func (s *Sequencer) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	r := s.replica(to)
	if r == nil {
		return nil, UnknownShard(to)
	}
	if err := shard.RequireOp(s.cfg.Rules, op.Code()); err != nil {
		return nil, err
	}
	return shard.Deliver(ctx, r, op, req, s.Commit)
}

// Leader implements Router. Callers must not change InSync.
func (s *Sequencer) Leader(id shard.ID) shard.Leadership {
	r := s.replica(id)
	if r == nil || !r.leading.Load() {
		return shard.Leadership{}
	}
	return shard.Leadership{Node: s.cfg.NodeID, Term: r.term, InSync: s.inSync}
}

// Err returns why the node takes no writes, if its journal has failed or has no room.
func (s *Sequencer) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.journal.Err(), s.writer.Blocked())
}

// Stats returns the sequencer's figures now.
func (s *Sequencer) Stats() Stats {
	stats := s.checkpointer.Stats()
	stats.Entries, stats.Stalls = s.entries.Load(), s.stalls.Load()
	for _, r := range *s.replicas.Load() {
		if r.failure() != nil {
			stats.Stopped++
		}
	}
	return stats
}

// Close implements Driver. A second call does nothing.
func (s *Sequencer) Close() error {
	if !s.stopWorkers() {
		return nil
	}
	s.membersMu.Lock() // Only to wait: a machine's goroutine may yet call Start, and be refused.
	replicas := s.sorted()
	s.membersMu.Unlock()
	err := s.checkpointer.Close()
	return errors.Join(err, s.closeMachines(replicas))
}

// sequencerHost keeps Host's methods out of the Sequencer's API.
type sequencerHost Sequencer

func (h *sequencerHost) Settled() journal.Pos { return journal.Pos(h.applied.Load()) }

func (h *sequencerHost) Freed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	(*Sequencer)(h).wakeProposers()
}

func (h *sequencerHost) Stop(id shard.ID, err error) {
	h.applyMu.Lock()
	defer h.applyMu.Unlock()
	if r := (*Sequencer)(h).replica(id); r != nil {
		r.stop(err)
	}
}

func (h *sequencerHost) Capture(captures []*Capture) {
	h.applyMu.Lock()
	defer h.applyMu.Unlock()
	for _, c := range captures {
		if r := (*Sequencer)(h).replica(c.Held.Spec.ID); r != nil {
			r.capture(c, h.Settled())
		} else {
			c.Err = UnknownShard(c.Held.Spec.ID)
		}
	}
}

// Rules implements Router.
func (s *Sequencer) Rules() uint16 { return s.cfg.Rules }
