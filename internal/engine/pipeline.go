package engine

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

const (
	// writtenMax groups may wait to be applied before the writer waits too.
	writtenMax = 2
	// rewriteAfter is how soon a write that found no room is tried again.
	rewriteAfter = 50 * time.Millisecond
)

// group is the proposals of one write and sync.
type group struct {
	batch journal.Batch
	items []item
	err   error // of the write
}

type item struct {
	replica *replica
	done    shard.Completion
	reply   any
}

// pipeline moves groups from filling, to being written, to being applied. Writing and
// applying are roles that one goroutine at a time holds: a worker, or a caller of Commit.
type pipeline struct {
	mu       sync.Mutex
	changed  sync.Cond // a group has finished
	filling  *group
	retrying *group // taken, and to be written again
	written  []*group
	spare    []*group
	writing  bool
	applying bool
	closed   bool
	blocked  error         // why the current write is being retried
	room     chan struct{} // closed to wake proposers; nil if none waits
	taken    uint64        // groups taken for writing
	finished uint64

	soleProcessor bool

	work    chan role
	workers sync.WaitGroup
}

type role bool

const (
	roleWrite role = false
	roleApply role = true
)

func (s *Sequencer) startPipeline() {
	s.soleProcessor = runtime.GOMAXPROCS(0) == 1
	s.work = make(chan role, 2) // one of each role, so a send never blocks
	for range cap(s.work) {
		s.workers.Go(func() {
			for role := range s.work {
				s.mu.Lock()
				if role == roleApply || s.writeGroups(false) {
					s.applyGroups(false)
				}
				s.mu.Unlock()
			}
		})
	}
}

// stopPipeline refuses new proposals and finishes the rest. It reports whether this call did so.
func (s *Sequencer) stopPipeline() bool {
	s.mu.Lock()
	first := !s.closed
	s.closed = true
	s.wakeProposers()
	s.mu.Unlock()
	if first && s.work != nil {
		s.drain()
		close(s.work)
		s.workers.Wait()
	}
	return first
}

// drain waits until everything proposed so far is finished.
func (s *Sequencer) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.taken
	if len(s.filling.items) > 0 {
		target++
	}
	for s.dispatch(); s.finished < target; {
		s.changed.Wait()
	}
}

func (p *pipeline) wakeProposers() {
	if p.room != nil {
		close(p.room)
		p.room = nil
	}
}

func (s *Sequencer) enqueue(ctx context.Context, r *replica, op shard.Code, head, body []byte, done shard.Completion) error {
	if err := shard.CheckSize(len(head) + len(body)); err != nil {
		return err
	}
	if err := shard.RequireOp(s.cfg.Rules, op); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitRoom(ctx, r); err != nil {
		return err
	}
	wall, elapsed := s.cfg.Timekeeper.Read()
	var stamp [StampBytes]byte
	PutStamp(&stamp, &shard.Entry{Clock: r.origin.Add(elapsed), Wall: wall, Rules: s.cfg.Rules, Op: op})
	r.proposed++
	g := s.filling
	g.batch.Add(journal.Record{Kind: journal.KindCommand, Shard: uint64(r.spec.ID), Term: r.term, Index: r.proposed}, stamp[:], head, body)
	g.items = append(g.items, item{replica: r, done: done})
	return nil
}

// awaitRoom returns nil once r may add a proposal. It releases mu while it waits.
func (s *Sequencer) awaitRoom(ctx context.Context, r *replica) error {
	for stalled := false; ; {
		if err := s.refusal(r); err != nil {
			return err
		}
		full := s.checkpointer.Full()
		if !full && s.filling.batch.Len() < s.cfg.GroupBytesMax {
			return nil
		}
		if full && !stalled {
			stalled = true
			s.stalls.Add(1)
		}
		if s.dispatch(); s.room == nil {
			s.room = make(chan struct{})
		}
		room := s.room
		s.mu.Unlock()
		select {
		case <-room:
			s.mu.Lock()
		case <-ctx.Done():
			s.mu.Lock()
			return fmt.Errorf("wait for the disk to catch up: %w", ctx.Err())
		}
	}
}

func (s *Sequencer) refusal(r *replica) error {
	switch {
	case s.closed:
		return ErrClosed
	case r.failure() != nil:
		return r.failure()
	case !r.leading.Load():
		return r.errStarting()
	case s.blocked != nil:
		return s.blocked
	case r.held.Lagging():
		return s.checkpointer.errSlow(r.held)
	}
	return s.journal.Err()
}

// Dispatch implements Driver.
func (s *Sequencer) Dispatch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dispatch()
}

func (s *Sequencer) dispatch() {
	if len(s.filling.items) > 0 && !s.writing {
		s.writing = true
		s.work <- roleWrite
	}
}

