package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// TxnInfo is a transactional ID with its latest transaction.
type TxnInfo struct {
	ID       string
	Producer txn.Producer
	State    txn.State
	Timeout  time.Duration
	Number   uint64 // tells the transaction from the ID's others
	// Began is zero for an ID that has had no transaction.
	Began time.Time
	// Partitions are those of an open transaction that the caller may describe, in order.
	Partitions []Partition
	// Offsets says that it also moves cursors or commits a group's offsets.
	Offsets bool
}

func (b *txnOps) txnInfo(ctx context.Context, t *txn.Info) TxnInfo {
	info := TxnInfo{ID: t.ID, Producer: t.Producer, State: t.State, Timeout: t.Timeout, Number: t.Number, Offsets: len(t.Participants.Groups) > 0}
	if t.State != txn.Empty {
		info.Began = time.Unix(0, t.BeganWall)
	}
	shards := b.View().Shards
	for _, id := range t.Participants.Partitions {
		if p := shards.Get(id); p != nil && b.Authorize(ctx, acl.Describe, acl.Topic(p.Spec.Name)) == nil {
			info.Partitions = append(info.Partitions, Partition{Topic: p.Spec.Name, Index: p.Spec.Index, Shard: id})
		}
	}
	slices.SortFunc(info.Partitions, func(a, b Partition) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index)) })
	return info
}

// DescribeTxn returns a transactional ID, or fault.UnknownTxn.
func (b *txnOps) DescribeTxn(ctx context.Context, id string) (TxnInfo, error) {
	at, err := b.txnShard(ctx, acl.Describe, id)
	if err != nil {
		return TxnInfo{}, err
	}
	t, err := txn.Describe.Call(ctx, b.router, at, &txn.Name{ID: id})
	if err != nil {
		return TxnInfo{}, err
	}
	return b.txnInfo(ctx, t), nil
}

// TxnQuery selects transactional IDs.
type TxnQuery = node.TxnQuery

// Txns returns the transactional IDs that the caller may describe, in order of name.
func (b *txnOps) Txns(ctx context.Context, q TxnQuery) ([]TxnInfo, error) {
	all, err := b.node.ListTxns(ctx, q)
	var infos []TxnInfo
	for i := range all {
		if b.Authorize(ctx, acl.Describe, acl.Txn(all[i].ID)) == nil {
			infos = append(infos, b.txnInfo(ctx, &all[i]))
		}
	}
	return infos, err
}

// AbortTxn aborts an ID's open transaction and fences its producer. It returns that transaction.
// Unless number is zero, it refuses any but the transaction of that number.
func (b *txnOps) AbortTxn(ctx context.Context, id string, number uint64, dryRun bool) (TxnInfo, error) {
	at, err := b.txnShard(ctx, acl.Write, id)
	if err != nil {
		return TxnInfo{}, err
	}
	t, err := txn.Describe.Call(ctx, b.router, at, &txn.Name{ID: id})
	switch {
	case err != nil:
		return TxnInfo{}, err
	case number != 0 && t.Number != number:
		return TxnInfo{}, fault.New(fault.InvalidTxnState, "that transaction of %q has ended and another has begun, so nothing was aborted", id)
	case t.State != txn.Ongoing:
		return TxnInfo{}, fault.New(fault.InvalidTxnState, "transactional ID %q has no transaction that can be aborted; its state is %s", id, t.State)
	case !dryRun:
		_, err = txn.Abort.Call(ctx, b.router, at, &txn.AbortRequest{ID: id, Number: t.Number})
	}
	return b.txnInfo(ctx, t), err
}

// AbortTxnAt aborts the transaction that a producer has open in one partition. It goes
// through the coordinator, so the rest of that transaction is aborted too. Only a
// transaction that no coordinator knows gets a marker in this partition alone.
func (b *txnOps) AbortTxnAt(ctx context.Context, topic string, index int32, p txn.Producer, commit bool) error {
	if b.Authorize(ctx, acl.ClusterAction, acl.Cluster) != nil {
		if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
			return err
		}
	}
	if commit {
		return fault.New(fault.InvalidRequest, "only its own producer can commit a transaction")
	}
	ctx = acl.Trusted(ctx)
	at, err := b.Partition(ctx, topic, index)
	if err != nil {
		return err
	}
	open, err := b.node.ListTxns(ctx, TxnQuery{Open: true})
	if err != nil {
		return err
	}
	for _, t := range open {
		if t.Producer.ID != p.ID || !slices.Contains(t.Participants.Partitions, at.Shard) {
			continue
		}
		if t.State == txn.Ongoing && t.Producer.Epoch != p.Epoch {
			return fault.New(fault.InvalidProducerEpoch, "producer %d is at epoch %d, not %d", p.ID, t.Producer.Epoch, p.Epoch)
		}
		_, err := txn.Abort.Call(ctx, b.router, b.View().TxnShard(t.ID), &txn.AbortRequest{ID: t.ID, Number: t.Number})
		return err
	}
	_, err = ask(ctx, b.core, acl.Write, at, partition.ForceEndTxn, &partition.Marker{Txn: partition.Txn{ProducerID: p.ID, Epoch: p.Epoch}, CoordinatorEpoch: -1})
	return err
}
