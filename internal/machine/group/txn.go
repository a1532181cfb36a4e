package group

import (
	"iter"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// producer is what the shard remembers of a transactional producer.
type producer struct {
	ID    int64      `cbor:"1,keyasint"`
	Epoch int16      `cbor:"2,keyasint"`
	Txn   uint64     `cbor:"3,keyasint"` // the highest number begun or ended
	Open  bool       `cbor:"4,keyasint,omitempty"`
	Clock shard.Time `cbor:"5,keyasint"` // of the last begin or marker

	moves map[moveKey]move
}

type moveKey struct {
	group     string
	partition shard.ID
}

// move is what a transaction does to one position if it commits.
type move struct {
	Group string `cbor:"1,keyasint"`
	// At names the partition. Its offset counts only if SetAt, the index of the entry that staged it, is not zero.
	At     Offset  `cbor:"2,keyasint"`
	SetAt  uint64  `cbor:"3,keyasint,omitempty"`
	Ranges []Range `cbor:"4,keyasint,omitempty"` // to acknowledge
	// RangesAt, unless zero, is the index of the entry that first staged ranges.
	RangesAt uint64 `cbor:"5,keyasint,omitempty"`
}

// pending yields every staged move, in no order.
func (s *state) pending() iter.Seq2[moveKey, move] {
	return func(yield func(moveKey, move) bool) {
		for _, t := range s.open {
			for key, m := range t.moves {
				if !yield(key, m) {
					return
				}
			}
		}
	}
}

// stagedGroups returns the names of the groups that have a move staged.
func (s *state) stagedGroups() map[string]bool {
	staged := map[string]bool{}
	for key := range s.pending() {
		staged[key.group] = true
	}
	return staged
}

func (s *state) isPending(name string, partition shard.ID) bool {
	for _, t := range s.open {
		if _, ok := t.moves[moveKey{name, partition}]; ok {
			return true
		}
	}
	return false
}

func (s *state) touchProducer(e *shard.Entry, id int64, epoch int16) *producer {
	t := s.producers[id]
	if t == nil {
		t = &producer{ID: id}
		s.producers[id] = t
	}
	t.Epoch, t.Clock = max(t.Epoch, epoch), e.Clock
	return t
}

func (s *state) begin(e *shard.Entry, c *BeginRequest) (*shard.None, error) {
	t := s.touchProducer(e, c.ProducerID, c.Epoch)
	if c.Txn > t.Txn {
		// The coordinator ends a transaction everywhere before it numbers the next. So any
		// still open here was begun by a late message after it had ended, and is void.
		t.Txn, t.Open, t.moves = c.Txn, true, map[moveKey]move{}
		s.open[t.ID] = t
	}
	return &shard.None{}, nil
}

func (s *state) marker(e *shard.Entry, c *MarkerRequest) (*shard.None, error) {
	t := s.touchProducer(e, c.ProducerID, c.Epoch)
	if c.Txn < t.Txn {
		return &shard.None{}, nil
	}
	if c.Commit && c.Txn == t.Txn {
		for _, m := range t.moves { // Each touches its own position, so order does not matter.
			s.makeMove(e, m)
		}
	}
	t.Txn, t.Open, t.moves = c.Txn, false, nil
	delete(s.open, t.ID)
	return &shard.None{}, nil
}

func (s *state) makeMove(e *shard.Entry, m move) {
	p := s.position(m.Group, m.At.Partition.Shard)
	if p != nil && m.RangesAt != 0 && m.RangesAt < p.Placed {
		m.Ranges = nil // An offset reset came after them, and wins.
	}
	// Of two commits, the one written later wins, whichever transaction ends later.
	if m.SetAt != 0 && (p == nil || p.Index < m.SetAt) {
		p = s.set(e, m.Group, m.At, false)
		p.Index = m.SetAt
	}
	if p != nil && len(m.Ranges) > 0 {
		s.acknowledge(e, p, m.Ranges)
	}
}

// stagingFor returns the open transaction that may stage some more moves.
func (s *state) stagingFor(who *Producer, moves int) (*producer, error) {
	switch t := s.producers[who.ID]; {
	case t != nil && who.Epoch < t.Epoch:
		return nil, fault.New(fault.InvalidProducerEpoch, "producer %d has epoch %d, and epoch %d has replaced it", who.ID, who.Epoch, t.Epoch)
	case t == nil || !t.Open || who.Epoch > t.Epoch:
		return nil, fault.New(fault.InvalidTxnState, "producer %d has no open transaction that this group was added to", who.ID)
	case len(t.moves)+moves > txnMovesMax:
		return nil, fault.New(fault.LimitReached, "a transaction may move at most %d positions", txnMovesMax)
	default:
		return t, nil
	}
}

func (s *state) stageOffsets(e *shard.Entry, c *commitCommand) error {
	t, err := s.stagingFor(c.Txn, len(c.Offsets))
	if err != nil {
		return err
	}
	s.ensureGroup(c.Group)
	for _, at := range c.Offsets {
		t.moves[moveKey{c.Group, at.Partition.Shard}] = move{Group: c.Group, At: at, SetAt: e.Index}
	}
	return nil
}

func (s *state) stageRanges(e *shard.Entry, c *ackCommand, p *position) error {
	t, err := s.stagingFor(c.Txn, 1)
	if err != nil {
		return err
	}
	key := moveKey{c.Cursor.Name, c.Cursor.Partition.Shard}
	m, ok := t.moves[key]
	if !ok {
		m = move{Group: key.group, At: Offset{Partition: c.Cursor.Partition}}
	}
	if m.RangesAt == 0 && e.Rules >= shard.Rules2 {
		m.RangesAt = e.Index
	}
	m.Ranges = slices.Concat(m.Ranges, c.Ranges) // A copy, since a checkpoint may share the old one.
	if len(m.Ranges) > HolesMax {
		return fault.New(fault.LimitReached, "a transaction may acknowledge at most %d ranges of one cursor", HolesMax)
	}
	// A marker cannot be refused, so the limit on holes is enforced now.
	if err := s.roomForHoles(key.group, p, m.Ranges); err != nil {
		return err
	}
	t.moves[key] = m
	return nil
}
