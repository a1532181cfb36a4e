package kafka

import (
	"errors"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func identity(memberID string, instanceID *string, generation int32) group.Identity {
	return group.Identity{MemberID: memberID, InstanceID: orEmpty(instanceID), Generation: generation}
}

// orNull returns a nullable string, which is null for empty text.
func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// groupTopic finds a topic that a group's request names, by its ID if byID is set.
func (c *call) groupTopic(op acl.Operation, name string, id [16]byte, byID bool) (t *meta.Topic, err error) {
	if byID {
		if t, err = c.broker.View().TopicByID(id); err != nil {
			return nil, err
		}
		name = t.Name
	} else if t, err = c.broker.Topic(c.ctx, name); errors.Is(err, fault.InvalidTopic) {
		return nil, fault.UnknownTopic
	} else if err != nil {
		return nil, err
	}
	return t, c.broker.Authorize(c.ctx, op, acl.Topic(name))
}

// partitionIn is broker.PartitionOf for a topic whose look-up may have failed.
func partitionIn(t *meta.Topic, err error, index int32) (broker.Partition, error) {
	if err != nil {
		return broker.Partition{}, err
	}
	return broker.PartitionOf(t, index)
}

// offsetCommits gathers the offsets of OffsetCommit or TxnOffsetCommit, and where each one's outcome goes.
type offsetCommits struct {
	refusal error // of the whole request
	offsets []group.Offset
	codes   []*int16
}

// add queues an offset, or answers for it at once if its partition was not found.
func (o *offsetCommits) add(code *int16, p broker.Partition, err error, offset int64, leaderEpoch int32, metadata *string) {
	switch {
	case o.refusal != nil:
		*code = coordinatorCode(o.refusal)
	case err != nil:
		*code = coordinatorCode(err)
	default:
		o.codes = append(o.codes, code)
		o.offsets = append(o.offsets, group.Offset{Partition: p, Offset: offset, LeaderEpoch: leaderEpoch, Metadata: orEmpty(metadata)})
	}
}

// commit stores what was queued. code turns each outcome into Kafka's.
func (o *offsetCommits) commit(c *call, name string, who group.Identity, txn *group.Producer, code func(error) int16) {
	if len(o.offsets) == 0 {
		return
	}
	for i, err := range c.broker.CommitOffsets(c.ctx, name, who, o.offsets, txn) {
		*o.codes[i] = code(err)
	}
}
