package oncelog

import (
	"bytes"
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Txn collects the work of one [Store.Transact]. Nothing is written until the function
// returns, so a mistake in a call shows as Transact's error. It is for one goroutine.
type Txn struct {
	b        *broker.Broker
	appends  []broker.TxnAppend
	receipts []*Receipt
	acks     []broker.TxnAck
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

// Transact calls do, and then stores its appends and moves its cursors, all or none. They
// are durable on return. If do returns an error, nothing is written.
//
// After an error nothing was committed, with one exception: if the store closes, its disk
// fails or its cluster loses its majority during the commit, the error is
// [ErrOutcomeUnknown]. A cursor that the transaction moves tells which it was.
//
// A failed transaction does not move a cursor's reading back. Call [Cursor.Rewind] to be
// given its records again.
func (s *Store) Transact(ctx context.Context, do func(tx *Txn) error) error {
	tx := &Txn{b: s.b}
	defer func() { tx.over = true }()
	if err := do(tx); err != nil {
		return err
	}
	if tx.err != nil {
		return tx.err
	}
	results, err := s.b.Transact(ctx, tx.appends, tx.acks)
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
	topic, index, writer := (*Topic)(nil), int32(broker.AnyPartition), uint64(0)
	if w, ok := to.(*localWriter); ok {
		to = w.Appender
	}
	switch to := to.(type) {
	case *Topic:
		topic = to
	case *localLog:
		if _, err := to.partition(); err != nil {
			tx.fail(err)
		}
		topic, index, writer = to.topic, to.index, to.writer
	}
	if topic == nil || topic.b != tx.b {
		tx.fail(fault.New(fault.InvalidRequest, "a transaction can append only to the topics and logs of its own store"))
		return receipt
	}
	current, err := topic.current()
	if err != nil {
		tx.fail(err)
		return receipt
	}

	copies := slices.Clone(record.Convert[record.Record](records))
	for i := range copies {
		r := &copies[i]
		r.Partition, r.Key, r.Value, r.Headers = index, bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
		for j := range r.Headers {
			r.Headers[j].Value = bytes.Clone(r.Headers[j].Value)
		}
	}
	tx.appends = append(tx.appends, broker.TxnAppend{Topic: current, Records: copies, Writer: writer})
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
	local, ok := c.(*localCursor)
	if !ok || local.b != tx.b {
		tx.fail(fault.New(fault.InvalidRequest, "a transaction can move only the cursors of its own store"))
		return
	}
	ref := local.ref
	ref.Epoch = group.Epoch(local.Epoch()) // A seek before the commit fails the transaction.
	i := slices.IndexFunc(tx.acks, func(a broker.TxnAck) bool { return a.Cursor == ref })
	if i < 0 {
		i, tx.acks = len(tx.acks), append(tx.acks, broker.TxnAck{Cursor: ref})
	}
	a := &tx.acks[i]
	a.Before, a.Offsets = max(a.Before, before), append(a.Offsets, offsets...)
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
