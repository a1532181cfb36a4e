package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

var errAuthLeftOut = fault.New(fault.ClusterDenied, "this data requires logins, and this node was started without --auth; "+
	"start it with --auth, or with --auth=false to let everyone in")

// CheckAuthFlag refuses to serve clients from a node that checks no logins, while the
// metadata requires them and nobody has said to turn them off.
func (b *Broker) CheckAuthFlag() error {
	switch v := b.View(); {
	case b.cfg.Auth || b.cfg.AuthOff:
	case v.LoginsRequired:
		return errAuthLeftOut
	case b.cfg.Joining && v.Nodes[b.NodeID()] == nil:
		return fault.New(fault.NoLeader, "this node is joining the cluster, and does not know yet whether it requires logins")
	}
	return nil
}

// RecordAuthFlag makes the metadata say what this node was told about logins, if it was told anything.
func (b *Broker) RecordAuthFlag(ctx context.Context) error {
	if !b.cfg.Auth && !b.cfg.AuthOff {
		return nil
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return err
	}
	if v.LoginsRequired != b.cfg.Auth {
		if b.driver.Rules() < shard.Rules2 {
			return fault.New(fault.NoLeader, "--auth is recorded once every node is upgraded")
		}
		if _, err := command(ctx, b, meta.RequireLogins, new(b.cfg.Auth)); err != nil {
			return err
		}
	}
	// With a checkpoint, the next start knows before it has heard from any other node.
	return b.driver.Checkpoint(ctx, meta.Spec.ID)
}
