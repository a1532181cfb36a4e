package oncelog

import (
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/backend/worker"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Txn collects the work of one [Store.Transact]. Nothing is written until the function
// returns, so a mistake in a call shows as Transact's error. It is for one goroutine.
type Txn struct {
	store    *Store
	appends  []backend.TxnAppend
	receipts []*Receipt
	acks     []backend.TxnAck
	accepted []*worker.Job
	err      error
	over     bool
}

// ErrOutcomeUnknown means that a write may or may not have been stored.
var ErrOutcomeUnknown error = fault.OutcomeUnknown

// Receipt is where an append inside a transaction reports.
type Receipt struct {
	// Results has one entry for each record, once Transact has returned nil.
	Results []Result
}

// Destination is a [*Topic], a [Log] or a [Writer].
type Destination interface {
	Append(ctx context.Context, records ...Record) ([]Result, error)
}

// Transact calls do, and then stores its appends, moves its cursors and accepts its jobs, all or
// none. They are durable on return. If do returns an error, nothing is written.
//
// After an error nothing was committed, unless it is [ErrOutcomeUnknown]. That means that
// during the commit the store closed, its disk failed, its cluster lost its majority, or no
// server could be reached. A cursor that the transaction moves tells whether it committed.
//
// A failed transaction does not move a cursor's reading back. Call [Cursor.Rewind] to be
// given its records again.
func (s *Store) Transact(ctx context.Context, do func(tx *Txn) error) error {
	tx := &Txn{store: s}
	defer func() { tx.over = true }()
	if err := do(tx); err != nil {
		return err
	}
	if tx.err != nil {
		return tx.err
	}
	settled := worker.Settling(tx.accepted)
	results, err := s.backend.Transact(ctx, tx.appends, tx.acks)
	settled(func(int) bool { return err == nil })
	for i := range results {
		tx.receipts[i].Results = record.ConvertResults[Result](results[i])
	}
	return err
}

// Append copies records, to be stored in a topic or log of the same store. A topic routes
// them as [Topic.Append] does. Each partition gets its records in the order of the calls.
func (tx *Txn) Append(to Destination, records ...Record) *Receipt {
	tx.checkOpen()
	receipt := new(Receipt)
	var a appender
	switch to := to.(type) {
	case *Topic:
		a.topic = to
	case *partitionLog:
		a = to.appender
	case *exclusiveWriter:
		a = to.appender
	}
	if a.topic == nil || a.topic.store.backend != tx.store.backend {
		tx.fail(fault.New(fault.InvalidRequest, "a transaction can append only to the topics and logs of its own store"))
		return receipt
	}
	copies := record.Clone(record.Convert[record.Record](records))
	tx.appends = append(tx.appends, backend.TxnAppend{Topic: a.topic.backend, Log: a.to, Records: copies})
	tx.receipts = append(tx.receipts, receipt)
	return receipt
}

// MarkDelete is [Cursor.MarkDelete] as part of the transaction.
func (tx *Txn) MarkDelete(c Cursor, offset int64) {
	before, err := cursor.Before(offset)
	if err != nil {
		tx.fail(err)
	}
	tx.acknowledge(c, before, nil)
}

// Ack is [Cursor.Ack] as part of the transaction.
func (tx *Txn) Ack(c Cursor, offsets ...int64) { tx.acknowledge(c, 0, offsets) }

func (tx *Txn) acknowledge(c Cursor, before int64, offsets []int64) {
	tx.checkOpen()
	open, ok := c.(*openCursor)
	if !ok || open.store.backend != tx.store.backend {
		tx.fail(fault.New(fault.InvalidRequest, "a transaction can move only the cursors of its own store"))
		return
	}
	source, epoch := open.Source(), open.Epoch() // A seek before the commit fails the transaction.
	i := slices.IndexFunc(tx.acks, func(a backend.TxnAck) bool { return a.Cursor == source && a.Epoch == epoch })
	if i < 0 {
		i, tx.acks = len(tx.acks), append(tx.acks, backend.TxnAck{Cursor: source, Epoch: epoch})
	}
	a := &tx.acks[i]
	a.Before, a.Offsets = max(a.Before, before), append(a.Offsets, offsets...)
}

// Accept is [Job.Accept] as part of the transaction. If a job's lease has ended, or it has been
// settled, the transaction fails with [ErrLeaseLost]. So what it appends is stored once for each job.
func (tx *Txn) Accept(jobs ...Job) {
	tx.checkOpen()
	for _, j := range jobs {
		if j.queue == nil || j.queue.topic.store.backend != tx.store.backend {
			tx.fail(fault.New(fault.InvalidRequest, "a transaction can accept only the jobs of its own store"))
			return
		}
		i := slices.IndexFunc(tx.acks, func(a backend.TxnAck) bool { return a.Queue == j.queue.name })
		if i < 0 {
			i, tx.acks = len(tx.acks), append(tx.acks, backend.TxnAck{Queue: j.queue.name})
		}
		tx.acks[i].Receipts, tx.accepted = append(tx.acks[i].Receipts, j.held.Receipt), append(tx.accepted, j.held)
	}
}

func (tx *Txn) fail(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

// checkOpen panics, since there is no call left to return an error from, and the work would be lost unseen.
func (tx *Txn) checkOpen() {
	if tx.over {
		panic("oncelog: a Txn was used after its Transact returned")
	}
}
