package single

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// NodeRules implements engine.Driver.
func (d *Driver) NodeRules(shard.NodeID) uint16 { return d.cfg.Rules }

// CutShards implements engine.Driver.
func (d *Driver) CutShards(ctx context.Context, linkDir string, ids []shard.ID, captured func(map[shard.ID]uint64)) (*engine.Cut, error) {
	if err := d.lockMembers(ctx); err != nil {
		return nil, err
	}
	defer d.membersMu.Unlock()
	return d.checkpointer.CutShards(ctx, linkDir, ids, captured)
}

// Pause implements engine.Driver. It always refuses, since a single node's cut is of one moment as it is.
func (d *Driver) Pause(context.Context, shard.NodeID, time.Duration) error {
	return fault.New(fault.Unsupported, "a store that runs alone does not pause its writes")
}

// CallNode implements engine.Driver. Only this node can be reached.
func (d *Driver) CallNode(ctx context.Context, node shard.NodeID, op shard.Op, req any) (any, error) {
	if node != d.cfg.NodeID {
		return nil, fault.New(fault.Unsupported, "node %d is not reachable from a store that runs alone", node)
	}
	handler := d.handler.Load()
	if handler == nil {
		return nil, fault.New(fault.Busy, "node %d is still starting", node)
	}
	return (*handler)(ctx, op, req)
}

// HandleNode implements engine.Driver.
func (d *Driver) HandleNode(handler shard.NodeHandler) { d.handler.Store(&handler) }

// Rebuild implements engine.Driver. It always refuses.
func (d *Driver) Rebuild(id shard.ID, _ error) error {
	return fault.New(fault.Unsupported, "shard %d has no other replica to rebuild this one from", id)
}

// StepDown implements engine.Driver. No other replica can take the lead, so it does nothing.
func (d *Driver) StepDown(shard.ID) {}

// Cut implements engine.Driver.
func (d *Driver) Cut(ctx context.Context, linkDir string) (*engine.Cut, error) {
	if err := d.lockMembers(ctx); err != nil {
		return nil, err
	}
	defer d.membersMu.Unlock()
	return d.checkpointer.Cut(ctx, linkDir)
}
