package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/shard"
)

func (n *Node) txnFactory() shard.Factory {
	return txn.Factory(txn.Options{
		TimeoutMax: settings.Millis(n.cfg.Settings.TransactionMaxTimeoutMs),
		IDExpiry:   func() time.Duration { return settings.Millis(n.SettingsIn(n.View()).TransactionalIDExpirationMs) },
		Removed:    func(id shard.ID) bool { return n.View().Removed(id) },
	})
}

// ledTxnShard returns a coordinator if this node leads it.
func (n *Node) ledTxnShard(id shard.ID) *txn.Coordinator {
	r := n.driver.Replica(id)
	if r == nil || !r.Status().Leading {
		return nil
	}
	c, _ := r.Machine().(*txn.Coordinator)
	return c
}

// TxnStats sums the coordinators that this node leads.
func (n *Node) TxnStats() (sum txn.Stats) {
	for _, id := range n.View().Txns {
		if c := n.ledTxnShard(id); c != nil {
			s := c.Stats()
			sum.IDs, sum.Open, sum.OldestOpen = sum.IDs+s.IDs, sum.Open+s.Open, max(sum.OldestOpen, s.OldestOpen)
			sum.Committed, sum.Aborted, sum.TimedOut = sum.Committed+s.Committed, sum.Aborted+s.Aborted, sum.TimedOut+s.TimedOut
		}
	}
	return sum
}

// ListTxns returns the transactional IDs in order of name.
func (n *Node) ListTxns(ctx context.Context, q TxnQuery) ([]txn.Info, error) {
	shards := n.View().Txns
	lists := make([][]txn.Info, len(shards))
	err := fanout.Each(ctx, shards, func(ctx context.Context, i int, id shard.ID) error {
		if q.Local && n.ledTxnShard(id) == nil {
			return nil
		}
		reply, err := txn.List.Call(ctx, n.router, id, &txn.ListRequest{Open: q.Open})
		if err == nil {
			lists[i] = reply.Txns
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, n txn.Info) int { return cmp.Compare(a.ID, n.ID) })
	return all, nil
}

// TxnQuery selects transactional IDs.
type TxnQuery struct {
	Open  bool // only those with a transaction under way
	Local bool // only those that this node coordinates
}
