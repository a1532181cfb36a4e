package client

import (
	"context"
	"time"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// IDSet returns the ID set of a name, creating it with the default options if need be.
func (c *Client) IDSet(ctx context.Context, name string) (oncelog.IDSet, error) {
	return c.EnsureIDSet(ctx, name, oncelog.IDSetOptions{})
}

// EnsureIDSet returns the ID set of a name, creating or altering it to match opts.
//
// The set sends a call again when its answer is lost, and the second answer lacks the first's
// Retaken and Unlocked. Forget is sent once, since a repeat could erase a later commit.
func (c *Client) EnsureIDSet(ctx context.Context, name string, opts oncelog.IDSetOptions) (oncelog.IDSet, error) {
	if opts.Shards != int(int32(opts.Shards)) {
		return nil, fault.New(fault.InvalidRequest, "an ID set cannot have %d shards", opts.Shards)
	}
	s := idSet{c.conn, apiclient.Stub(c.conn, oncelogv1connect.NewIDServiceClient), name}
	set := &oncelogv1.IDSet{Name: name, WindowMs: protoconv.CeilMillis(opts.Window), LockTimeoutMs: protoconv.CeilMillis(opts.LockTimeout), Shards: int32(opts.Shards)}
	if _, err := apiclient.Call(ctx, c.conn, s.service.CreateIDSet, &oncelogv1.CreateIDSetRequest{Set: set, Ensure: true}); err != nil {
		return nil, err
	}
	return s, nil
}

// DeleteIDSet forgets an ID set, with all its IDs and locks.
func (c *Client) DeleteIDSet(ctx context.Context, name string) error {
	_, err := apiclient.Stub(c.conn, oncelogv1connect.NewIDServiceClient).DeleteIDSet(ctx, &oncelogv1.DeleteIDSetRequest{Name: name})
	return err
}

type idSet struct {
	conn    *apiclient.Conn
	service oncelogv1connect.IDServiceClient
	name    string
}

func (s idSet) Lock(ctx context.Context, owner string, ids ...string) (oncelog.IDResult, error) {
	return s.LockFor(ctx, owner, 0, ids...)
}

func (s idSet) LockFor(ctx context.Context, owner string, timeout time.Duration, ids ...string) (oncelog.IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Lock, Owner: owner, Timeout: timeout, IDs: ids})
}

func (s idSet) Commit(ctx context.Context, owner string, ids ...string) (oncelog.IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Commit, Owner: owner, IDs: ids})
}

func (s idSet) Rollback(ctx context.Context, owner string, ids ...string) (oncelog.IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Rollback, Owner: owner, IDs: ids})
}

func (s idSet) Check(ctx context.Context, owner string, ids ...string) (oncelog.IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Check, Owner: owner, IDs: ids})
}

func (s idSet) Forget(ctx context.Context, owner string, ids ...string) (oncelog.IDResult, error) {
	return s.call(ctx, &idset.Call{Op: idset.Forget, Owner: owner, IDs: ids})
}

func (s idSet) call(ctx context.Context, call *idset.Call) (result oncelog.IDResult, err error) {
	attempt := func() error {
		status, flagged, err := protoconv.CallIDs(ctx, s.service, s.name, call)
		result = oncelog.IDResult{Status: idset.Convert[oncelog.IDStatus](status)}
		if call.Op == idset.Lock {
			result.Retaken = idset.Convert[int](flagged)
		} else {
			result.Unlocked = idset.Convert[int](flagged)
		}
		return err
	}
	if call.Op == idset.Forget {
		err = attempt()
	} else {
		err = s.conn.Retry(ctx, attempt)
	}
	return result, err
}
