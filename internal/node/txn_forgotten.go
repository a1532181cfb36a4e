package node

import (
	"context"
	"errors"
	"time"

	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

// forgottenCheckEvery is how long a transaction must stay open before its coordinator is asked about it.
const forgottenCheckEvery = 10 * time.Second

// txnAt is a transaction that is open in one participant.
type txnAt struct {
	shard shard.ID
	kind  shard.Kind
	txn   partition.Txn
}

// abortForgottenTxns returns the work that aborts each transaction that no coordinator knows. A
// recovery from lost nodes can leave one, and it would hold back readers for ever.
func (n *Node) abortForgottenTxns() func(context.Context) error {
	var before map[txnAt]bool
	return func(ctx context.Context) error {
		var lasting []txnAt
		now := n.openTxnsOfLed()
		for at := range now {
			if before[at] {
				lasting = append(lasting, at)
			}
		}
		if before = now; len(lasting) == 0 {
			return nil
		}
		// A coordinator records a transaction before any begin, and closes it after every marker.
		open, err := n.ListTxns(ctx, TxnQuery{Open: true})
		if err != nil {
			return nil //nolint:nilerr // A coordinator without a leader is reported elsewhere.
		}
		known := map[int64]uint64{}
		for _, t := range open {
			known[t.Producer.ID] = t.Number
		}
		for _, at := range lasting {
			if known[at.txn.ProducerID] != at.txn.Number {
				err = errors.Join(err, n.abortAt(ctx, at))
			}
		}
		return err
	}
}

func (n *Node) openTxnsOfLed() map[txnAt]bool {
	open := map[txnAt]bool{}
	for _, r := range n.driver.Replicas() {
		if !r.Status().Leading {
			continue
		}
		switch m := r.Machine().(type) {
		case *partition.Partition:
			for _, t := range m.OpenTxns() {
				open[txnAt{r.Spec().ID, shard.KindPartition, t}] = true
			}
		case *group.Machine:
			for _, t := range m.OpenTxns() {
				open[txnAt{r.Spec().ID, shard.KindGroup, partition.Txn{ProducerID: t.ProducerID, Epoch: t.Epoch, Number: t.Txn}}] = true
			}
		}
	}
	return open
}

// abortAt sends a marker, which does nothing if the transaction has ended meanwhile.
func (n *Node) abortAt(ctx context.Context, at txnAt) (err error) {
	if t := at.txn; at.kind == shard.KindGroup {
		_, err = group.Marker.Call(ctx, n.router, at.shard, &group.MarkerRequest{ProducerID: t.ProducerID, Epoch: t.Epoch, Txn: t.Number})
	} else {
		_, err = partition.EndTxn.Call(ctx, n.router, at.shard, &partition.Marker{Txn: t, CoordinatorEpoch: -1})
	}
	return err
}
