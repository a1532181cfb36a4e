package group

import (
	"math"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// state is the replicated part of a shard.
type state struct {
	groups    map[string]*group
	readers   map[shard.ID]map[string]*position // the same positions, by partition and group
	producers map[int64]*producer
	open      map[int64]*producer // those with a transaction open

	// No name is in both groups and queues. queuesOn has the same queues, by the first partition of each of their topics.
	queues   map[string]*queue
	queuesOn map[shard.ID]map[string]*queue

	// slowest caches the answer of slowestIn until one of the partition's positions changes.
	slowest map[shard.ID][]string

	positionCount   int
	holeCount       int
	queueTopicCount int
}

func newState() state {
	return state{
		groups: map[string]*group{}, readers: map[shard.ID]map[string]*position{},
		producers: map[int64]*producer{}, open: map[int64]*producer{}, slowest: map[shard.ID][]string{},
		queues: map[string]*queue{}, queuesOn: map[shard.ID]map[string]*queue{},
	}
}

type group struct {
	membership membership
	roster     *roster // set if it uses the consumer protocol, and then membership lists no members
	positions  map[shard.ID]*position
}

func (g *group) memberCount() int {
	if g.roster != nil {
		return len(g.roster.members)
	}
	return len(g.membership.Members)
}

func (g *group) admits(c *commitCommand) error {
	if g.roster != nil {
		return g.roster.admits(c)
	}
	return g.membership.admits(c.Group, c.Member)
}

// fenceReaders takes the group's cursors from their readers, since Kafka members outrank them.
func (g *group) fenceReaders() {
	for _, p := range g.positions {
		p.Reader = 0
	}
}

// membership is a group's last completed generation. Its slices are never changed in place.
type membership struct {
	Generation   int32          `cbor:"1,keyasint,omitempty"`
	ProtocolType string         `cbor:"2,keyasint,omitempty"`
	Protocol     string         `cbor:"3,keyasint,omitempty"`
	Leader       string         `cbor:"4,keyasint,omitempty"`
	Members      []storedMember `cbor:"5,keyasint,omitempty"` // ordered by ID
	// Term and Serial order the saves of a group, which may reach the journal out of order.
	Term   uint64     `cbor:"6,keyasint,omitempty"`
	Serial uint64     `cbor:"7,keyasint,omitempty"`
	Clock  shard.Time `cbor:"8,keyasint,omitempty"` // when it was saved
	// Downgraded says that the members come from a consumerGroup, and have yet to rebalance.
	Downgraded bool `cbor:"9,keyasint,omitempty"`
}

type storedMember struct {
	ID          string     `cbor:"1,keyasint"`
	InstanceID  string     `cbor:"2,keyasint,omitempty"`
	ClientID    string     `cbor:"3,keyasint"`
	ClientHost  string     `cbor:"4,keyasint"`
	SessionMs   int32      `cbor:"5,keyasint"`
	RebalanceMs int32      `cbor:"6,keyasint"`
	Protocols   []Protocol `cbor:"7,keyasint"`
	Assignment  []byte     `cbor:"8,keyasint"`
}

func compareID(m storedMember, id string) int { return strings.Compare(m.ID, id) }

// check refuses a membership that no classicGroup could be built from.
func (s *membership) check() error {
	if slices.ContainsFunc(s.Members, func(m storedMember) bool { return len(m.Protocols) == 0 }) {
		return fault.New(fault.InvalidRequest, "a member has no protocol")
	}
	return nil
}

// admits refuses a member that the leader checked before a later membership was saved.
func (s *membership) admits(group string, who Identity) error {
	if who.MemberID == "" || who.Generation > s.Generation {
		return nil
	}
	if who.Generation < s.Generation {
		return staleGeneration(group, who.Generation, s.Generation)
	}
	if _, ok := slices.BinarySearchFunc(s.Members, who.MemberID, compareID); !ok {
		return unknownMember(group, who.MemberID)
	}
	return nil
}

// position is a group's standing in one partition.
type position struct {
	At     Offset     `cbor:"1,keyasint"`
	Index  uint64     `cbor:"2,keyasint"` // of the entry that last moved it
	Clock  shard.Time `cbor:"3,keyasint"`
	WallMs int64      `cbor:"4,keyasint"`
	Cursor bool       `cbor:"5,keyasint,omitempty"`
	Reader uint64     `cbor:"6,keyasint,omitempty"` // the index of the entry that opened it; zero if none may read
	// Placed is the index of the entry that created it or last put it at an offset, or zero
	// if that entry followed the first rules. Sought says that the entry was a seek or a commit.
	Placed uint64 `cbor:"7,keyasint,omitempty"`
	Sought bool   `cbor:"8,keyasint,omitempty"`
	// Copied is set by a mirror.
	Copied copyMark `cbor:"12,keyasint,omitzero"`

	// acked is what has been acknowledged singly. A Kafka commit is reported back exactly
	// as given, so it can leave the first range touching At.Offset.
	acked rangeSet
}

func (p *position) stamp(e *shard.Entry) {
	p.Index, p.Clock, p.WallMs = e.Index, e.Clock, e.Wall/1e6
}

func (p *position) cursorState(rules uint16) *CursorState {
	return &CursorState{Reader: p.Reader, Epoch: p.epoch(rules), Offset: p.At.Offset, Holes: p.acked.count}
}

// epoch returns what a read is told, under a version of the rules.
func (p *position) epoch(rules uint16) Epoch {
	if rules < shard.Rules2 {
		return AnyEpoch
	}
	return UnbornEpoch + 1 + Epoch(p.Placed)
}

// admits reports whether no seek or deletion has come since the read that gave an epoch. p may be nil.
func (p *position) admits(epoch Epoch) bool {
	switch epoch {
	case AnyEpoch:
		return true
	case UnbornEpoch:
		return p == nil || !p.Sought
	}
	return p != nil && p.epoch(shard.Rules2) == epoch
}

// unacked returns up to limit unacknowledged ranges at or past from.
func (p *position) unacked(from int64, limit int) (ranges []Range) {
	from = max(from, p.At.Offset)
	for r := range p.acked.from(from) {
		if r.From > from {
			if ranges = append(ranges, Range{From: from, To: r.From}); len(ranges) == limit {
				return ranges
			}
		}
		from = r.To
	}
	return append(ranges, Range{From: from, To: math.MaxInt64})
}

func (s *state) position(name string, partition shard.ID) *position {
	return s.readers[partition][name]
}

func (s *state) ensureGroup(name string) *group {
	g := s.groups[name]
	if g == nil {
		g = &group{positions: map[shard.ID]*position{}}
		s.groups[name] = g
	}
	return g
}

// room refuses a write that would give the shard too many groups or positions, or a group the name of a queue.
func (s *state) room(name string, newPositions int) error {
	if err := s.refuseQueue(name); err != nil {
		return err
	}
	if s.groups[name] == nil && len(s.groups) >= shardGroupsMax {
		return noRoomError{error: tooManyGroups(name)}
	}
	if over := s.positionCount + newPositions - shardPositionsMax; newPositions > 0 && over > 0 {
		return noRoomError{positions: over, error: fault.New(fault.LimitReached,
			"the coordinator of group %q holds its limit of %d positions; delete unused groups", name, shardPositionsMax)}
	}
	return nil
}

func tooManyGroups(name string) error {
	return fault.New(fault.LimitReached, "the coordinator of group %q holds its limit of %d groups; delete unused ones", name, shardGroupsMax)
}

func (s *state) insert(name string, p *position) {
	id := p.At.Partition.Shard
	s.ensureGroup(name).positions[id] = p
	if s.readers[id] == nil {
		s.readers[id] = map[string]*position{}
	}
	s.readers[id][name] = p
	delete(s.slowest, id)
	s.positionCount++
	s.holeCount += p.acked.count
}

// forget removes a position, and the moves that transactions have staged for it.
func (s *state) forget(name string, id shard.ID) {
	for _, t := range s.open {
		delete(t.moves, moveKey{name, id})
	}
	p := s.position(name, id)
	if p == nil {
		return
	}
	delete(s.groups[name].positions, id)
	if delete(s.readers[id], name); len(s.readers[id]) == 0 {
		delete(s.readers, id)
	}
	delete(s.slowest, id)
	s.positionCount--
	s.holeCount -= p.acked.count
}

// set puts a position at an offset, fences its reader and starts an epoch. Going back, or clear,
// forgets the single acknowledgements; going forward keeps those that lie ahead.
func (s *state) set(e *shard.Entry, name string, at Offset, clear bool) *position {
	p := s.position(name, at.Partition.Shard)
	if p == nil {
		p = &position{At: at}
		s.insert(name, p)
	}
	s.holeCount -= p.acked.count
	if clear || at.Offset < p.At.Offset {
		p.acked = rangeSet{}
	} else if end := p.acked.dropThrough(at.Offset); end > at.Offset {
		p.acked.add(Range{From: at.Offset, To: end})
	}
	s.holeCount += p.acked.count
	p.At, p.Reader = at, 0
	if e.Rules >= shard.Rules2 {
		p.Placed, p.Sought = e.Index, true
	}
	delete(s.slowest, at.Partition.Shard)
	p.stamp(e)
	return p
}

// acknowledge adds ranges to a cursor, and moves its position past the holes that close.
func (s *state) acknowledge(e *shard.Entry, p *position, ranges []Range) {
	s.holeCount -= p.acked.count
	if offset := addRanges(&p.acked, p.At.Offset, ranges); offset != p.At.Offset {
		p.At = Offset{Partition: p.At.Partition, Offset: offset, LeaderEpoch: -1}
		delete(s.slowest, p.At.Partition.Shard)
	}
	s.holeCount += p.acked.count
	p.Cursor = true
	p.stamp(e)
}

func addRanges(acked *rangeSet, offset int64, ranges []Range) int64 {
	offset = max(offset, 0) // Kafka clients may commit -1.
	for _, r := range ranges {
		switch {
		case r.From <= offset:
			offset = max(offset, r.To)
		case r.From < r.To:
			acked.add(r)
		}
	}
	return acked.dropThrough(offset)
}

// roomForHoles refuses ranges that would take a cursor, or the shard, past its limit of holes.
func (s *state) roomForHoles(name string, p *position, ranges []Range) error {
	limit := min(HolesMax, p.acked.count+max(0, shardHolesMax-s.holeCount))
	if p.acked.count+len(ranges) <= limit {
		return nil
	}
	trial := p.acked.snapshot()
	addRanges(&trial, p.At.Offset, ranges)
	if trial.count <= max(limit, p.acked.count) {
		return nil
	}
	return fault.New(fault.TooManyHoles,
		"cursor %q would have %d holes in %s-%d, past the limit of %d for a cursor or %d for its coordinator; "+
			"nothing was acknowledged: acknowledge older records first, starting at offset %d",
		name, trial.count, p.At.Partition.Topic, p.At.Partition.Index, HolesMax, shardHolesMax, p.At.Offset)
}
