package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/txn"
)

// AddOffsetsToTxn v0-4. It makes the group's coordinator a participant.

func addOffsetsToTxn(c *call, req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse) {
	err := c.broker.AddToTxn(c.ctx, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, nil, []string{req.Group})
	resp.ErrorCode = txnCode(err, req.Version >= 2)
}
