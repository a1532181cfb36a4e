package kafka

// OffsetDelete, version 0. It refuses the topics that the group's members subscribe to.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func offsetDelete(c *call, req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	if resp.ErrorCode = coordinatorCode(c.broker.Coordinates(c.ctx, acl.Delete, req.Group)); resp.ErrorCode != 0 {
		return
	}
	var partitions []broker.Partition
	var codes []*int16
	topics := make([]kmsg.OffsetDeleteResponseTopic, len(req.Topics))
	for i, in := range req.Topics {
		topics[i] = kmsg.OffsetDeleteResponseTopic{Topic: in.Topic, Partitions: make([]kmsg.OffsetDeleteResponseTopicPartition, len(in.Partitions))}
		t, topicErr := c.groupTopic(acl.Read, in.Topic, [16]byte{}, false)
		for j, asked := range in.Partitions {
			out := &topics[i].Partitions[j]
			p, err := partitionIn(t, topicErr, asked.Partition)
			if out.Partition, out.ErrorCode = asked.Partition, coordinatorCode(err); err == nil {
				partitions, codes = append(partitions, p), append(codes, &out.ErrorCode)
			}
		}
	}
	errs, err := c.broker.DeleteOffsets(c.ctx, req.Group, partitions)
	if resp.ErrorCode = coordinatorCode(err); err != nil {
		return
	}
	for i, err := range errs {
		*codes[i] = errorCode(err)
	}
	resp.Topics = topics
}
