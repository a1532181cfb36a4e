package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/txn"
)

// EndTxn v0-4. Repeating it succeeds, and the opposite outcome is INVALID_TXN_STATE. It
// answers after the markers, so the producer can read what it committed.

func endTxn(c *call, req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	err := c.broker.EndTxn(c.ctx, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Commit)
	resp.ErrorCode = txnCode(err, req.Version >= 2)
}
