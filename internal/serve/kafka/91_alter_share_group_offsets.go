package kafka

// AlterShareGroupOffsets, version 0. It moves a queue that has no Kafka members, and makes one that does not exist.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func alterShareGroupOffsets(c *call, req *kmsg.AlterShareGroupOffsetsRequest, resp *kmsg.AlterShareGroupOffsetsResponse) {
	err := c.broker.Coordinates(c.ctx, acl.Read, req.GroupID)
	if err == nil {
		resp.Topics, err = c.moveShares(req)
	}
	resp.ErrorCode, resp.ErrorMessage = coordinatorCode(err), errorMessage(err)
}

func (c *call) moveShares(req *kmsg.AlterShareGroupOffsetsRequest) ([]kmsg.AlterShareGroupOffsetsResponseTopic, error) {
	var moves []broker.QueueMove
	var outcomes []*kmsg.AlterShareGroupOffsetsResponseTopicPartition
	topics := make([]kmsg.AlterShareGroupOffsetsResponseTopic, len(req.Topics))
	for i, in := range req.Topics {
		topics[i] = kmsg.AlterShareGroupOffsetsResponseTopic{Topic: in.Topic, Partitions: make([]kmsg.AlterShareGroupOffsetsResponseTopicPartition, len(in.Partitions))}
		t, topicErr := c.groupTopic(acl.Read, in.Topic, [16]byte{}, false)
		if topicErr == nil {
			topics[i].TopicID = t.ID
		}
		for j, asked := range in.Partitions {
			out := &topics[i].Partitions[j]
			p, err := partitionIn(t, topicErr, asked.Partition)
			if out.Partition, out.ErrorCode, out.ErrorMessage = asked.Partition, errorCode(err), errorMessage(err); err == nil {
				moves, outcomes = append(moves, broker.QueueMove{Partition: p, To: asked.StartOffset}), append(outcomes, out)
			}
		}
	}
	errs, err := c.broker.SetShareStarts(c.ctx, req.GroupID, moves)
	if err != nil {
		return nil, err
	}
	for i, err := range errs {
		outcomes[i].ErrorCode, outcomes[i].ErrorMessage = errorCode(err), errorMessage(err)
	}
	return topics, nil
}
