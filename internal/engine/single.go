package engine

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// NodeRules implements Driver.
func (s *Sequencer) NodeRules(shard.NodeID) uint16 { return s.cfg.Rules }

// States implements Driver.
func (s *Sequencer) States(ctx context.Context, ids []shard.ID) (map[shard.ID]Saved, error) {
	return s.checkpointer.States(ctx, ids)
}

// CallNode implements Driver. Only this node can be reached.
func (s *Sequencer) CallNode(ctx context.Context, node shard.NodeID, op shard.Op, req any) (any, error) {
	if node != s.cfg.NodeID {
		return nil, fault.New(fault.Unsupported, "node %d is not reachable from a store that runs alone", node)
	}
	handler := s.handler.Load()
	if handler == nil {
		return nil, fault.New(fault.NoLeader, "node %d is still starting", node)
	}
	return (*handler)(ctx, op, req)
}

// HandleNode implements Driver.
func (s *Sequencer) HandleNode(handler shard.NodeHandler) { s.handler.Store(&handler) }

// Rebuild implements Driver. It always refuses.
func (s *Sequencer) Rebuild(id shard.ID, _ error) error {
	return fault.New(fault.Unsupported, "shard %d has no other replica to rebuild this one from", id)
}

// StepDown implements Driver. No other replica can take the lead, so it does nothing.
func (s *Sequencer) StepDown(shard.ID) {}
