package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// DeleteRecords v0-2. Offset -1 means the high watermark. As in Kafka, a topic that only
// compacts refuses it.

func deleteRecords(c *call, req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	for _, t := range req.Topics {
		topic := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			start, err := truncate(c, t.Topic, p)
			topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsResponseTopicPartition{
				Partition: p.Partition, LowWatermark: start, ErrorCode: errorCode(err),
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

func truncate(c *call, topic string, asked kmsg.DeleteRecordsRequestTopicPartition) (start int64, err error) {
	t, err := c.conn.localTopic(acl.Delete, topic)
	if err != nil {
		return -1, err
	}
	p, err := broker.PartitionOf(t, asked.Partition)
	if err != nil {
		return -1, err
	}
	if t.Settings.Compact && !t.Settings.Delete {
		return -1, fault.PolicyViolation
	}
	before := record.AtOffset(asked.Offset)
	if asked.Offset == -1 {
		before = record.Latest
	}
	trimmed, err := c.broker.Truncate(c.ctx, p, before, false)
	if err != nil {
		return -1, err
	}
	return trimmed.Start, nil
}
