package group

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
)

func (m *Machine) fetch(_ context.Context, req *FetchRequest) (*FetchReply, error) {
	reply := &FetchReply{}
	_, err := m.asLeader(func(l *leaderState) error {
		if err := m.admitFetch(l, req); err != nil {
			return err
		}
		reply.Positions = m.state.report(req.Group, req.All, req.Partitions)
		return nil
	})
	return reply, err
}

func (m *Machine) admitFetch(l *leaderState, req *FetchRequest) error {
	switch c, g := l.consumers[req.Group], m.state.groups[req.Group]; {
	case req.Member == nil:
	case c != nil:
		return c.admitFetch(*req.Member)
	case g != nil && g.roster != nil && !l.awake(req.Group):
		return unknownMember(req.Group, req.Member.MemberID)
	}
	return nil
}

// report returns a group's positions in some partitions, or in all, by topic and index.
func (s *state) report(name string, all bool, ids []shard.ID) []Position {
	g := s.groups[name]
	if g == nil {
		return nil
	}
	staged := map[shard.ID]Partition{}
	for key, m := range s.pending() {
		if key.group == name {
			staged[key.partition] = m.At.Partition
		}
	}
	if all {
		ids = slices.AppendSeq(slices.Collect(maps.Keys(g.positions)), maps.Keys(staged))
	}
	var out []Position
	for _, id := range ids {
		partition, pending := staged[id]
		if p := g.positions[id]; p != nil {
			out = append(out, Position{
				Partition: p.At.Partition, Offset: p.At.Offset, LeaderEpoch: p.At.LeaderEpoch, Metadata: p.At.Metadata,
				Pending: pending, Cursor: p.Cursor, Holes: p.acked.count, Acked: p.acked.covered, UpdatedMs: p.WallMs,
			})
		} else if pending {
			out = append(out, Position{Partition: partition, Offset: -1, LeaderEpoch: -1, Pending: true})
		}
	}
	slices.SortFunc(out, func(a, b Position) int {
		p, q := a.Partition, b.Partition
		return cmp.Or(cmp.Compare(p.Topic, q.Topic), cmp.Compare(p.Index, q.Index), cmp.Compare(p.Shard, q.Shard))
	})
	return slices.Compact(out)
}

func (m *Machine) description(l *leaderState, name string, detail bool) Description {
	d := Description{Name: name, State: StateEmpty}
	if g := l.live[name]; g != nil {
		d.State, d.ProtocolType, d.Generation = g.state, g.protocolType, g.generation
		if g.state == StateStable {
			d.Protocol = g.protocol
		}
		if detail {
			d.Members = g.describe(g.state == StateStable)
		}
	} else if c := l.consumers[name]; c != nil {
		d.State, d.ProtocolType, d.Protocol, d.Generation, d.Consumers = c.state(), consumerProtocol, c.assignor(), c.epochs.Group, true
		if detail {
			d.Members = c.describeAsClassic(m.cfg.Metadata())
		}
	} else if g := m.state.groups[name]; g != nil {
		d.ProtocolType, d.Generation, d.Consumers = g.membership.ProtocolType, g.membership.Generation, g.roster != nil
	}
	if detail {
		d.Positions = m.state.report(name, true, nil)
	}
	return d
}

func (m *Machine) describe(_ context.Context, req *Name) (*Description, error) {
	var d Description
	_, err := m.asLeader(func(l *leaderState) error {
		if !l.awake(req.Group) && m.state.groups[req.Group] == nil {
			return unknownGroup(req.Group)
		}
		d = m.description(l, req.Group, true)
		return nil
	})
	return &d, err
}

func (m *Machine) list(_ context.Context, req *ListRequest) (*ListReply, error) {
	reply := &ListReply{}
	_, err := m.asLeader(func(l *leaderState) error {
		for name := range m.state.groups {
			reply.Groups = append(reply.Groups, m.description(l, name, req.Detail))
		}
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(l.live)), maps.Keys(l.consumers)) {
			if m.state.groups[name] == nil {
				reply.Groups = append(reply.Groups, m.description(l, name, req.Detail))
			}
		}
		return nil
	})
	slices.SortFunc(reply.Groups, func(a, b Description) int { return cmp.Compare(a.Name, b.Name) })
	return reply, err
}

func (m *Machine) positions(_ context.Context, req *PositionsRequest) (*PositionsReply, error) {
	lowest, reply := map[string]int64{}, &PositionsReply{}
	_, err := m.asLeader(func(l *leaderState) error {
		reply.Queues = m.state.queuesOnTopic(req.First)
		readers := m.state.readers[req.Partition]
		for _, name := range slices.Concat(m.state.slowestIn(req.Partition), req.Names) {
			if p := readers[name]; p != nil {
				lowest[name] = p.At.Offset
			}
		}
		for _, name := range m.state.yetToReach(req.Partition, req.Earlier) {
			lowest[name] = 0
		}
		// A move that is pending or intended can only hold more back. For a group with
		// no position yet it holds everything, since it may never take effect.
		lower := func(name string, to int64) {
			if p := readers[name]; p == nil {
				lowest[name] = 0
			} else if at, listed := lowest[name]; listed {
				lowest[name] = min(at, to)
			} else {
				lowest[name] = min(p.At.Offset, to)
			}
		}
		for key, move := range m.state.pending() {
			if key.partition == req.Partition && move.SetAt != 0 {
				lower(key.group, move.At.Offset)
			}
		}
		for in := range l.intents {
			for _, at := range in.offsets {
				if at.Partition.Shard == req.Partition {
					lower(in.group, at.Offset)
				}
			}
		}
		return nil
	})
	for name, offset := range lowest {
		reply.Groups = append(reply.Groups, GroupOffset{Group: name, Offset: max(0, offset)})
	}
	slices.SortFunc(reply.Groups, slower)
	return reply, err
}

// yetToReach names a few of the groups that have a position in each of earlier, and none in an added partition.
func (s *state) yetToReach(added shard.ID, earlier []shard.ID) (names []string) {
	if len(earlier) == 0 {
		return nil
	}
	for name := range s.readers[earlier[0]] {
		if s.readers[added][name] == nil && !slices.ContainsFunc(earlier, func(id shard.ID) bool { return s.readers[id][name] == nil }) {
			if names = append(names, name); len(names) == slowestMax {
				break
			}
		}
	}
	return names
}

func slower(a, b GroupOffset) int {
	if a.Offset != b.Offset {
		return cmp.Compare(a.Offset, b.Offset)
	}
	return cmp.Compare(a.Group, b.Group)
}

// slowestIn names the first few of a partition's groups. Retention asks every
// second, so this looks at none of the thousands that may be idle unless one has moved.
func (s *state) slowestIn(id shard.ID) []string {
	if names, ok := s.slowest[id]; ok || len(s.readers[id]) == 0 {
		return names
	}
	var first []GroupOffset
	for name, p := range s.readers[id] {
		g := GroupOffset{Group: name, Offset: p.At.Offset}
		if len(first) < slowestMax || slower(g, first[slowestMax-1]) < 0 {
			i, _ := slices.BinarySearchFunc(first, g, slower)
			first = slices.Insert(first, i, g)[:min(len(first)+1, slowestMax)]
		}
	}
	names := make([]string, len(first))
	for i, g := range first {
		names[i] = g.Group
	}
	s.slowest[id] = names
	return names
}
