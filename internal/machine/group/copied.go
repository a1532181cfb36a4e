package group

import (
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
)

// A mirror writes a group's positions as its source has them, until the group uses them here.

var (
	// CopyOffsets puts a group at its source's positions, except where it has members or has moved by itself. It is safe to send again.
	CopyOffsets = shard.DefineRequest[CopyRequest, CopyReply](&requests, 0x03d0, "group.CopyOffsets", (*Machine).copyOffsets).Since(shard.Rules2)

	copyOp = shard.DefineDecision[CopyRequest, shard.None](&commands, 0x03d1, "group.copy", (*state).copyOffsets).Since(shard.Rules2)
)

// CopyRequest has a group's positions in mirrored topics. They need no holds, since retention does not run there.
type CopyRequest struct {
	Group   string   `cbor:"1,keyasint"`
	Offsets []Offset `cbor:"2,keyasint"`
	// AsOf is an index of the metadata from before they were read. A late request, whose AsOf is lower, changes nothing.
	AsOf uint64 `cbor:"3,keyasint"`
	// Last stores AsOf even with a position that is unchanged, since no later request will undo a late one.
	Last bool `cbor:"4,keyasint,omitempty"`
}

// CopyReply says what was left alone.
type CopyReply struct {
	// Own are the topics in which the group is in use here, in order.
	Own []string `cbor:"1,keyasint,omitempty"`
}

// copyMark says that a mirror put a position where it is, unless a later entry has moved it.
type copyMark struct {
	Index uint64 `cbor:"1,keyasint"`
	AsOf  uint64 `cbor:"2,keyasint"`
}

// mayCopy reports whether a position is missing, or is as a mirror left it.
func (s *state) mayCopy(name string, partition shard.ID) bool {
	p := s.position(name, partition)
	return (p == nil || p.Copied.Index == p.Index && !p.Cursor) && !s.isPending(name, partition)
}

func (m *Machine) copyOffsets(ctx context.Context, req *CopyRequest) (*CopyReply, error) {
	if err := CheckName(req.Group); err != nil {
		return nil, err
	}
	reply, changed := &CopyReply{}, CopyRequest{Group: req.Group, AsOf: req.AsOf}
	_, err := m.asLeader(func(l *leaderState) error {
		reads := func(string) bool { return false }
		if l.memberCount(req.Group) > 0 {
			reads = l.subscriptions(req.Group)
		}
		for _, at := range req.Offsets {
			switch p := m.state.position(req.Group, at.Partition.Shard); {
			case reads(at.Partition.Topic) || !m.state.mayCopy(req.Group, at.Partition.Shard):
				reply.Own = append(reply.Own, at.Partition.Topic)
			case p == nil || p.At != at || req.Last:
				changed.Offsets = append(changed.Offsets, at)
			}
		}
		return nil
	})
	if err == nil && len(changed.Offsets) > 0 {
		_, err = propose(ctx, m, copyOp, &changed)
	}
	slices.Sort(reply.Own)
	reply.Own = slices.Compact(reply.Own)
	return reply, err
}

func (s *state) copyOffsets(e *shard.Entry, c *CopyRequest) (*shard.None, error) {
	created := 0
	for _, at := range c.Offsets {
		if s.position(c.Group, at.Partition.Shard) == nil {
			created++
		}
	}
	if err := s.room(c.Group, created); err != nil { // No local group is evicted for a copy.
		return nil, err
	}
	for _, at := range c.Offsets {
		if p := s.position(c.Group, at.Partition.Shard); s.mayCopy(c.Group, at.Partition.Shard) && (p == nil || p.Copied.AsOf <= c.AsOf) {
			s.set(e, c.Group, at, true).Copied = copyMark{Index: e.Index, AsOf: c.AsOf}
		}
	}
	return &shard.None{}, nil
}
