package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// leaderWaitTicks is how long Send waits for a shard to have a leader.
const leaderWaitTicks = 4 * electionTicks

// Leader implements shard.Router. Callers must not change InSync.
func (d *Driver) Leader(id shard.ID) shard.Leadership {
	g := d.Group(id)
	return shard.Leadership{Node: g.Leader, Term: g.Term, InSync: g.InSync, Following: g.Following}
}

// Group returns a shard's members, whether or not this node is one.
func (d *Driver) Group(id shard.ID) Group { return d.routes.group(id) }

// Send implements shard.Router. fault.NoLeader means that the message took no effect,
// and fault.OutcomeUnknown that it may have.
func (d *Driver) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	if err := shard.RequireOp(d.Rules(), op.Code()); err != nil {
		return nil, err
	}
	var deadline <-chan time.Time
	for {
		if r := d.replica(to); r != nil && r.published.Load().leading {
			if reply, err := shard.Deliver(ctx, r, op, req, d.Dispatch); !errors.Is(err, fault.NotLeader) {
				return reply, err
			}
		}
		d.mu.Lock()
		leader, news := d.Group(to).Leader, d.news.channel()
		closed, known := d.closed, d.plans[to] != nil || d.replica(to) != nil || to == shard.MetaID
		d.mu.Unlock()
		switch {
		case closed:
			return nil, engine.ErrClosed
		case leader == 0 && !known:
			return nil, engine.UnknownShard(to)
		case leader != 0 && leader != d.cfg.NodeID:
			if reply, err := d.call(ctx, leader, to, op, req); !errors.Is(err, fault.NotLeader) {
				return reply, err
			}
		}
		if deadline == nil {
			deadline = time.After(leaderWaitTicks * d.cfg.Tick)
		}
		select {
		case <-news:
		case <-time.After(d.cfg.Tick):
		case <-deadline:
			return nil, d.errNoLeader(to)
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for a leader of shard %d: %w", to, ctx.Err())
		}
	}
}

func (d *Driver) errNoLeader(id shard.ID) error {
	if r := d.replica(id); r != nil && r.failure() != nil {
		return fault.New(fault.NoLeader, "shard %d has no leader, and on node %d %v", id, d.cfg.NodeID, r.failure())
	}
	return fault.New(fault.NoLeader, "shard %d has no leader: a majority of its replicas must be up and reach each other", id)
}