// Commit implements Driver.
func (s *Sequencer) Commit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.soleProcessor && s.takenWhileYielding() {
		return
	}
	if len(s.filling.items) == 0 || s.writing || s.applying {
		s.dispatch()
		return
	}
	if s.writing = true; s.writeGroups(true) {
		s.applyGroups(true)
	}
}

// takenWhileYielding lets other writers join the filling group, which they cannot while the
// caller has the only processor. It reports whether one of them has seen to that group.
func (p *pipeline) takenWhileYielding() bool {
	taken := p.taken
	p.mu.Unlock()
	runtime.Gosched()
	p.mu.Lock()
	return p.taken != taken
}

// writeGroups holds the writing role until nothing is left to write, or for one group if
// once is set. It reports whether the caller now holds the applying role. The caller holds mu.
func (s *Sequencer) writeGroups(once bool) (apply bool) {
	for {
		g := s.takeGroup()
		if !s.write(g) {
			s.retrying = g
			if once { // The caller may have a deadline.
				s.work <- roleWrite
				return false
			}
			s.mu.Unlock()
			time.Sleep(rewriteAfter)
			s.mu.Lock()
			continue
		}
		s.written = append(s.written, g)
		apply, s.applying = !s.applying, true
		if once || len(s.filling.items) == 0 {
			s.writing = false
			s.dispatch()
			return apply
		}
		if apply {
			s.work <- roleApply
		}
	}
}

func (s *Sequencer) takeGroup() *group {
	if g := s.retrying; g != nil {
		s.retrying = nil
		return g
	}
	for len(s.written) >= writtenMax {
		s.changed.Wait()
	}
	g := s.filling
	if n := len(s.spare); n > 0 {
		s.filling, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		s.filling = new(group)
	}
	s.taken++
	s.wakeProposers()
	return g
}

// write releases mu meanwhile, and returns false if g must be written again. Later entries are
// numbered already, so a group that finds no room cannot be refused: new proposals are instead.
func (s *Sequencer) write(g *group) bool {
	s.mu.Unlock()
	g.err = s.journal.Write(&g.batch)
	s.mu.Lock()
	if g.err == nil {
		s.blocked = nil
		return true
	}
	s.wakeProposers()
	if s.closed || s.journal.Err() != nil {
		g.err, s.blocked = s.journal.Abandon(g.err), nil
		s.cfg.Log.Error("a write was not acknowledged", "error", g.err)
		return true
	}
	if s.blocked == nil {
		s.cfg.Log.Error("the journal cannot write, and keeps trying", "error", g.err)
	}
	s.blocked = BlockedBy(g.err)
	return false
}

// BlockedBy returns the refusal that proposals get while a journal write is being retried.
func BlockedBy(err error) error {
	if IsDiskFull(err) {
		return err
	}
	return fault.New(fault.Storage, "the journal cannot open its next file: %v", err)
}

// applyGroups holds the applying role until nothing is left to apply, or for one group if
// once is set. The caller holds mu.
func (s *Sequencer) applyGroups(once bool) {
	for {
		g := s.written[0]
		s.written = append(s.written[:0], s.written[1:]...)
		s.mu.Unlock()
		s.finish(g)
		s.mu.Lock()
		s.spare = append(s.spare, g)
		s.finished++
		s.changed.Broadcast()
		if len(s.written) == 0 {
			s.applying = false
			return
		}
		if once {
			s.work <- roleApply
			return
		}
	}
}

// finish applies a group, releases its replies and empties it.
func (s *Sequencer) finish(g *group) {
	if g.err == nil {
		s.applyGroup(g)
		s.checkpointer.Grew()
	}
	for _, it := range g.items {
		if g.err != nil {
			it.done.Complete(nil, g.err)
		} else {
			shard.Complete(it.done, it.reply)
		}
	}
	clear(g.items)
	g.items, g.err = g.items[:0], nil
	g.batch.Reset(2 * s.cfg.GroupBytesMax)
}

func (s *Sequencer) applyGroup(g *group) {
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	records := g.batch.Records()
	for i := range g.items {
		it := &g.items[i]
		var rec journal.Record
		rec, records, _ = journal.NextRecord(records) // They were encoded here, one for each item.
		s.touch(it.replica)
		it.reply = it.replica.apply(rec)
	}
	start := journal.Pos(s.applied.Load())
	end := start + journal.Pos(g.batch.Len())
	for _, r := range s.touched {
		r.held.Touch(start, end)
	}
	s.flush()
	for i := range g.items {
		if err := g.items[i].replica.failure(); err != nil {
			g.items[i].reply = err
		}
	}
	s.applied.Store(uint64(end))
	s.entries.Add(uint64(len(g.items)))
}

func (s *Sequencer) touch(r *replica) {
	if !r.touched {
		r.touched, s.touched = true, append(s.touched, r)
	}
}

func (s *Sequencer) flush() {
	for _, r := range s.touched {
		r.flush()
	}
	clear(s.touched)
	s.touched = s.touched[:0]
}
