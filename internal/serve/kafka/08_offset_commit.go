package kafka

// OffsetCommit, versions 2 to 10. It answers once the offsets are durable. The retention
// time of versions 2 to 4 is ignored. Version 9 has member epochs, and 10 names topics by ID.

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func offsetCommit(c *call, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	commits := offsetCommits{refusal: c.broker.Coordinates(c.ctx, acl.Read, req.Group)}
	resp.Topics = make([]kmsg.OffsetCommitResponseTopic, len(req.Topics))
	for i, in := range req.Topics {
		out := &resp.Topics[i]
		out.Topic, out.TopicID = in.Topic, in.TopicID
		out.Partitions = make([]kmsg.OffsetCommitResponseTopicPartition, len(in.Partitions))
		t, topicErr := c.groupTopic(acl.Read, in.Topic, in.TopicID, req.Version >= 10)
		for j, at := range in.Partitions {
			out.Partitions[j].Partition = at.Partition
			p, err := partitionIn(t, topicErr, at.Partition)
			commits.add(&out.Partitions[j].ErrorCode, p, err, at.Offset, at.LeaderEpoch, at.Metadata)
		}
	}
	who := identity(req.MemberID, req.InstanceID, req.Generation)
	who.BeforeEpochs = req.Version < 9
	commits.commit(c, req.Group, who, nil, func(err error) int16 {
		if errors.Is(err, fault.UnknownGroup) && req.Version < 9 {
			return fault.IllegalGeneration.Kafka()
		}
		return coordinatorCode(err)
	})
}
