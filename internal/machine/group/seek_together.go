package group

import (
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

var (
	// SeekTogether is Seek from outside in several partitions. It makes all of its moves or none.
	SeekTogether = shard.DefineRequest[SeekTogetherRequest, shard.None](&requests, 0x0328, "group.SeekTogether", (*Machine).seekTogether).Since(shard.Rules2)

	placeTogetherOp = shard.DefineDecision[placeTogetherCommand, shard.None](&commands, 0x034e, "group.placeTogether", (*state).placeTogether).Since(shard.Rules2)
)

// Move takes a cursor from one offset to another. From is -1 where it has no position.
type Move struct {
	Partition Partition `cbor:"1,keyasint"`
	From      int64     `cbor:"2,keyasint"`
	To        int64     `cbor:"3,keyasint"`
}

// SeekTogetherRequest moves a cursor, each move in a different partition.
type SeekTogetherRequest struct {
	Name  string `cbor:"1,keyasint"`
	Moves []Move `cbor:"2,keyasint"`
	// FromAnywhere ignores From. Otherwise a cursor that stands elsewhere gives fault.OffsetConflict.
	FromAnywhere bool `cbor:"3,keyasint,omitempty"`
}

type placeTogetherCommand struct {
	SeekTogetherRequest
	Term uint64 `cbor:"20,keyasint"`
}

func (m *Machine) seekTogether(ctx context.Context, req *SeekTogetherRequest) (*shard.None, error) {
	l, err := m.withCursor(Cursor{Name: req.Name}, func(*position) {})
	if err != nil {
		return nil, err
	}
	held := make([]Offset, len(req.Moves))
	for i, move := range req.Moves {
		held[i] = Offset{Partition: move.Partition, Offset: move.To}
	}
	return &shard.None{}, m.withHolds(ctx, l, req.Name, held, func(ctx context.Context, extents []Extent) (err error) {
		c := &placeTogetherCommand{*req, l.term}
		c.Moves = slices.Clone(req.Moves)
		for i, move := range req.Moves {
			seek := SeekRequest{Cursor: Cursor{Name: req.Name, Partition: move.Partition}, Offset: move.To}
			if c.Moves[i].To, err = seek.Target(extents[i]); err != nil {
				return err
			}
		}
		_, err = withRoom(ctx, m, req.Name, func() (*shard.None, error) { return propose(ctx, m, placeTogetherOp, c) })
		return err
	})
}

func (s *state) placeTogether(e *shard.Entry, c *placeTogetherCommand) (*shard.None, error) {
	if c.Term != e.Term {
		return nil, errNotLeading
	}
	if g := s.groups[c.Name]; g != nil && g.memberCount() > 0 {
		return nil, hasMembers(c.Name, g.memberCount())
	}
	var conflict error
	created, arrived := 0, true
	for _, move := range c.Moves {
		if s.isPending(c.Name, move.Partition.Shard) {
			return nil, fault.New(fault.UnstableOffset, "an open transaction is moving cursor %q; try again when it has ended", c.Name)
		}
		at := int64(-1)
		if p := s.position(c.Name, move.Partition.Shard); p != nil {
			at = p.At.Offset
		} else {
			created++
		}
		if arrived = arrived && at == move.To; at != move.From && conflict == nil {
			conflict = fault.New(fault.OffsetConflict, "cursor %q has moved in %s-%d since the preview, so the seek was not made",
				c.Name, move.Partition.Topic, move.Partition.Index)
		}
	}
	if conflict != nil && !c.FromAnywhere && !arrived { // A second copy finds that it has arrived.
		return nil, conflict
	}
	if err := s.room(c.Name, created); err != nil {
		return nil, err
	}
	for _, move := range c.Moves {
		s.acknowledge(e, s.set(e, c.Name, Offset{Partition: move.Partition, Offset: move.To, LeaderEpoch: -1}, true), nil)
	}
	return &shard.None{}, nil
}
