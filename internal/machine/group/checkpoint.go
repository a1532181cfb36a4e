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
	Queues    []queueImage    `cbor:"3,keyasint,omitempty"`
}

type queueImage struct {
	Name   string       `cbor:"1,keyasint"`
	Queue  queue        `cbor:"2,keyasint"`
	Roster *rosterImage `cbor:"3,keyasint"`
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

// image, sort and load each pass over a group that has no roster.
func (r *roster) image() *rosterImage {
	if r == nil {
		return nil
	}
	return &rosterImage{Epochs: r.epochs, Members: slices.Collect(maps.Values(r.members))}
}

func (ri *rosterImage) sort() {
	if ri != nil {
		slices.SortFunc(ri.Members, func(a, b *storedConsumer) int { return cmp.Compare(a.ID, b.ID) })
	}
}

func (ri *rosterImage) load(group string) (*roster, error) {
	if ri == nil {
		return nil, nil
	}
	r := newRoster(ri.Epochs)
	for _, m := range ri.Members {
		if m == nil {
			return nil, fmt.Errorf("group %q has a null member", group)
		}
		r.members[m.ID] = m
	}
	return r, nil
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
		gi.Roster = g.roster.image()
		img.Groups = append(img.Groups, gi)
	}
	for name, q := range m.state.queues {
		img.Queues = append(img.Queues, queueImage{Name: name, Queue: *q, Roster: q.roster.image()})
	}
	for _, t := range m.state.producers {
		img.Producers = append(img.Producers, producerImage{Producer: *t, Moves: slices.Collect(maps.Values(t.moves))})
	}
	return &shard.Checkpoint{Sync: img.encode}, nil
}

func (img *image) encode() ([]byte, error) {
	slices.SortFunc(img.Groups, func(a, b groupImage) int { return cmp.Compare(a.Name, b.Name) })
	for _, g := range img.Groups {
		g.Roster.sort()
		slices.SortFunc(g.Positions, func(a, b positionImage) int {
			return cmp.Compare(a.Position.At.Partition.Shard, b.Position.At.Partition.Shard)
		})
		for i := range g.Positions {
			g.Positions[i].Acked = g.Positions[i].Position.acked.encode()
		}
	}
	slices.SortFunc(img.Queues, func(a, b queueImage) int { return cmp.Compare(a.Name, b.Name) })
	for _, q := range img.Queues {
		q.Roster.sort()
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
		var err error
		if g.roster, err = gi.Roster.load(gi.Name); err != nil {
			return err
		}
		for _, pi := range gi.Positions {
			p := pi.Position
			if p.acked, err = decodeRanges(pi.Acked); err != nil {
				return err
			}
			s.insert(gi.Name, &p)
		}
	}
	for _, qi := range img.Queues {
		r, err := qi.Roster.load(qi.Name)
		if err != nil {
			return err
		}
		if r == nil || s.queues[qi.Name] != nil {
			return fmt.Errorf("queue %q has no roster, or is listed twice", qi.Name)
		}
		q := qi.Queue
		q.Topics, q.roster = nil, r
		s.addQueueTopics(qi.Name, &q, sortedTopics(qi.Queue.Topics))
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
