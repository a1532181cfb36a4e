package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// DescribeProducers v0.

func describeProducers(c *call, req *kmsg.DescribeProducersRequest, resp *kmsg.DescribeProducersResponse) {
	for _, t := range distinct(req.Topics, func(t kmsg.DescribeProducersRequestTopic) string { return t.Topic }) {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range distinct(t.Partitions, itself) {
			machine, _, err := c.conn.leadingAt(acl.Read, t.Topic, index, noEpoch)
			out := kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
			if err == nil {
				for _, p := range machine.Producers() {
					out.ActiveProducers = append(out.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
						ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
						CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TxnFirstOffset,
					})
				}
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}
