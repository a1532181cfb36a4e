package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// Patience is how long a message is repeated while its shard is starting or has no leader.
const Patience = 10 * time.Second

// patientRouter repeats a message through elections, moves and the start of a new shard.
type patientRouter struct{ n *Node }

func (r patientRouter) Leader(id shard.ID) shard.Leadership { return r.n.driver.Leader(id) }

func (r patientRouter) Rules() uint16 { return r.n.driver.Rules() }

func (r patientRouter) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	if err := r.n.awaitDriver(ctx); err != nil {
		return nil, err
	}
	var giveUp time.Time
	for backoff := (retry.Backoff{Min: time.Millisecond, Max: 200 * time.Millisecond}); ; {
		reply, err := r.n.driver.Send(ctx, to, op, req)
		if err == nil || ctx.Err() != nil {
			return reply, err
		}
		switch code := fault.CodeOf(err); {
		case (code == fault.UnknownShard || code == fault.Closed) && r.n.View().Removed(to):
			return nil, fault.New(fault.UnknownShard, "shard %d has been deleted", to)
		case r.n.life.Err() != nil:
			return nil, errClosed
		case code == fault.UnknownShard:
			err = fault.New(fault.NoLeader, "shard %d has not started yet", to)
		case code != fault.NotLeader && code != fault.NoLeader && code != fault.OutcomeUnknown && code != fault.Closed && code != fault.Timeout:
			return nil, err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(Patience)
		} else if time.Now().After(giveUp) {
			return nil, err
		}
		if err := backoff.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// command changes the metadata, and returns once this node's View shows the change.
func command[Req any](ctx context.Context, n *Node, c meta.Command[Req], req *Req) (*meta.Done, error) {
	done, err := c.Call(ctx, n.router, shard.MetaID, req)
	if err != nil {
		return nil, err
	}
	_, err = n.awaitView(ctx, done.Index)
	return done, err
}

// Command changes the metadata, and returns once this node's View shows the change.
func Command[Req any](ctx context.Context, n *Node, c meta.Command[Req], req *Req) error {
	_, err := command(ctx, n, c, req)
	return err
}

// Change is command for an operation that can be tried first. It returns the resulting
// View, and unless dryRun is set, only once this node's shards match it.
func Change[Req any](ctx context.Context, n *Node, c meta.Command[Req], req *Req, dryRun bool) (*meta.View, error) {
	if dryRun {
		return c.Try(n.View(), req)
	}
	if _, err := command(ctx, n, c, req); err != nil {
		return nil, err
	}
	return n.View(), n.reconcile(ctx)
}

// ChangeEach is Change for a list, and returns each item's own error. The list is one change, made
// with all, unless that command is newer than the rules in force. Then each item is sent with one.
func ChangeEach[Item any](ctx context.Context, n *Node, all meta.Command[[]Item], one meta.Command[Item], items []Item, dryRun bool) (*meta.View, []error) {
	errs := make([]error, len(items))
	switch v := n.View(); {
	case dryRun || len(items) == 0:
		for i := range items {
			var next *meta.View
			if next, errs[i] = one.Try(v, &items[i]); errs[i] == nil {
				v = next
			}
		}
		return v, errs
	case shard.RequireOp(n.driver.Rules(), all.Code()) != nil:
		for i := range items {
			errs[i] = Command(ctx, n, one, &items[i])
		}
	default:
		done, err := command(ctx, n, all, &items)
		for i := range errs {
			if errs[i] = err; err == nil && done.Refusals[i] != nil {
				errs[i] = done.Refusals[i]
			}
		}
	}
	v := n.View()
	if slices.Contains(errs, nil) {
		err := n.reconcile(ctx)
		for i := range errs {
			errs[i] = cmp.Or(errs[i], err)
		}
	}
	return v, errs
}

// FreshView returns a View that shows every change acknowledged before the call, on any
// node.
func (n *Node) FreshView(ctx context.Context) (*meta.View, error) {
	if !n.Clustered() {
		return n.View(), context.Cause(n.life)
	}
	done, err := meta.Current.Call(ctx, n.router, shard.MetaID, &shard.None{})
	if err != nil {
		return nil, err
	}
	return n.awaitView(ctx, done.Index)
}

func (n *Node) awaitView(ctx context.Context, index uint64) (*meta.View, error) {
	if v := n.View(); v.Index >= index {
		return v, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, Patience,
		fault.New(fault.Timeout, "this node's copy of the metadata has fallen behind the cluster's"))
	defer cancel()
	return n.meta.Await(ctx, index)
}
