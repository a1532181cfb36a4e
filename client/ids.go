package client

import (
	"context"

	"github.com/oncelog/oncelog/internal/backend"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/protoconv"
)

func (c *remote) EnsureIDSet(ctx context.Context, name string, opts backend.IDSetOptions) error {
	if opts.Shards != int(int32(opts.Shards)) {
		return fault.New(fault.InvalidRequest, "an ID set cannot have %d shards", opts.Shards)
	}
	set := &oncelogv1.IDSet{Name: name, WindowMs: protoconv.CeilMillis(opts.Window), LockTimeoutMs: protoconv.CeilMillis(opts.LockTimeout), Shards: int32(opts.Shards)}
	_, err := apiclient.Call(ctx, c.conn, c.ids.CreateIDSet, &oncelogv1.CreateIDSetRequest{Set: set, Ensure: true})
	return err
}

// DeleteIDSet is sent once, since a repeat could delete a later set of the same name.
func (c *remote) DeleteIDSet(ctx context.Context, name string) error {
	_, err := c.ids.DeleteIDSet(ctx, &oncelogv1.DeleteIDSetRequest{Name: name})
	return err
}

// CallIDs sends Forget once, since a repeat could erase a later commit. It retries the other calls.
func (c *remote) CallIDs(ctx context.Context, set string, call *idset.Call) (reply *idset.Reply, err error) {
	attempt := func() error {
		status, flagged, err := protoconv.CallIDs(ctx, c.ids, set, call)
		reply = &idset.Reply{Statuses: idset.Convert[idset.Status](status), Flagged: idset.Convert[int](flagged)}
		return err
	}
	if call.Op == idset.Forget {
		err = attempt()
	} else {
		err = c.conn.Retry(ctx, attempt)
	}
	return reply, err
}
