package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/shard"
)

var errAuthLeftOut = fault.New(fault.ClusterDenied, "this data requires logins, and this node was started without --auth; "+
	"start it with --auth, or with --auth=false to let everyone in")

// CheckAuthFlag refuses to serve clients from a node that checks no logins, while the
// metadata requires them and nobody has said to turn them off.
func (n *Node) CheckAuthFlag() error {
	switch v := n.View(); {
	case n.cfg.Auth || n.cfg.AuthOff:
	case v.LoginsRequired:
		return errAuthLeftOut
	case n.cfg.Joining && v.Nodes[n.NodeID()] == nil:
		return fault.New(fault.NoLeader, "this node is joining the cluster, and does not know yet whether it requires logins")
	}
	return nil
}

// RecordAuthFlag makes the metadata say what this node was told about logins, if it was told anything.
func (n *Node) RecordAuthFlag(ctx context.Context) error {
	if !n.cfg.Auth && !n.cfg.AuthOff {
		return nil
	}
	v, err := n.FreshView(ctx)
	if err != nil {
		return err
	}
	if v.LoginsRequired != n.cfg.Auth {
		if n.driver.Rules() < shard.Rules2 {
			return fault.New(fault.NoLeader, "--auth is recorded once every node is upgraded")
		}
		if _, err := command(ctx, n, meta.RequireLogins, new(n.cfg.Auth)); err != nil {
			return err
		}
	}
	// With a checkpoint, the next start knows before it has heard from any other node.
	return n.driver.Checkpoint(ctx, meta.Spec.ID)
}

// ImportUsers moves the users that were added while no server ran into the metadata.
// Adding one that way never takes its being an admin away.
func (n *Node) ImportUsers(ctx context.Context) error {
	users, err := auth.ReadSeed(n.cfg.FS, n.cfg.Dir)
	if len(users) == 0 {
		return err
	}
	v, err := n.FreshView(ctx)
	if err != nil {
		return err
	}
	for _, u := range users {
		if old := v.Users[u.Name]; old != nil && old.Admin {
			u.Admin = true
		}
		if _, err := command(ctx, n, meta.PutUser, &u); err != nil {
			return fmt.Errorf("add user %s: %w", u.Name, err)
		}
	}
	// Under SyncNever only a checkpoint makes the users safe from a power cut.
	if err := n.driver.Checkpoint(ctx, meta.Spec.ID); err != nil {
		return err
	}
	return auth.RemoveSeed(n.cfg.FS, n.cfg.Dir)
}

// enforcePatience is how long a change of users or ACLs waits for a node that is slow to apply it.
const enforcePatience = 5 * time.Second

// awaitMetadata returns once a node's View has reached an index.
var awaitMetadata = shard.Define[uint64, shard.None](0x0630, shard.ModeRequest, "node.awaitMetadata").Since(shard.Rules2)

// ChangeAccess is command for a change of users or ACLs. It returns once every live node enforces it.
func ChangeAccess[Req any](ctx context.Context, n *Node, c meta.Command[Req], req *Req) error {
	done, err := command(ctx, n, c, req)
	if err != nil || !n.Clustered() || n.router.Rules() < shard.Rules2 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, enforcePatience)
	defer cancel()
	var calls sync.WaitGroup
	for id := range n.View().Nodes {
		if !n.Alive(id) {
			continue
		}
		calls.Go(func() {
			// The change is stored, so this is no failure of it: the node enforces it when it catches up.
			if _, err := callNode(ctx, n, id, awaitMetadata, &done.Index); err != nil {
				n.log.Warn("a node has yet to apply a change of users or ACLs", "node", id, "error", err)
			}
		})
	}
	calls.Wait()
	return nil
}

func (n *Node) awaitMetadata(ctx context.Context, index *uint64) (*shard.None, error) {
	_, err := n.awaitView(ctx, *index)
	return &shard.None{}, err
}
