package broker

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// patience is how long a message is repeated while its shard is starting or has no leader.
const patience = 10 * time.Second

// patientRouter repeats a message through elections, moves and the start of a new shard.
type patientRouter struct{ b *Broker }

func (r patientRouter) Leader(id shard.ID) shard.Leadership { return r.b.driver.Leader(id) }

func (r patientRouter) Rules() uint16 { return r.b.driver.Rules() }

func (r patientRouter) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	if err := r.b.awaitDriver(ctx); err != nil {
		return nil, err
	}
	var giveUp time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		reply, err := r.b.driver.Send(ctx, to, op, req)
		if err == nil || ctx.Err() != nil {
			return reply, err
		}
		switch code := fault.CodeOf(err); {
		case (code == fault.UnknownShard || code == fault.Closed) && r.b.View().Removed(to):
			return nil, fault.New(fault.UnknownShard, "shard %d has been deleted", to)
		case r.b.life.Err() != nil:
			return nil, errClosed
		case code == fault.UnknownShard:
			err = fault.New(fault.NoLeader, "shard %d has not started yet", to)
		case code != fault.NotLeader && code != fault.NoLeader && code != fault.OutcomeUnknown && code != fault.Closed && code != fault.Timeout:
			return nil, err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(patience)
		} else if time.Now().After(giveUp) {
			return nil, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// command changes the metadata, and returns once this node's View shows the change.
// It checks no rights.
func command[Req any](ctx context.Context, b *Broker, c meta.Command[Req], req *Req) (*meta.Done, error) {
	done, err := c.Call(ctx, b.router, shard.MetaID, req)
	if err != nil {
		return nil, err
	}
	_, err = b.awaitView(ctx, done.Index)
	return done, err
}

// Command is command for the cluster's controller, which acts on its own authority.
func Command[Req any](ctx context.Context, b *Broker, c meta.Command[Req], req *Req) error {
	_, err := command(ctx, b, c, req)
	return err
}

// change is command for an operation that can be tried first. It returns the resulting
// View, and unless dryRun is set, only once this node's shards match it.
func change[Req any](ctx context.Context, b *Broker, c meta.Command[Req], req *Req, dryRun bool) (*meta.View, error) {
	if dryRun {
		return c.Try(b.View(), req)
	}
	if _, err := command(ctx, b, c, req); err != nil {
		return nil, err
	}
	return b.View(), b.reconcile(ctx)
}

// FreshView returns a View that shows every change acknowledged before the call, on any
// node. It checks no rights.
func (b *Broker) FreshView(ctx context.Context) (*meta.View, error) {
	if !b.Clustered() {
		return b.View(), context.Cause(b.life)
	}
	done, err := meta.Current.Call(ctx, b.router, shard.MetaID, &shard.None{})
	if err != nil {
		return nil, err
	}
	return b.awaitView(ctx, done.Index)
}

func (b *Broker) awaitView(ctx context.Context, index uint64) (*meta.View, error) {
	if v := b.View(); v.Index >= index {
		return v, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience,
		fault.New(fault.Timeout, "this node's copy of the metadata has fallen behind the cluster's"))
	defer cancel()
	return b.meta.Await(ctx, index)
}
