package group

import (
	"cmp"
	"maps"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands that a leader proposes once it has checked a request. One that rests on
// what only that leader knows carries its term, and is refused in any other.
var (
	saveOp   = shard.DefineDecision[saveCommand, shard.None](&commands, 0x0340, "group.save", (*state).save)
	commitOp = shard.DefineDecision[commitCommand, commitResult](&commands, 0x0341, "group.commit", (*state).commit)
	placeOp  = shard.DefineDecision[placeCommand, CursorState](&commands, 0x0342, "group.place", (*state).place)
	ackOp    = shard.DefineDecision[ackCommand, CursorState](&commands, 0x0343, "group.ack", (*state).ack)
	forgetOp = shard.DefineDecision[forgetCommand, shard.None](&commands, 0x0344, "group.forget", (*state).forgetSome)
	deleteOp = shard.DefineDecision[Name, shard.None](&commands, 0x0345, "group.delete", (*state).deleteGroup)
	evictOp  = shard.DefineDecision[evictCommand, evictResult](&commands, 0x0346, "group.evict", (*state).evict).Since(shard.Rules2)
)

// Apply implements shard.Machine.
func (m *Machine) Apply(e *shard.Entry) (any, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return commands.Apply(&m.state, e)
}

var errNotLeading = fault.New(fault.NotLeader, "the group's coordinator has moved; try again")

type saveCommand struct {
	Group      string     `cbor:"1,keyasint"`
	Membership membership `cbor:"2,keyasint"`
}

func (s *state) save(e *shard.Entry, c *saveCommand) (*shard.None, error) {
	if c.Membership.Term != e.Term {
		return nil, errNotLeading
	}
	if err := cmp.Or(c.Membership.check(), s.refuseQueue(c.Group)); err != nil {
		return nil, err
	}
	g := s.ensureGroup(c.Group)
	if g.membership.Term == e.Term && g.membership.Serial > c.Membership.Serial {
		return &shard.None{}, nil
	}
	g.membership, g.roster = c.Membership, nil
	g.membership.Clock = e.Clock
	if len(g.membership.Members) > 0 {
		g.fenceReaders()
	}
	return &shard.None{}, nil
}

type commitCommand struct {
	Group   string    `cbor:"1,keyasint"`
	Member  Identity  `cbor:"2,keyasint"`
	Offsets []Offset  `cbor:"3,keyasint"`
	Txn     *Producer `cbor:"4,keyasint,omitempty"`
	Term    uint64    `cbor:"5,keyasint"`
	// Unheld indexes the offsets that protect data and have no hold, so may only go forward.
	Unheld []int `cbor:"6,keyasint,omitempty"`
	// Partitions are those of Offsets, if the member is in a group that uses the consumer protocol.
	Partitions []TopicPartition `cbor:"7,keyasint,omitempty"`
}

type commitResult struct {
	NeedsHold bool `cbor:"1,keyasint"` // nothing was stored
}

// needsHold reports whether an offset would create a position or move it back.
func (s *state) needsHold(name string, at *Offset) bool {
	p := s.position(name, at.Partition.Shard)
	return p == nil || at.Offset < p.At.Offset
}

func (s *state) commit(e *shard.Entry, c *commitCommand) (*commitResult, error) {
	if c.Term != e.Term {
		return nil, errNotLeading
	}
	if g := s.groups[c.Group]; g != nil {
		if err := g.admits(c); err != nil {
			return nil, err
		}
	}
	for _, i := range c.Unheld {
		if i < 0 || i >= len(c.Offsets) {
			return nil, fault.New(fault.InvalidRequest, "a commit of %d offsets has none at index %d", len(c.Offsets), i)
		}
		if s.needsHold(c.Group, &c.Offsets[i]) {
			return &commitResult{NeedsHold: true}, nil
		}
	}
	created := 0
	for _, at := range c.Offsets {
		if s.position(c.Group, at.Partition.Shard) == nil {
			created++
		}
	}
	if err := s.room(c.Group, created); err != nil {
		return nil, err
	}
	if c.Txn != nil {
		return &commitResult{}, s.stageOffsets(e, c)
	}
	for _, at := range c.Offsets {
		s.set(e, c.Group, at, false)
	}
	return &commitResult{}, nil
}

// placement is what a placeCommand does to a cursor that exists. The numbers are stored.
type placement uint8

const (
	placeKeep placement = 1 // nothing
	placeOpen placement = 2 // give it a new reader
	placeSeek placement = 3 // move it
)

// placeCommand acts on a cursor, first creating it at Offset if it has a hold.
type placeCommand struct {
	Cursor Cursor    `cbor:"1,keyasint"`
	Action placement `cbor:"2,keyasint"`
	Offset int64     `cbor:"3,keyasint"`
	Held   bool      `cbor:"4,keyasint"`
	Term   uint64    `cbor:"5,keyasint"`
}

func (s *state) place(e *shard.Entry, c *placeCommand) (*CursorState, error) {
	if c.Term != e.Term {
		return nil, errNotLeading
	}
	name, partition := c.Cursor.Name, c.Cursor.Partition
	p, err := s.cursor(under(c.Cursor, e))
	if err != nil && (!c.Held || fault.CodeOf(err) != fault.NotFound) {
		return nil, err
	}
	if c.Action != placeKeep && s.isPending(name, partition.Shard) {
		// A new reader would be given records that the transaction may yet acknowledge.
		return nil, fault.New(fault.UnstableOffset, "an open transaction is moving cursor %q; try again when it has ended", name)
	}
	if p == nil {
		if err := s.room(name, 1); err != nil {
			return nil, err
		}
	}
	if p == nil || c.Action == placeSeek {
		p = s.set(e, name, Offset{Partition: partition, Offset: c.Offset, LeaderEpoch: -1}, true)
		p.Reader = c.Cursor.Reader
		p.Sought = p.Sought && c.Action == placeSeek
	}
	if c.Action == placeOpen {
		p.Reader = e.Index
	}
	s.acknowledge(e, p, nil)
	return p.cursorState(e.Rules), nil
}

// cursor returns a cursor's position, if the caller may act on it.
func (s *state) cursor(c Cursor) (*position, error) {
	p := s.position(c.Name, c.Partition.Shard)
	switch {
	case c.Reader != 0 && (p == nil || p.Reader != c.Reader):
		return nil, fault.New(fault.CursorFenced,
			"cursor %q on %s-%d has been opened by another reader, moved or deleted; open it again to take it back",
			c.Name, c.Partition.Topic, c.Partition.Index)
	case !p.admits(c.Epoch):
		return nil, fault.New(fault.CursorFenced,
			"cursor %q on %s-%d has been moved or deleted since the read that gave this epoch, so nothing was done; read it again from its position",
			c.Name, c.Partition.Topic, c.Partition.Index)
	case p == nil:
		return nil, noPosition(c)
	}
	return p, nil
}

// under returns c without its epoch if the entry follows Rules1, which has no epochs.
func under(c Cursor, e *shard.Entry) Cursor {
	if e.Rules < shard.Rules2 {
		c.Epoch = AnyEpoch
	}
	return c
}

func noPosition(c Cursor) error {
	return fault.New(fault.NotFound, "cursor %q has no position in %s-%d", c.Name, c.Partition.Topic, c.Partition.Index)
}

type ackCommand struct {
	Cursor Cursor    `cbor:"1,keyasint"`
	Ranges []Range   `cbor:"2,keyasint"`
	Txn    *Producer `cbor:"3,keyasint,omitempty"`
}

func (s *state) ack(e *shard.Entry, c *ackCommand) (*CursorState, error) {
	p, err := s.cursor(under(c.Cursor, e))
	if err != nil {
		return nil, err
	}
	if c.Txn != nil {
		return p.cursorState(e.Rules), s.stageRanges(e, c, p)
	}
	if err := s.roomForHoles(c.Cursor.Name, p, c.Ranges); err != nil {
		return nil, err
	}
	s.acknowledge(e, p, c.Ranges)
	return p.cursorState(e.Rules), nil
}

// forgetCommand removes positions. It then removes each of Groups that is left empty,
// and the producers that have been idle since before ProducersBefore.
type forgetCommand struct {
	Positions       []positionRef `cbor:"1,keyasint,omitempty"`
	Groups          []string      `cbor:"2,keyasint,omitempty"`
	ProducersBefore shard.Time    `cbor:"3,keyasint,omitempty"`
	// QueueTopics are the first partitions of deleted topics that queues still list.
	QueueTopics []shard.ID `cbor:"4,keyasint,omitempty"`
}

type positionRef struct {
	Group     string   `cbor:"1,keyasint"`
	Partition shard.ID `cbor:"2,keyasint"`
	// IfIndex, unless zero, spares a position that has moved since that entry or has a move pending.
	IfIndex uint64 `cbor:"3,keyasint,omitempty"`
}

func (s *state) forgetSome(_ *shard.Entry, c *forgetCommand) (*shard.None, error) {
	for _, ref := range c.Positions {
		p := s.position(ref.Group, ref.Partition)
		if ref.IfIndex == 0 || p != nil && p.Index == ref.IfIndex && !s.isPending(ref.Group, ref.Partition) {
			s.forget(ref.Group, ref.Partition)
		}
	}
	s.dropUnused(c.Groups)
	for _, first := range c.QueueTopics {
		s.dropQueueTopic(first)
	}
	if c.ProducersBefore != 0 {
		maps.DeleteFunc(s.producers, func(_ int64, t *producer) bool { return !t.Open && t.Clock < c.ProducersBefore })
	}
	return &shard.None{}, nil
}

// dropUnused removes each of the named groups that has no member, position or pending move.
func (s *state) dropUnused(names []string) {
	staged := s.stagedGroups()
	for _, name := range names {
		if g := s.groups[name]; g != nil && len(g.positions) == 0 && g.memberCount() == 0 && !staged[name] {
			delete(s.groups, name)
		}
	}
}

func (s *state) deleteGroup(_ *shard.Entry, c *Name) (*shard.None, error) {
	g := s.groups[c.Group]
	if g == nil {
		return nil, cmp.Or(s.refuseQueue(c.Group), unknownGroup(c.Group))
	}
	if n := g.memberCount(); n > 0 {
		return nil, hasMembers(c.Group, n)
	}
	for id := range g.positions {
		s.forget(c.Group, id)
	}
	for _, t := range s.open {
		maps.DeleteFunc(t.moves, func(key moveKey, _ move) bool { return key.group == c.Group })
	}
	delete(s.groups, c.Group)
	return &shard.None{}, nil
}

func (s *state) dropPartitions(_ *shard.Entry, c *DropRequest) (*shard.None, error) {
	dropped := map[shard.ID]bool{}
	var touched []string
	for _, id := range c.Partitions {
		dropped[id] = true
		s.dropQueueTopic(id)
		for name := range s.readers[id] {
			s.forget(name, id)
			touched = append(touched, name)
		}
	}
	for _, t := range s.open {
		maps.DeleteFunc(t.moves, func(key moveKey, _ move) bool { return dropped[key.partition] })
	}
	s.dropUnused(touched)
	return &shard.None{}, nil
}

func unknownGroup(name string) error {
	return fault.New(fault.UnknownGroup, "there is no cursor or consumer group %q", name)
}

func hasMembers(name string, n int) error {
	return fault.New(fault.GroupNotEmpty, "%q is a live Kafka consumer group with %d member(s); stop them first", name, n)
}
