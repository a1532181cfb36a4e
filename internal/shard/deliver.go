package shard

import (
	"context"
	"fmt"
	"sync"

	"github.com/oncelog/oncelog/internal/fault"
)

// waiter is a Completion for a caller that blocks.
type waiter struct {
	reply any
	err   error
	done  chan struct{}
	buf   []byte
}

const waiterBufferBytesMax = 64 << 10

var waiters = sync.Pool{New: func() any { return &waiter{done: make(chan struct{}, 1)} }}

func (w *waiter) Complete(reply any, err error) {
	w.reply, w.err = reply, err
	w.done <- struct{}{}
}

// Deliver hands a message to a replica on this node, as its Mode says, and waits for
// the reply. It calls commit after proposing.
func Deliver(ctx context.Context, r Replica, op Op, req any, commit func()) (any, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if op.Mode() != ModeCommand {
		// A barrier also gives the reason why a replica does not lead.
		if op.Mode() == ModeQuery || !r.Status().Leading {
			if err := r.Barrier(ctx); err != nil {
				return nil, err
			}
		}
		return r.Machine().Serve(ctx, op.Code(), req)
	}

	w := waiters.Get().(*waiter)
	var data []byte
	var err error
	if c, ok := req.(Compact); ok {
		if data = c.AppendCompact(w.buf[:0]); cap(data) <= waiterBufferBytesMax {
			w.buf = data
		}
	} else if data, err = Marshal(req); err != nil {
		return nil, fmt.Errorf("encode %s: %w", op, err)
	}
	r.Propose(ctx, op.Code(), data, nil, w)
	commit()
	if len(w.done) > 0 { // A known outcome is worth more than an ended context.
		<-w.done
	} else {
		select {
		case <-w.done:
		case <-ctx.Done():
			return nil, fmt.Errorf("%s may yet take effect: %w", op, ctx.Err())
		}
	}
	reply, err := w.reply, w.err
	w.reply, w.err = nil, nil
	waiters.Put(w)
	return reply, err
}

// Complete gives done what Apply replied, which is an error for a refusal.
func Complete(done Completion, reply any) {
	if refusal, ok := reply.(error); ok {
		done.Complete(nil, refusal)
	} else {
		done.Complete(reply, nil)
	}
}

// CheckSize refuses a command that is too large for the journal.
func CheckSize(n int) error {
	if n > EntryBytesMax {
		return fault.New(fault.RequestTooLarge, "a command of %d bytes is over the limit of %d", n, EntryBytesMax)
	}
	return nil
}
