package partition

import (
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// OpenTxnsMax is how many transactions may be open in a partition. A begin past it is refused.
const OpenTxnsMax = 10_000

// openTxn is a transaction between its begin and its marker.
type openTxn struct {
	ProducerID int64  `cbor:"1,keyasint"`
	Epoch      int16  `cbor:"2,keyasint"`
	Number     uint64 `cbor:"3,keyasint"`
	// First is the base offset of its first stored batch, or -1. HighBefore is the high
	// watermark just before that batch, which is lower when a gap lies between.
	First      int64      `cbor:"4,keyasint"`
	HighBefore int64      `cbor:"5,keyasint,omitempty"`
	Locks      []lockedID `cbor:"6,keyasint,omitempty"` // only appended to
}

func (p *Partition) openTxn(txn *openTxn) {
	if p.txns == nil {
		p.txns = map[int64]*openTxn{}
	}
	p.txns[txn.ProducerID] = txn
}

// InTxn reports whether a producer has a transaction open here at an epoch. It may end at any moment.
func (p *Partition) InTxn(producerID int64, epoch int16) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	txn := p.txns[producerID]
	return txn != nil && txn.Epoch == epoch
}

func (p *Partition) applyBegin(e *shard.Entry, req *Txn) (any, error) {
	pr, open := p.producers.get(req.ProducerID), p.txns[req.ProducerID]
	switch {
	case req.ProducerID < 0 || req.Number == 0:
		return fault.New(fault.InvalidRequest, "a transaction needs a producer ID and a number"), nil
	case p.state.Config.mirrored(): // Its marker would take one of the source's offsets.
		return p.checkWritable(p.state.Config), nil
	case pr != nil && req.Number <= pr.EndedTxn, open != nil && req.Number <= open.Number:
		return none, nil // A repeat, perhaps a late one: it opens nothing.
	case open != nil:
		return fault.New(fault.ConcurrentTxn, "producer %d's previous transaction has not ended in %s yet", req.ProducerID, p), nil
	case len(p.txns) >= OpenTxnsMax:
		return fault.New(fault.LimitReached, "%s has %d open transactions, which is the limit", p, OpenTxnsMax), nil
	}
	if refusal := pr.checkEpoch(req.ProducerID, req.Epoch); refusal != nil {
		return refusal, nil
	}
	if refusal := p.checkRoomForProducer(e, pr); refusal != nil {
		return refusal, nil
	}
	p.useProducer(req.ProducerID, req.Epoch, e.Clock)
	p.openTxn(&openTxn{ProducerID: req.ProducerID, Epoch: req.Epoch, Number: req.Number, First: -1})
	return none, nil
}

// txnOf returns the transaction that a batch belongs to, or nil for a plain batch.
// Kafka's batches name no number, and give zero.
func (p *Partition) txnOf(b batch.Batch, number uint64) (txn *openTxn, refusal error) {
	id := b.ProducerID()
	txn = p.txns[id]
	switch {
	case !b.Transactional() && txn != nil:
		return nil, fault.New(fault.InvalidTxnState, "producer %d has a transaction open in %s, so it cannot write outside one", id, p)
	case !b.Transactional():
		return nil, nil
	case txn == nil || txn.Epoch != b.ProducerEpoch() || number != 0 && number != txn.Number:
		return nil, fault.New(fault.InvalidTxnState, "producer %d's transaction is not open in %s: it has ended, or the partition was not added to it", id, p)
	}
	return txn, nil
}

func (p *Partition) applyEnd(e *shard.Entry, m *Marker) (any, error) {
	if m.Txn.ProducerID < 0 {
		return fault.New(fault.InvalidRequest, "a marker needs a producer ID"), nil
	}
	if open := p.txns[m.Txn.ProducerID]; open != nil {
		if open.Number > m.Txn.Number {
			return none, nil // Sent again, after the next transaction began.
		}
		// An older transaction that is still open was given up by its coordinator.
		m.Commit = m.Commit && open.Number == m.Txn.Number
		if err := p.endTxn(e, open, m); err != nil {
			return nil, err
		}
	}
	pr := p.useProducer(m.Txn.ProducerID, m.Txn.Epoch, e.Clock)
	pr.EndedTxn = max(pr.EndedTxn, m.Txn.Number)
	return none, nil
}

func (p *Partition) applyForceEnd(e *shard.Entry, m *Marker) (any, error) {
	id := m.Txn.ProducerID
	open := p.txns[id]
	switch {
	case open == nil:
		return fault.New(fault.InvalidTxnState, "producer %d has no open transaction in %s", id, p), nil
	case open.Epoch != m.Txn.Epoch:
		return fault.New(fault.InvalidProducerEpoch, "producer %d's open transaction in %s has epoch %d, not %d", id, p, open.Epoch, m.Txn.Epoch), nil
	}
	return none, p.endTxn(e, open, m)
}

// endTxn stores a transaction's marker, and settles its IDs.
func (p *Partition) endTxn(e *shard.Entry, txn *openTxn, m *Marker) error {
	pr := p.useProducer(txn.ProducerID, m.Txn.Epoch, e.Clock)
	pr.EndedTxn, pr.CoordinatorEpoch, pr.LastTimestamp = txn.Number, m.CoordinatorEpoch, wallMillis(e)

	s := getScratch()
	defer s.release()
	s.body = batch.BuildMarker(s.body, batch.Marker{ProducerID: txn.ProducerID, ProducerEpoch: pr.Epoch,
		Commit: m.Commit, CoordinatorEpoch: m.CoordinatorEpoch, Timestamp: wallMillis(e)})
	at := p.state.Ends.Next
	if err := p.store(e, s.body); err != nil {
		return err
	}
	p.state.Ends.Next, p.state.DenseFrom = at+1, at+1
	delete(p.txns, txn.ProducerID)
	p.queues.EndTxn(txn.ProducerID, m.Commit)
	if i := slices.Index(p.writing, txn); i >= 0 {
		p.writing = slices.Delete(p.writing, i, i+1)
	}
	p.settle()

	if !m.Commit && txn.First >= 0 {
		entry := txnindex.Entry{ProducerID: txn.ProducerID, FirstOffset: txn.First, LastOffset: at, LastStableOffset: at + 1}
		if len(p.writing) > 0 {
			entry.LastStableOffset = p.writing[0].First
		}
		if err := p.log.AppendAbort(entry); err != nil {
			return err
		}
	}
	return p.unlockIDs(txn, m.Commit, e.Clock)
}

func wallMillis(e *shard.Entry) int64 { return e.Wall / int64(time.Millisecond) }
