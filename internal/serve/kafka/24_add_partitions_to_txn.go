package kafka

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// AddPartitionsToTxn v0-3. It adds all of the partitions or none. Where Kafka answers
// CONCURRENT_TRANSACTIONS while the last transaction ends, it waits.

func addPartitionsToTxn(c *call, req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse) {
	var partitions []broker.Partition
	var outcome error
	denied := c.broker.Authorize(c.ctx, acl.Write, acl.Txn(req.TransactionalID))
	for _, t := range req.Topics {
		out := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		topic, topicErr := c.txnTopic(t.Topic, denied)
		for _, index := range t.Partitions {
			p, err := broker.Partition{}, topicErr
			if err == nil {
				p, err = broker.PartitionOf(topic, index)
			}
			if err != nil {
				outcome = fault.NotAttempted
			}
			partitions = append(partitions, p)
			out.Partitions = append(out.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: coordinatorCode(err)})
		}
		resp.Topics = append(resp.Topics, out)
	}
	if outcome == nil && len(partitions) > 0 {
		outcome = c.broker.AddToTxn(c.ctx, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, partitions, nil)
	}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			t.Partitions[i].ErrorCode = cmp.Or(t.Partitions[i].ErrorCode, txnCode(outcome, req.Version >= 2))
		}
	}
}

// txnTopic returns a topic that the caller may write to, unless it was already denied.
func (c *call) txnTopic(name string, denied error) (*meta.Topic, error) {
	if denied == nil {
		denied = c.broker.Authorize(c.ctx, acl.Write, acl.Topic(name))
	}
	if denied != nil {
		return nil, denied
	}
	t, err := c.broker.Topic(c.ctx, name)
	return t, asUnknownTopic(err)
}
