package group

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// formatVersion is the first byte of a checkpoint. docs/format/group.md describes the rest.
const formatVersion = 1

type image struct {
	Groups    []groupImage    `cbor:"1,keyasint"`
	Producers []producerImage `cbor:"2,keyasint"`
}

type groupImage struct {
	Name       string          `cbor:"1,keyasint"`
	Membership membership      `cbor:"2,keyasint"`
	Positions  []positionImage `cbor:"3,keyasint"`
	Roster     *rosterImage    `cbor:"4,keyasint,omitempty"`
}

type rosterImage struct {
	Epochs  epochs            `cbor:"1,keyasint"`
	Members []*storedConsumer `cbor:"2,keyasint,omitempty"`
}

type positionImage struct {
	Position position `cbor:"1,keyasint"`
	Acked    []byte   `cbor:"2,keyasint,omitempty"`
}

type producerImage struct {
	Producer producer `cbor:"1,keyasint"`
	Moves    []move   `cbor:"2,keyasint,omitempty"`
}

// Checkpoint implements shard.Machine. It only copies; sorting and encoding wait for Sync.
func (m *Machine) Checkpoint() (*shard.Checkpoint, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	img := &image{Groups: make([]groupImage, 0, len(m.state.groups))}
	for name, g := range m.state.groups {
		gi := groupImage{Name: name, Membership: g.membership, Positions: make([]positionImage, 0, len(g.positions))}
		for _, p := range g.positions {
			copied := *p
			copied.acked = p.acked.snapshot()
			gi.Positions = append(gi.Positions, positionImage{Position: copied})
		}
		if g.roster != nil {
			gi.Roster = &rosterImage{Epochs: g.roster.epochs, Members: slices.Collect(maps.Values(g.roster.members))}
		}
		img.Groups = append(img.Groups, gi)
	}
	for _, t := range m.state.producers {
		img.Producers = append(img.Producers, producerImage{Producer: *t, Moves: slices.Collect(maps.Values(t.moves))})
	}
	return &shard.Checkpoint{Sync: img.encode}, nil
}

func (img *image) encode() ([]byte, error) {
	slices.SortFunc(img.Groups, func(a, b groupImage) int { return cmp.Compare(a.Name, b.Name) })
	for _, g := range img.Groups {
		if g.Roster != nil {
			slices.SortFunc(g.Roster.Members, func(a, b *storedConsumer) int { return cmp.Compare(a.ID, b.ID) })
		}
		slices.SortFunc(g.Positions, func(a, b positionImage) int {
			return cmp.Compare(a.Position.At.Partition.Shard, b.Position.At.Partition.Shard)
		})
		for i := range g.Positions {
			g.Positions[i].Acked = g.Positions[i].Position.acked.encode()
		}
	}
	slices.SortFunc(img.Producers, func(a, b producerImage) int { return cmp.Compare(a.Producer.ID, b.Producer.ID) })
	for _, t := range img.Producers {
		slices.SortFunc(t.Moves, func(a, b move) int {
			return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.At.Partition.Shard, b.At.Partition.Shard))
		})
	}
	body, err := shard.Marshal(img)
	if err != nil {
		return nil, fmt.Errorf("encode group checkpoint: %w", err)
	}
	return append([]byte{formatVersion}, body...), nil
}

// Restore implements shard.Machine.
func (m *Machine) Restore(data []byte) error {
	s := newState()
	if len(data) > 0 {
		if data[0] > formatVersion {
			return fault.New(fault.NewerFormat, "group shard %d has format %d, and this release reads up to %d; upgrade oncelog",
				m.env.Spec.ID, data[0], formatVersion)
		}
		if err := s.load(data[1:]); err != nil {
			return fault.New(fault.Damaged, "the checkpoint of group shard %d cannot be read: %v", m.env.Spec.ID, err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = s
	return nil
}

func (s *state) load(body []byte) error {
	var img image
	if err := shard.Unmarshal(body, &img); err != nil {
		return err
	}
	for _, gi := range img.Groups {
		if err := gi.Membership.check(); err != nil {
			return err
		}
		g := s.ensureGroup(gi.Name)
		g.membership = gi.Membership
		if gi.Roster != nil {
			g.roster = &roster{epochs: gi.Roster.Epochs, members: map[string]*storedConsumer{}}
			for _, m := range gi.Roster.Members {
				if m == nil {
					return fmt.Errorf("group %q has a null member", gi.Name)
				}
				g.roster.members[m.ID] = m
			}
		}
		for _, pi := range gi.Positions {
			p := pi.Position
			var err error
			if p.acked, err = decodeRanges(pi.Acked); err != nil {
				return err
			}
			s.insert(gi.Name, &p)
		}
	}
	for _, ti := range img.Producers {
		t := ti.Producer
		s.producers[t.ID] = &t
		if t.Open {
			s.open[t.ID], t.moves = &t, map[moveKey]move{}
			for _, m := range ti.Moves {
				t.moves[moveKey{m.Group, m.At.Partition.Shard}] = m
			}
		}
	}
	return nil
}
