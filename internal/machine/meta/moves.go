package meta

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands that move shards. Each is safe to send again.
var (
	// Reassign starts moves that an operator asked for, all or none. A Move with no To
	// cancels the one under way.
	Reassign = define(0x0140, "Reassign", reassign)
	// Rebalance starts the moves of a Plan, skipping any whose shard has changed since.
	Rebalance = define(0x0141, "Rebalance", rebalance)
	// FinishMoves records that shards' voters are now their Targets.
	FinishMoves = define(0x0142, "FinishMoves", finishMoves)
)

// Move is a change of a shard's replicas. The first of To is the preferred leader.
type Move struct {
	Shard shard.ID       `cbor:"1,keyasint"`
	From  []shard.NodeID `cbor:"2,keyasint,omitempty"` // only for Rebalance
	To    []shard.NodeID `cbor:"3,keyasint,omitempty"`
}

// Moves is a list of moves.
type Moves struct {
	Moves []Move `cbor:"1,keyasint"`
}

// Arrived reports whether the move under way is over, given the shard's voters now. It does
// not wait for a replica that is down and that the move would only have kept. One can be
// missing from the voters, as all the lost ones are after a forced recovery.
func (p *Placement) Arrived(voters []shard.NodeID, alive func(shard.NodeID) bool) bool {
	leaving := func(id shard.NodeID) bool { return !slices.Contains(p.Target, id) }
	awaited := func(id shard.NodeID) bool {
		return !slices.Contains(voters, id) && (alive(id) || !slices.Contains(p.Replicas, id))
	}
	return len(voters) > 0 && !slices.ContainsFunc(voters, leaving) && !slices.ContainsFunc(p.Target, awaited)
}

// retarget starts a move. One that only changes the preferred leader is over at once.
func (e *edit) retarget(p Placement, to []shard.NodeID) {
	if p.Target == nil && sameNodes(to, p.Replicas) {
		p.Replicas = to
	} else {
		p.Target = to
	}
	e.setShard(&p)
}

func reassign(e *edit, req *Moves) error {
	for _, m := range req.Moves {
		switch p := e.Shards.Get(m.Shard); {
		case p == nil:
			return fault.New(fault.UnknownShard, "shard %d has been deleted", m.Shard)
		case m.To == nil && p.Target == nil:
			return fault.New(fault.NoMove, "%s-%d is not being moved", p.Spec.Name, p.Spec.Index)
		case m.To != nil:
			if err := e.checkAssignment(m.To); err != nil {
				return err
			}
		}
	}
	for _, m := range req.Moves {
		p := *e.Shards.Get(m.Shard)
		if m.To == nil {
			// Voters may have been added or removed already, so going back is a move too.
			m.To = p.Replicas
		}
		p.Pinned, p.Factor = true, len(m.To)
		e.retarget(p, m.To)
	}
	return nil
}

func rebalance(e *edit, req *Moves) error {
	for _, m := range req.Moves {
		p := e.Shards.Get(m.Shard)
		if p != nil && p.Target == nil && slices.Equal(p.Replicas, m.From) && e.checkAssignment(m.To) == nil {
			e.retarget(*p, m.To)
		}
	}
	return nil
}

func finishMoves(e *edit, req *Moves) error {
	for _, m := range req.Moves {
		if p := e.Shards.Get(m.Shard); p != nil && p.Target != nil && slices.Equal(p.Target, m.To) {
			done := *p
			done.Replicas, done.Target = p.Target, nil
			e.setShard(&done)
		}
	}
	return nil
}
