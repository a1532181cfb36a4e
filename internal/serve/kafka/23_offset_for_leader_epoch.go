package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// OffsetForLeaderEpoch v2-4. Readers see only committed records, so it never finds that a
// client read something that was later lost.

func offsetForLeaderEpoch(c *call, req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse) {
	for _, t := range req.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: noEpoch, EndOffset: -1}
			machine, _, err := c.conn.leadingAt(acl.Describe, t.Topic, p.Partition, p.CurrentLeaderEpoch)
			if out.ErrorCode = errorCode(err); err == nil {
				out.LeaderEpoch, out.EndOffset = machine.EpochEnd(p.LeaderEpoch)
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}
