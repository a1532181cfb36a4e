package txn

import (
	"math"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// epochMax is the last epoch given to a producer. The one above it is kept for fencing.
const epochMax = math.MaxInt16 - 1

// state is what every replica agrees on. It does no I/O and reads no clock.
type state struct {
	txns         map[string]*Info
	open         map[string]*Info // those whose State is Open
	participants int              // in all of open

	// changed lists the IDs whose State has changed since the last Flush, perhaps twice.
	changed []string
	counts  Counts
}

// Counts are outcomes since the process started.
type Counts struct {
	Committed uint64
	Aborted   uint64 // for any reason
	TimedOut  uint64
}

func newState(txns []Info) *state {
	s := &state{txns: make(map[string]*Info, len(txns)), open: map[string]*Info{}}
	for _, t := range txns {
		s.txns[t.ID] = &t
		if t.State.Open() {
			s.open[t.ID] = &t
			s.participants += t.Participants.count()
		}
	}
	return s
}

func (s *state) init(e *shard.Entry, c *initCommand) (*Producer, error) {
	t := s.txns[c.ID]
	if t == nil {
		if len(s.txns) >= IDsMax {
			return nil, fault.New(fault.LimitReached, "this coordinator already holds %d transactional IDs; "+
				"reuse IDs across restarts, or lower transactional.id.expiration.ms", IDsMax)
		}
		s.txns[c.ID] = &Info{ID: c.ID, Producer: Producer{ID: c.Spare}, Timeout: c.Timeout, Native: c.Native, Previous: c.Current, Used: e.Clock}
		s.changed = append(s.changed, c.ID)
		return &Producer{ID: c.Spare}, nil
	}

	s.complete(t, c.Marked)
	resumes := c.Current != nil && t.Previous != nil && *c.Current == *t.Previous
	if c.Current != nil && *c.Current != t.holder() && !resumes {
		return nil, fenced(t, *c.Current)
	}
	if t.State == Ongoing {
		s.fence(e, t, c.Current)
	}
	if t.State.ending() {
		return nil, stillEnding(t)
	}

	epoch := int(t.Producer.Epoch)
	if !resumes {
		epoch++
	}
	if epoch > epochMax {
		t.Producer = Producer{ID: c.Spare}
	} else {
		t.Producer.Epoch = int16(epoch)
	}
	t.Previous, t.Timeout, t.Native, t.State, t.Used = c.Current, c.Timeout, c.Native, Empty, e.Clock
	return new(t.Producer), nil
}

func (s *state) add(e *shard.Entry, c *addCommand) (*Opened, error) {
	t, err := s.ownedBy(c.ID, c.Producer)
	if err != nil {
		return nil, err
	}
	if s.complete(t, c.Marked); t.State.ending() {
		return nil, stillEnding(t)
	}
	all := Participants{
		Partitions: union(t.Participants.Partitions, c.Participants.Partitions),
		Groups:     union(t.Participants.Groups, c.Participants.Groups),
	}
	total := s.participants - t.Participants.count() + all.count()
	if total > ParticipantsMax {
		return nil, fault.New(fault.LimitReached, "the open transactions of this coordinator would span more than %d partitions; end some first", ParticipantsMax)
	}
	if t.State != Ongoing {
		t.State, t.Number, t.Began, t.BeganWall = Ongoing, e.Index, e.Clock, e.Wall
		s.open[t.ID] = t
		s.changed = append(s.changed, t.ID)
	}
	s.participants, t.Participants, t.Previous, t.Used = total, all, nil, e.Clock
	return &Opened{Number: t.Number}, nil
}

func union(have, more []shard.ID) []shard.ID {
	if len(more) == 0 {
		return have
	}
	all := slices.Concat(have, more)
	slices.Sort(all)
	return slices.Compact(all)
}

func (s *state) end(e *shard.Entry, c *EndRequest) (*shard.None, error) {
	t, err := s.ownedBy(c.ID, c.Producer)
	switch {
	case err != nil:
		return nil, err
	case c.Number != 0 && c.Number < t.Number:
		// The epoch has not risen, so it was the producer that ended it: this is a repeat.
	case t.State == Ongoing:
		s.decide(e, t, c.Commit)
	case t.State == Empty:
		return nil, nothingToEnd(t)
	case t.State.committed() != c.Commit:
		return nil, endedOtherwise(t)
	}
	return &shard.None{}, nil
}

func (s *state) abort(e *shard.Entry, c *AbortRequest) (*Info, error) {
	t, err := s.find(c.ID)
	switch {
	case err != nil:
		return nil, err
	case t.Number != c.Number || t.State == Empty || t.State.committed():
		return nil, fault.New(fault.InvalidTxnState, "that transaction of %q is no longer open; the ID's state is now %s", t.ID, t.State)
	case t.State == Ongoing:
		s.fence(e, t, nil)
	}
	return new(*t), nil
}

// sweep treats each ID by itself, so the order of the maps does not matter.
func (s *state) sweep(e *shard.Entry, c *sweepCommand) (*shard.None, error) {
	for id, t := range s.open {
		s.complete(t, c.Marked[id])
		switch {
		case t.State != Ongoing:
		case t.deadline() <= e.Clock:
			s.counts.TimedOut++
			s.fence(e, t, new(t.Producer))
		case c.Orphans[id] == t.Number:
			s.fence(e, t, nil)
		}
	}
	if c.Unused > 0 {
		for id, t := range s.txns {
			if t.expired(e.Clock, c.Unused, e.Rules) {
				delete(s.txns, id)
			}
		}
	}
	return &shard.None{}, nil
}

func (s *state) find(id string) (*Info, error) {
	if t := s.txns[id]; t != nil {
		return t, nil
	}
	return nil, fault.New(fault.UnknownTxn, "transactional ID %q does not exist", id)
}

// ownedBy returns an ID's state if p is its producer.
func (s *state) ownedBy(id string, p Producer) (*Info, error) {
	t := s.txns[id]
	switch {
	case t == nil || t.holder().ID != p.ID:
		return nil, fault.New(fault.InvalidProducerID, "producer %d does not hold transactional ID %q, which may have expired; initialize the producer again", p.ID, id)
	case t.holder().Epoch != p.Epoch || p.Epoch > epochMax:
		return nil, fenced(t, p)
	}
	return t, nil
}

// fence aborts t's open transaction under a new epoch, which only successor may take over.
func (s *state) fence(e *shard.Entry, t *Info, successor *Producer) {
	t.Producer.Epoch++
	t.Previous = successor
	s.decide(e, t, false)
}

func (s *state) decide(e *shard.Entry, t *Info, commit bool) {
	if commit {
		t.State = PrepareCommit
		s.counts.Committed++
	} else {
		t.State = PrepareAbort
		s.counts.Aborted++
	}
	t.Used = e.Clock
	s.changed = append(s.changed, t.ID)
}

// complete closes t's transaction if marked is its number.
func (s *state) complete(t *Info, marked uint64) {
	if !t.State.ending() || t.Number != marked {
		return
	}
	s.participants -= t.Participants.count()
	*t = t.completed()
	delete(s.open, t.ID)
	s.changed = append(s.changed, t.ID)
}

// completed returns t as it is once its markers are written.
func (t Info) completed() Info {
	if t.State == PrepareCommit {
		t.State = CompleteCommit
	} else {
		t.State = CompleteAbort
	}
	t.Participants, t.Producer, t.Next = Participants{}, t.holder(), nil
	return t
}

func fenced(t *Info, p Producer) error {
	return fault.New(fault.ProducerFenced, "producer %d at epoch %d no longer holds transactional ID %q: "+
		"another producer took the ID, or its transaction timed out or was aborted by an operator", p.ID, p.Epoch, t.ID)
}

func nothingToEnd(t *Info) error {
	return fault.New(fault.InvalidTxnState, "transactional ID %q has no transaction to end", t.ID)
}

func endedOtherwise(t *Info) error {
	return fault.New(fault.InvalidTxnState, "the transaction of %q has already ended the other way (%s)", t.ID, t.State)
}

func stillEnding(t *Info) error {
	return fault.New(fault.ConcurrentTxn, "the last transaction of %q is still writing its markers; try again", t.ID)
}
