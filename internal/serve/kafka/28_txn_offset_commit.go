package kafka

// TxnOffsetCommit, versions 0 to 6. It stages offsets in a transaction, and they take effect
// with its commit marker. v5 adds the group to that transaction, where the others need AddOffsetsToTxn.
// v6 names topics by ID, and has the consumer protocol's own error codes.

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const txnOffsetCommitJoinsFrom = 5

func txnOffsetCommit(c *call, req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse) {
	commits := offsetCommits{refusal: cmp.Or(
		c.broker.Authorize(c.ctx, acl.Write, acl.Txn(req.TransactionalID)),
		c.broker.Coordinates(c.ctx, acl.Read, req.Group),
	)}
	resp.Topics = make([]kmsg.TxnOffsetCommitResponseTopic, len(req.Topics))
	for i, in := range req.Topics {
		out := &resp.Topics[i]
		out.Topic, out.TopicID = in.Topic, in.TopicID
		out.Partitions = make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(in.Partitions))
		t, topicErr := c.groupTopic(acl.Read, in.Topic, in.TopicID, req.Version >= 6)
		for j, at := range in.Partitions {
			out.Partitions[j].Partition = at.Partition
			p, err := partitionIn(t, topicErr, at.Partition)
			commits.add(&out.Partitions[j].ErrorCode, p, err, at.Offset, at.LeaderEpoch, at.Metadata)
		}
	}
	if req.Version >= txnOffsetCommitJoinsFrom && len(commits.offsets) > 0 {
		if err := c.broker.JoinTxn(c.ctx, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, nil, []string{req.Group}); err != nil {
			for _, code := range commits.codes {
				*code = coordinatorCode(err)
			}
			return
		}
	}
	producer := &group.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	commits.commit(c, req.Group, identity(req.MemberID, req.InstanceID, req.Generation), producer, func(err error) int16 {
		if req.Version < 6 && (errors.Is(err, fault.UnknownGroup) || errors.Is(err, fault.StaleMemberEpoch)) {
			return fault.IllegalGeneration.Kafka()
		}
		if req.Version >= 4 {
			err = asAbortable(err)
		}
		return coordinatorCode(err)
	})
}
