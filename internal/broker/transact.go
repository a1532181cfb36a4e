package broker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// transactsMax is how many Transact calls a node runs at once. More wait their turn.
	transactsMax = 256
	// transactTimeout is how long readers are held back if a node dies in the middle of one.
	transactTimeout = 30 * time.Second
)

// TxnAppend is records for one topic. A record whose Partition is AnyPartition is routed.
type TxnAppend struct {
	Topic   *meta.Topic
	Records []record.Record
	Writer  uint64 // the exclusive writer's token, or zero
}

// TxnAck acknowledges, for a cursor, everything below Before and each of Offsets.
// If Queue is set, it accepts that queue's jobs by their Receipts instead.
type TxnAck struct {
	Cursor  Cursor
	Before  int64
	Offsets []int64

	Queue    string
	Receipts []string
}

// txnWrite is all that a transaction appends to one partition.
type txnWrite struct {
	partition Partition
	request   partition.AppendRequest
	results   []*record.Result // where each record's result goes
}

// txnStage is a step that makes a change to a queue part of a transaction.
type txnStage struct {
	partition Partition
	stage     func(context.Context, queue.Txn) error
}

// txnPlan is all that a transaction does.
type txnPlan struct {
	writes []*txnWrite
	acks   []TxnAck // of cursors
	stages []txnStage
}

func (p txnPlan) onlyWrites() bool { return len(p.acks) == 0 && len(p.stages) == 0 }

// Transact stores appends, moves cursors and accepts jobs, all or none, and returns each append's results.
// After an error nothing was committed, unless it is fault.OutcomeUnknown.
func (b *txnOps) Transact(ctx context.Context, appends []TxnAppend, acks []TxnAck) ([][]record.Result, error) {
	plan, results, err := b.planTxn(ctx, appends, acks)
	switch {
	case err != nil:
	case plan.onlyWrites() && len(plan.writes) == 0:
	case plan.onlyWrites() && len(plan.writes) == 1: // One partition's append is atomic as it is.
		err = commitStep(ctx, func(ctx context.Context) error { return b.write(ctx, plan.writes[0], nil) })
		if errors.Is(err, fault.IDLocked) {
			err = b.transact(ctx, nil, plan)
		}
	default:
		err = b.transact(ctx, nil, plan)
	}
	if err != nil {
		return nil, err
	}
	return results, nil
}

func (b *txnOps) planTxn(ctx context.Context, appends []TxnAppend, acks []TxnAck) (plan txnPlan, results [][]record.Result, err error) {
	if plan.writes, results, err = b.planWrites(ctx, appends); err != nil {
		return plan, nil, err
	}
	plan.acks = slices.DeleteFunc(slices.Clone(acks), func(a TxnAck) bool { return a.Queue != "" || len(a.Receipts) > 0 })
	plan.stages, err = b.planAccepts(ctx, acks)
	return plan, results, err
}

func (b *txnOps) planWrites(ctx context.Context, appends []TxnAppend) (writes []*txnWrite, results [][]record.Result, err error) {
	byShard := map[shard.ID]*txnWrite{}
	for i, a := range appends {
		if err := b.Authorize(ctx, acl.Write, acl.Topic(a.Topic.Name)); err != nil {
			return nil, nil, err
		}
		shares, err := b.Split(a.Topic, a.Records, true)
		if err != nil {
			return nil, nil, fmt.Errorf("append %d, to %s: %w", i, a.Topic.Name, err)
		}
		results = append(results, make([]record.Result, len(a.Records)))
		for _, share := range shares {
			w := byShard[share.Partition.Shard]
			if w == nil {
				w = &txnWrite{partition: share.Partition, request: partition.AppendRequest{Writer: a.Writer}}
				byShard[share.Partition.Shard], writes = w, append(writes, w)
			} else if w.request.Writer != a.Writer {
				return nil, nil, fault.New(fault.WriterFenced, "a transaction appends to %s both through an exclusive writer and past it", share.Partition)
			}
			w.request.Records = append(w.request.Records, share.Records...)
			for _, at := range share.Indexes {
				w.results = append(w.results, &results[i][at])
			}
		}
	}
	return writes, results, nil
}

func (b *txnOps) write(ctx context.Context, w *txnWrite, in *partition.Txn) error {
	req := w.request
	req.Txn = in
	got, err := b.Append(ctx, w.partition, &req)
	for i, result := range got {
		*w.results[i] = result
	}
	return err
}

