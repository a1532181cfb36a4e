package txn

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// In transactions v2 (KIP-890) each transaction has an epoch of its own. Ending one raises
// the epoch, and its markers carry the new one to the participants.

// Exhausted reports whether p's next transaction needs a new producer ID. Advance never gives
// out epochMax, which is where RetireProducers puts the producers that it fences.
func (p Producer) Exhausted() bool { return p.Epoch >= epochMax-1 }

func (c *Coordinator) advance(ctx context.Context, req *AdvanceRequest) (*Producer, error) {
	marked, _ := c.awaitMarkers(ctx, req.ID) // If they are slow, a repeat still has its answer.
	return decide(ctx, c, req.ID, advanceEntry, &advanceCommand{*req, marked})
}

func (s *state) advance(e *shard.Entry, c *advanceCommand) (*Producer, error) {
	if c.Producer.Exhausted() && c.Spare == nil {
		return nil, fault.New(fault.InvalidRequest, "producer %d has run out of epochs, and no new producer ID came with the request", c.Producer.ID)
	}
	t := s.txns[c.ID]
	if t != nil && t.Previous != nil && *t.Previous == c.Producer {
		// This is a repeat, or the transaction has timed out.
		switch {
		case t.State == Empty:
			return nil, fenced(t, c.Producer)
		case t.State.committed() != c.Commit:
			return nil, endedOtherwise(t)
		}
	} else if err := s.endEpoch(e, c); err != nil {
		return nil, err
	}

	if c.Spare != nil && t.holder().Epoch >= epochMax {
		if t.State.ending() {
			t.Next = &Producer{ID: *c.Spare}
		} else {
			t.Producer = Producer{ID: *c.Spare}
		}
	}
	return new(t.holder()), nil
}

// endEpoch ends the transaction of an ID's current producer, and raises the epoch.
func (s *state) endEpoch(e *shard.Entry, c *advanceCommand) error {
	t, err := s.ownedBy(c.ID, c.Producer)
	if err != nil {
		return err
	}
	switch s.complete(t, c.Marked); {
	case t.State == Ongoing:
		s.decide(e, t, c.Commit)
	case t.State.ending():
		return stillEnding(t)
	case c.Commit:
		return nothingToEnd(t)
	default:
		// A producer cannot know whether its writes opened a transaction, and one may yet arrive.
		t.State, t.Number, t.Began, t.BeganWall, t.Used = CompleteAbort, e.Index, e.Clock, e.Wall, e.Clock
	}
	t.Previous = new(c.Producer)
	t.Producer.Epoch++
	return nil
}
