package kafka

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/txn"
)

// InitProducerId v0-5. With a transactional ID it aborts that ID's open transaction and
// fences its producer, and answers once the markers are written.

func initProducerID(c *call, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	p, err := initProducer(c, req)
	if resp.ErrorCode = txnCode(err, req.Version >= 4); err != nil {
		p = txn.Producer{ID: -1, Epoch: -1}
	}
	resp.ProducerID, resp.ProducerEpoch = p.ID, p.Epoch
}

func initProducer(c *call, req *kmsg.InitProducerIDRequest) (txn.Producer, error) {
	if (req.ProducerID == -1) != (req.ProducerEpoch == -1) {
		return txn.Producer{}, fault.InvalidRequest
	}
	if req.TransactionalID == nil {
		return c.broker.InitIdempotentProducer(c.ctx)
	}
	var current *txn.Producer
	if req.ProducerID != -1 {
		current = &txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	}
	return c.broker.InitTxnProducer(c.ctx, *req.TransactionalID, time.Duration(req.TransactionTimeoutMillis)*time.Millisecond, current)
}

// txnCode is coordinatorCode for a request whose older versions have no PRODUCER_FENCED.
func txnCode(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, fault.ProducerFenced) {
		return fault.InvalidProducerEpoch.Kafka()
	}
	return coordinatorCode(err)
}
