package broker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
)

const (
	// catchUpPatience is how long after its start a member makes clients wait for its metadata.
	catchUpPatience = 3 * time.Second
	catchUpRetry    = 50 * time.Millisecond
)

var errCatchingUp = fault.New(fault.NoLeader, "this node has not reached a majority of the cluster since it started, so it does not know who may use it")

// catchUp follows a member's first contact with its cluster. Until then its metadata may lack
// whatever happened while it was down, such as logins being turned on or a user being deleted.
type catchUp struct {
	pending atomic.Bool
	waiting context.Context // ends with pending, or after catchUpPatience
}

func (b *core) startCatchUp() {
	if !b.node.Clustered() || b.cfg.AuthOff {
		return
	}
	waiting, stop := context.WithTimeout(b.life, catchUpPatience)
	b.catchUp.waiting = waiting
	b.catchUp.pending.Store(true)
	b.node.Go(func() {
		defer stop()
		for {
			if v, err := b.FreshView(b.life); err == nil && v.Ready() {
				b.catchUp.pending.Store(false)
				return
			}
			if retry.Sleep(b.life, catchUpRetry) != nil {
				return
			}
		}
	})
}

// CheckCaughtUp fails while this node's users and ACLs may be those from before its start.
func (b *core) CheckCaughtUp() error {
	if b.catchUp.pending.Load() {
		return errCatchingUp
	}
	return nil
}

// awaitCatchUp keeps an ordinary restart from refusing anyone.
func (b *core) awaitCatchUp(ctx context.Context) {
	if b.catchUp.pending.Load() {
		select {
		case <-b.catchUp.waiting.Done():
		case <-ctx.Done():
		}
	}
}
