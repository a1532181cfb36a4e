package shard

import (
	"context"
	"fmt"
	"sync"

	"github.com/oncelog/oncelog/internal/base/fault"
)

type outcome struct {
	reply any
	err   error
}

// waiter is a Completion for a caller that blocks. It is not pooled, since a channel
// cannot be carried into or out of a testing/synctest bubble.
type waiter chan outcome

func (w waiter) Complete(reply any, err error) { w <- outcome{reply, err} }

const pooledBytesMax = 1 << 20

var buffers = sync.Pool{New: func() any { return new([]byte) }}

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

	w := make(waiter, 1)
	if c, ok := req.(Compact); ok {
		buf := buffers.Get().(*[]byte)
		*buf = c.AppendCompact((*buf)[:0])
		if r.Propose(ctx, op.Code(), *buf, nil, w); cap(*buf) <= pooledBytesMax {
			buffers.Put(buf)
		}
	} else if data, err := Marshal(req); err == nil {
		r.Propose(ctx, op.Code(), data, nil, w)
	} else {
		return nil, fmt.Errorf("encode %s: %w", op, err)
	}
	commit()
	select {
	case o := <-w:
		return o.reply, o.err
	case <-ctx.Done():
	}
	select {
	case o := <-w: // A known outcome is worth more than an ended context.
		return o.reply, o.err
	default:
		return nil, fmt.Errorf("%s may yet take effect: %w", op, ctx.Err())
	}
}

// Complete gives done what Apply replied, which is an error for a refusal.
func Complete(done Completion, reply any) {
	if refusal, ok := reply.(error); ok {
		done.Complete(nil, refusal)
	} else {
		done.Complete(reply, nil)
	}
}

// EntryBytesMax is the size of the largest command.
const EntryBytesMax = 256 << 20

// CheckSize refuses a command that is too large for the journal.
func CheckSize(n int) error {
	if n > EntryBytesMax {
		return fault.New(fault.RequestTooLarge, "a command of %d bytes is over the limit of %d", n, EntryBytesMax)
	}
	return nil
}
