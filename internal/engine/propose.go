package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// rewriteEvery is how often a write that finds no room is tried again.
const rewriteEvery = 50 * time.Millisecond

// startWorkers starts the journal's writer and the appliers.
func (s *Sequencer) startWorkers() {
	s.appliers = NewAppliers(s.cfg.Appliers, &s.appliersMu, (*task).run, nil)
	s.writer = NewWriter(WriterConfig[proposal]{
		Journal: s.journal, Log: s.cfg.Log, Lock: &s.mu, RetryEvery: rewriteEvery, KeepBytes: 2 * s.cfg.GroupBytesMax,
		Taken: s.wakeProposers, Blocked: s.wakeProposers, Finish: s.finish,
		Written: func(b *Batch[proposal]) {
			if b.Err != nil {
				s.wakeProposers()
			}
		},
	})
}

// stopWorkers refuses new proposals and finishes the rest. It reports whether this call did so.
func (s *Sequencer) stopWorkers() bool {
	s.mu.Lock()
	first := !s.closed
	s.closed = true
	s.wakeProposers()
	s.mu.Unlock()
	if first {
		s.writer.Close()
		s.appliers.Close()
	}
	return first
}

func (s *Sequencer) wakeProposers() {
	if s.room != nil {
		close(s.room)
		s.room = nil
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
	b := s.writer.Filling()
	b.Add(journal.Record{Kind: journal.KindCommand, Shard: uint64(r.spec.ID), Term: r.term, Index: r.proposed}, stamp[:], head, body)
	b.Items = append(b.Items, proposal{replica: r, done: done})
	return nil
}

// awaitRoom returns nil once r may add a proposal. It releases mu while it waits.
func (s *Sequencer) awaitRoom(ctx context.Context, r *replica) error {
	for stalled := false; ; {
		if err := s.refusal(r); err != nil {
			return err
		}
		full := s.checkpointer.Full()
		if !full && s.writer.Filling().Len() < s.cfg.GroupBytesMax {
			return nil
		}
		if full && !stalled {
			stalled = true
			s.stalls.Add(1)
		}
		if s.writer.Dispatch(); s.room == nil {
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
	case s.writer.Blocked() != nil:
		return s.writer.Blocked()
	case r.held.Lagging():
		return s.checkpointer.errSlow(r.held)
	}
	return s.journal.Err()
}

// Dispatch implements Driver.
func (s *Sequencer) Dispatch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writer.Dispatch()
}

// Commit implements Driver.
func (s *Sequencer) Commit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writer.Commit()
}