// transact writes a transaction under one of the node's own IDs, and commits it. Given a
// client's session, it writes under that ID instead, and leaves the transaction open.
func (b *txnOps) transact(ctx context.Context, session *txnSlot, plan txnPlan) error {
	var partitions []Partition
	var groups []string
	for _, w := range plan.writes {
		partitions = append(partitions, w.partition)
	}
	for _, a := range plan.acks {
		groups = append(groups, a.Cursor.Name)
	}
	to, err := b.participants(ctx, partitions, groups)
	if err != nil {
		return err
	}
	for _, s := range plan.stages { // Working on a partition's jobs needs no right to write to it.
		to.Partitions = append(to.Partitions, s.partition.Shard)
	}
	slices.Sort(to.Partitions)
	to.Partitions = slices.Compact(to.Partitions)
	slot, err := b.txnSlots.take(ctx, b.NodeID())
	if err != nil {
		return err
	}
	defer b.txnSlots.put(slot)
	if session != nil {
		slot = session // The node's slot stays taken, so that transactsMax counts these too.
	}

	giveUp := time.Now().Add(node.Patience)
	for backoff := (retry.Backoff{Min: 2 * time.Millisecond, Max: time.Second}); ; {
		if err = b.attempt(ctx, slot, to, plan); err == nil && session == nil {
			err = b.commit(ctx, slot)
		}
		if err == nil {
			return nil
		}
		// Taking the ID anew aborts the attempt, and fences whatever of it is still on its way.
		// If that fails too, the timeout aborts it.
		cleanup, cancel := context.WithTimeout(b.life, node.Patience)
		_ = b.renewEpoch(cleanup, slot)
		cancel()

		switch fault.CodeOf(err) {
		case fault.IDLocked: // Waiting inside the transaction could deadlock with the one that has the lock.
		case fault.ProducerFenced, fault.InvalidProducerEpoch, fault.InvalidProducerID, fault.InvalidTxnState, fault.ConcurrentTxn:
			// The coordinator aborted it at a failover, or had forgotten the ID.
		default:
			return err
		}
		if time.Now().After(giveUp) {
			return err
		}
		pause := backoff.Next()
		if err := retry.Sleep(ctx, pause/2+rand.N(pause)); err != nil {
			return err
		}
	}
}

// renewEpoch gives a slot a new epoch.
func (b *txnOps) renewEpoch(ctx context.Context, slot *txnSlot) (err error) {
	slot.producer, err = b.initTxn(ctx, b.router, b.View().TxnShard(slot.id), &txn.InitRequest{ID: slot.id, Timeout: transactTimeout, Native: true})
	slot.hasEpoch = err == nil
	return err
}

// attempt opens a transaction and writes it.
func (b *txnOps) attempt(ctx context.Context, slot *txnSlot, to txn.Participants, plan txnPlan) error {
	if !slot.hasEpoch {
		if err := b.renewEpoch(ctx, slot); err != nil {
			return err
		}
	}
	coordinator, p := b.View().TxnShard(slot.id), slot.producer
	opened, err := txn.Add.Call(ctx, b.router, coordinator, &txn.AddRequest{ID: slot.id, Producer: p, Participants: to})
	if err != nil {
		return err
	}
	// Cursors and jobs go first, so that a reader that has been fenced leaves no aborted records behind.
	err = fanout.Each(ctx, plan.acks, func(ctx context.Context, _ int, a TxnAck) error {
		_, err := b.AckCursor(ctx, a.Cursor, a.Before, a.Offsets, &group.Producer{ID: p.ID, Epoch: p.Epoch})
		return err
	})
	if err != nil {
		return err
	}
	in := &partition.Txn{ProducerID: p.ID, Epoch: p.Epoch, Number: opened.Number}
	if err := fanout.Each(ctx, plan.stages, func(ctx context.Context, _ int, s txnStage) error { return s.stage(ctx, queue.Txn(*in)) }); err != nil {
		return err
	}
	slot.number = opened.Number
	return fanout.Each(ctx, plan.writes, func(ctx context.Context, _ int, w *txnWrite) error { return b.write(ctx, w, in) })
}

func (b *txnOps) commit(ctx context.Context, slot *txnSlot) error {
	return commitStep(ctx, func(ctx context.Context) error {
		_, err := txn.End.Call(ctx, b.router, b.View().TxnShard(slot.id), &txn.EndRequest{ID: slot.id, Producer: slot.producer, Commit: true, Number: slot.number})
		return err
	})
}

// commitStep runs the step that decides a transaction, unless ctx has ended. From then on ctx
// no longer counts, since giving up would only hide the outcome.
func commitStep(ctx context.Context, step func(context.Context) error) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), transactTimeout)
	defer cancel()
	err := step(ctx)
	code := fault.CodeOf(err)
	if err != nil && code != fault.IDLocked && (code.Class() == fault.ClassUnavailable || code.Class() == fault.ClassInternal) {
		return fault.New(fault.OutcomeUnknown, "the transaction may or may not have committed: %v", err)
	}
	return err
}

// txnSlot is a client's session, or one of the node's own transactional IDs. Both are reused, so that
// partitions remember only as many producers as there were transactions at once.
type txnSlot struct {
	id       string
	producer txn.Producer
	hasEpoch bool
	number   uint64 // of its latest transaction
}

type txnSlots struct {
	mu    sync.Mutex
	turns chan struct{} // holds a token for each slot in use
	free  []*txnSlot
	made  int
}

func (s *txnSlots) take(ctx context.Context, node shard.NodeID) (*txnSlot, error) {
	s.mu.Lock()
	if s.turns == nil {
		s.turns = make(chan struct{}, transactsMax)
	}
	s.mu.Unlock()
	select {
	case s.turns <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.free); n > 0 {
		slot := s.free[n-1]
		s.free = s.free[:n-1]
		return slot, nil
	}
	s.made++
	return &txnSlot{id: fmt.Sprintf("%s%d-%d", nativeTxnPrefix, node, s.made)}, nil
}

func (s *txnSlots) put(slot *txnSlot) {
	s.mu.Lock()
	s.free = append(s.free, slot)
	s.mu.Unlock()
	<-s.turns
}
