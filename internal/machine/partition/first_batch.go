package partition

import (
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// A producer that a partition does not know may start at any sequence, since it may have
// expired there. But a producer has several batches on their way at once, and if its second
// were stored after its first was refused, the first never could be. This file decides which
// batch may be a producer's first.

// Place is what a connection knows of the batches that came before one, from the same
// producer to the same partition.
type Place uint8

// The places.
const (
	// Oldest says that the producer waits for no earlier batch.
	Oldest Place = iota
	// OldestHere says that it waits for none on this connection.
	OldestHere
	// Behind says that a batch must follow another, which may have been refused or have no answer yet.
	Behind
)

// handoverTime is how long after a change of leader a producer may still be waiting for the
// previous leader's answer. It is twice the request timeout of Kafka's clients.
const handoverTime = time.Minute

// placeFlags returns what Apply needs to know of a batch's place.
func (p *Partition) placeFlags(b batch.Batch, place Place) int64 {
	switch {
	case place == Behind:
		return flagBehind
	case place == OldestHere && b.BaseSequence() != 0:
		if at := p.tookOver.Load(); at != nil && p.opts.now().Sub(*at) < handoverTime {
			return flagHandover
		}
	}
	return 0
}

// noteLead records when this replica began to lead, if the partition had a leader before.
func (p *Partition) noteLead(leading bool) {
	if leading && p.state.Config != nil {
		p.tookOver.Store(new(p.opts.now()))
	}
}

// checkFirstBatch refuses a batch that would start its producer's sequence too late. pr may be nil.
func (p *Partition) checkFirstBatch(a *appending, pr *producer) error {
	id, sequence := a.first.ProducerID(), a.first.BaseSequence()
	switch {
	case a.e.Rules < shard.Rules2, sequence == 0, pr != nil && pr.NextSequence != anySequence:
		return nil
	case p.state.Ends.Next == 0:
		return fault.New(fault.OutOfOrderSequence, "producer %d sent sequence %d, but %s has never held a record, so 0 comes first", id, sequence, p)
	case a.has(flagBehind):
		return fault.New(fault.OutOfOrderSequence, "producer %d sent sequence %d, but %s has not stored the batch before it", id, sequence, p)
	case a.has(flagHandover):
		// A producer retries in order, so whichever batch it sends twice is its oldest.
		return fault.New(fault.NoLeader, "%s has a new leader, which may have missed producer %d's batch before sequence %d; send it again", p, id, sequence)
	}
	return nil
}
