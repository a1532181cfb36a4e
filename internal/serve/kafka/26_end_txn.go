package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/txn"
)

// EndTxn v0-5. Repeating it succeeds, and the opposite outcome is INVALID_TXN_STATE. It
// answers after the markers, so the producer can read what it committed. v5 raises the epoch.

const endTxnAdvancesFrom = 5

func endTxn(c *call, req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	p := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	if req.Version < endTxnAdvancesFrom {
		resp.ErrorCode = txnCode(c.broker.EndTxn(c.ctx, req.TransactionalID, p, req.Commit), req.Version >= 2)
		return
	}
	next, err := c.broker.AdvanceTxn(c.ctx, req.TransactionalID, p, req.Commit)
	if resp.ErrorCode = coordinatorCode(err); err == nil {
		resp.ProducerID, resp.ProducerEpoch = next.ID, next.Epoch
	}
}
