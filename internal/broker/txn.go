package broker

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// nativeTxnPrefix starts the transactional IDs under which nodes run Transact.
const nativeTxnPrefix = "__oncelog-"

// txnShard checks a right on a transactional ID, and returns the shard that holds it.
func (b *txnOps) txnShard(ctx context.Context, op acl.Operation, id string) (shard.ID, error) {
	if err := b.Authorize(ctx, op, acl.Txn(id)); err != nil {
		return 0, err
	}
	if err := txn.CheckID(id); err != nil {
		return 0, err
	}
	v := b.View()
	if !v.Ready() {
		return 0, node.ErrNoMajority
	}
	return v.TxnShard(id), nil
}

// producerShard is txnShard for a Kafka producer.
func (b *txnOps) producerShard(ctx context.Context, id string) (shard.ID, error) {
	at, err := b.txnShard(ctx, acl.Write, id)
	if err == nil && strings.HasPrefix(id, nativeTxnPrefix) {
		return 0, fault.New(fault.InvalidRequest, "transactional IDs that start with %s are the server's own", nativeTxnPrefix)
	}
	return at, err
}

// txnCoordinator is producerShard for the requests that a producer sends to the coordinator itself.
func (b *txnOps) txnCoordinator(ctx context.Context, id string) (shard.ID, error) {
	at, err := b.producerShard(ctx, id)
	if err == nil && !b.node.Leads(at) {
		return 0, fault.New(fault.NotCoordinator, "node %d does not coordinate transactional ID %q", b.NodeID(), id)
	}
	return at, err
}

// InitIdempotentProducer returns a new producer, to a caller who may write to some topic.
func (b *txnOps) InitIdempotentProducer(ctx context.Context) (txn.Producer, error) {
	if denied := b.Authorize(ctx, acl.IdempotentWrite, acl.Cluster); denied != nil && !b.authorizeSome(ctx, acl.Write, acl.TypeTopic) {
		return txn.Producer{}, denied
	}
	id, err := b.node.NewProducerID(ctx)
	return txn.Producer{ID: id}, err
}

// InitTxnProducer takes a transactional ID over: it aborts the ID's open transaction and
// fences its producer. current is set by a running producer that wants a new epoch. Like
// AddToTxn and EndTxn, it works only on the ID's coordinator.
func (b *txnOps) InitTxnProducer(ctx context.Context, id string, timeout time.Duration, current *txn.Producer) (txn.Producer, error) {
	at, err := b.txnCoordinator(ctx, id)
	if err != nil {
		return txn.Producer{}, err
	}
	return b.initTxn(ctx, b.driver, at, &txn.InitRequest{ID: id, Timeout: timeout, Current: current})
}

func (b *txnOps) initTxn(ctx context.Context, via shard.Router, at shard.ID, req *txn.InitRequest) (p txn.Producer, err error) {
	if req.Spare, err = b.node.NewProducerID(ctx); err != nil {
		return p, err
	}
	reply, err := txn.Init.Call(ctx, via, at, req)
	if err != nil {
		return p, err
	}
	return *reply, nil
}

// AddToTxn lets a producer write to partitions, and commit offsets for groups, in its transaction.
func (b *txnOps) AddToTxn(ctx context.Context, id string, p txn.Producer, partitions []Partition, groups []string) error {
	at, err := b.txnCoordinator(ctx, id)
	if err != nil {
		return err
	}
	return b.addToTxn(ctx, at, id, p, partitions, groups)
}

// joinPatience bounds JoinTxn, which holds up the requests behind it on its connection.
const joinPatience = 5 * time.Second

// JoinTxn is AddToTxn on any node, for a write that adds its own partition or group. Whatever
// may pass with time, such as an election of the coordinator, is fault.ConcurrentTxn.
func (b *txnOps) JoinTxn(ctx context.Context, id string, p txn.Producer, partitions []Partition, groups []string) error {
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	at, err := b.producerShard(ctx, id)
	if err == nil {
		err = b.addToTxn(ctx, at, id, p, partitions, groups)
	}
	switch code := fault.CodeOf(err); {
	case code == fault.ProducerFenced: // Clients expect the code that a partition gives a stale write.
		return fault.New(fault.InvalidProducerEpoch, "%v", err)
	case fault.Retriable(err), code == fault.UnknownShard, code == fault.Storage:
		return fault.New(fault.ConcurrentTxn, "the coordinator of %q cannot add to its transaction yet: %v", id, err)
	}
	return err
}

func (b *txnOps) addToTxn(ctx context.Context, at shard.ID, id string, p txn.Producer, partitions []Partition, groups []string) error {
	to, err := b.participants(ctx, partitions, groups)
	if err == nil {
		_, err = txn.Add.Call(ctx, b.driver, at, &txn.AddRequest{ID: id, Producer: p, Participants: to})
	}
	return err
}

// participants checks the rights that a transaction needs, and returns its shards, each once.
func (b *txnOps) participants(ctx context.Context, partitions []Partition, groups []string) (to txn.Participants, err error) {
	for _, p := range partitions {
		if err := b.Authorize(ctx, acl.Write, acl.Topic(p.Topic)); err != nil {
			return to, err
		}
		if err := b.checkWritable(ctx, p); err != nil {
			return to, err
		}
		to.Partitions = append(to.Partitions, p.Shard)
	}
	for _, name := range groups {
		if err := b.Authorize(ctx, acl.Read, acl.Group(name)); err != nil {
			return to, err
		}
		to.Groups = append(to.Groups, b.View().GroupShard(name))
	}
	slices.Sort(to.Partitions)
	slices.Sort(to.Groups)
	return txn.Participants{Partitions: slices.Compact(to.Partitions), Groups: slices.Compact(to.Groups)}, nil
}

// EndTxn commits or aborts a producer's transaction. The outcome is durable on return.
func (b *txnOps) EndTxn(ctx context.Context, id string, p txn.Producer, commit bool) error {
	at, err := b.txnCoordinator(ctx, id)
	if err == nil {
		_, err = txn.End.Call(ctx, b.driver, at, &txn.EndRequest{ID: id, Producer: p, Commit: commit})
	}
	return err
}

// AdvanceTxn is EndTxn for transactions v2. It returns the producer of the next transaction,
// and from then on no write of p is stored. A repeat gets the same answer.
func (b *txnOps) AdvanceTxn(ctx context.Context, id string, p txn.Producer, commit bool) (next txn.Producer, err error) {
	at, err := b.txnCoordinator(ctx, id)
	if err == nil && b.Rules() < shard.Rules2 { // The producer may have heard of it from another node.
		if _, err = b.FreshView(ctx); err == nil {
			err = shard.Require(b.Rules(), shard.Rules2, "version 2 of transactions")
		}
	}
	req := &txn.AdvanceRequest{ID: id, Producer: p, Commit: commit}
	if err == nil && p.Exhausted() {
		req.Spare = new(int64)
		*req.Spare, err = b.node.NewProducerID(ctx)
	}
	if err != nil {
		return next, err
	}
	reply, err := txn.Advance.Call(ctx, b.driver, at, req)
	if err != nil {
		return next, err
	}
	return *reply, nil
}
