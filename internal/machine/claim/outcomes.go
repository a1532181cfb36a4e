package claim

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// outcome is what a partition knows of one of its attempts. Only those that were stored are kept,
// so an attempt that is neither kept nor under way is void, or has been settled everywhere.
type outcome struct {
	Number  uint64   `cbor:"1,keyasint"`
	Tickets []Ticket `cbor:"2,keyasint"`
	Fate    Fate     `cbor:"3,keyasint"`
	Txn     Txn      `cbor:"4,keyasint,omitzero"`
}

var errNewLeader = fault.New(fault.NotLeader, "the partition changed leaders meanwhile; try again")

// Fenced refuses an attempt that was made in another term than its entry's. A leader in between
// may have called it void.
func (g *Grant) Fenced(e *shard.Entry) error {
	if g.Term != e.Term {
		return errNewLeader
	}
	return nil
}

// Stored records that an attempt's append was stored, in a transaction unless txn is zero.
func (s *State) Stored(g *Grant, txn Txn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(g.Tickets) == 0 {
		return
	}
	o := &outcome{Number: g.Number, Tickets: g.Tickets, Fate: InTxn, Txn: txn}
	if txn == (Txn{}) {
		o.Fate = Stored
		s.decided = append(s.decided, *o)
	}
	s.keep(o)
}

func (s *State) keep(o *outcome) {
	if s.outcomes == nil {
		s.outcomes, s.inTxn = map[uint64]*outcome{}, map[int64][]*outcome{}
	}
	if s.outcomes[o.Number] = o; o.Fate == InTxn {
		s.inTxn[o.Txn.ProducerID] = append(s.inTxn[o.Txn.ProducerID], o)
	}
}

// NotStored records that an attempt's append was refused, or was the repeat of an earlier one.
func (s *State) NotStored(g *Grant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcomes[g.Number] == nil {
		s.decided = append(s.decided, outcome{Number: g.Number, Tickets: g.Tickets, Fate: Void})
	}
}

// EndTxn decides the attempts of a producer's open transaction.
func (s *State) EndTxn(producerID int64, commit bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.inTxn[producerID] {
		if o.Fate, o.Txn = Stored, (Txn{}); !commit {
			o.Fate = Void
			delete(s.outcomes, o.Number)
		}
		s.decided = append(s.decided, *o)
	}
	delete(s.inTxn, producerID)
}

// Retire drops outcomes whose verdicts every home has confirmed.
func (s *State) Retire(numbers []uint64) {
	if len(numbers) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, number := range numbers {
		if o := s.outcomes[number]; o != nil && o.Fate == Stored {
			delete(s.outcomes, number)
		}
	}
}

// Decide applies a Decide.
// It refuses one of an earlier term, since the leader of this one may have those attempts under way.
func (s *State) Decide(e *shard.Entry, q *Inquiry) (*[]Verdict, error) {
	if q.Term != e.Term {
		return nil, errNewLeader
	}
	verdicts := make([]Verdict, len(q.Refs))
	for i, ref := range q.Refs {
		verdicts[i], _ = s.verdict(ref)
	}
	return &verdicts, nil
}

// verdict returns a claim's fate and true if its attempt was stored, and otherwise Void and false.
func (s *State) verdict(ref Ref) (_ Verdict, kept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.outcomes[ref.Attempt.Number]
	if o == nil || !slices.Contains(o.Tickets, ref.Ticket) {
		return Verdict{Ref: ref, Fate: Void}, o != nil
	}
	return Verdict{Ref: ref, Fate: o.Fate, Txn: o.Txn}, true
}

// Flush passes what was decided since the last call to the partition's leader, which is nil on a follower.
func (s *State) Flush(l *Leader) {
	s.mu.Lock()
	decided, isHome := s.decided, len(s.claims) > 0
	s.decided = nil
	s.mu.Unlock()
	if l != nil && (len(decided) > 0 || isHome) {
		l.applied(decided, isHome)
	}
}

// unsettled returns the outcomes that a new leader must tell the homes.
func (s *State) unsettled() (stored []outcome, isHome bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.decided = nil
	for _, o := range s.outcomes {
		if o.Fate == Stored {
			stored = append(stored, *o)
		}
	}
	return stored, len(s.claims) > 0
}
