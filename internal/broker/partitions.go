package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/model/ref"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Partition names one partition for good: it never reaches a later topic of the same name.
type Partition = ref.Partition

// PartitionOf returns one of a topic's partitions, or fault.UnknownTopic.
func PartitionOf(t *meta.Topic, index int32) (Partition, error) {
	id, err := t.Partition(index)
	return Partition{Topic: t.Name, Index: index, Shard: id}, err
}

// PartitionsOf returns all of a topic's partitions.
func PartitionsOf(t *meta.Topic) []Partition {
	all := make([]Partition, len(t.Partitions))
	for i, id := range t.Partitions {
		all[i] = Partition{Topic: t.Name, Index: int32(i), Shard: id}
	}
	return all
}

// Partition is Topic and then PartitionOf.
func (b *partitionOps) Partition(ctx context.Context, topic string, index int32) (Partition, error) {
	t, err := b.Topic(ctx, topic)
	if err != nil {
		return Partition{}, err
	}
	return PartitionOf(t, index)
}

// Following returns this node's replica of a partition, leading or not, to a caller with
// the right to op on its topic. It fails with fault.NotLeader if there is none that is ready.
func (b *partitionOps) Following(ctx context.Context, op acl.Operation, p Partition) (*partition.Partition, shard.Replica, error) {
	if err := b.Authorize(ctx, op, acl.Topic(p.Topic)); err != nil {
		return nil, nil, err
	}
	return b.node.Replica(p)
}

// Leading is Following for a partition that this node leads. The Status's Term is the leader
// epoch. A caller that proposes to the machine then calls the driver's Dispatch or Commit.
func (b *partitionOps) Leading(ctx context.Context, op acl.Operation, p Partition) (*partition.Partition, shard.Status, error) {
	machine, r, err := b.Following(ctx, op, p)
	if err != nil {
		return nil, shard.Status{}, err
	}
	status := r.Status()
	switch {
	case status.Err != nil && !b.node.Clustered():
		return nil, status, b.node.Explain(p, status.Err)
	case !status.Leading:
		return nil, status, fault.New(fault.NotLeader, "node %d does not lead %s", b.NodeID(), p)
	}
	return machine, status, nil
}

// ask checks a right on a partition's topic, then sends it a message that is safe to repeat.
func ask[Req, Reply any](ctx context.Context, b *core, op acl.Operation, p Partition, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	if err := b.Authorize(ctx, op, acl.Topic(p.Topic)); err != nil {
		return nil, err
	}
	reply, err := m.Call(ctx, b.router, p.Shard, req)
	return reply, b.node.Explain(p, err)
}

// Tell returns a partition's ends.
func (b *partitionOps) Tell(ctx context.Context, p Partition) (*partition.Ends, error) {
	return ask(ctx, b.core, acl.Describe, p, partition.Tell, &shard.None{})
}

// Describe returns what an operator wants to know of each of a topic's partitions.
func (b *partitionOps) Describe(ctx context.Context, t *meta.Topic, req partition.DescribeRequest) ([]*partition.Description, error) {
	all := make([]*partition.Description, len(t.Partitions))
	err := fanout.Each(ctx, PartitionsOf(t), func(ctx context.Context, i int, p Partition) (err error) {
		all[i], err = ask(ctx, b.core, acl.Describe, p, partition.Describe, &req)
		return err
	})
	return all, err
}

// Locate returns the offset of a position. An offset is taken as it is, and an unset
// position is the earliest. For a time that no record has reached, Found is false and
// the offset is the end.
func (b *partitionOps) Locate(ctx context.Context, p Partition, pos record.Position, uncommitted bool) (*partition.Location, error) {
	req := locateRequest(pos, uncommitted)
	at, err := ask(ctx, b.core, acl.Describe, p, partition.Locate, req)
	if err == nil && pos.Kind == record.PositionOffset {
		at.Offset = pos.Value
	}
	return at, err
}

// Trim runs retention on a partition now.
func (b *partitionOps) Trim(ctx context.Context, p Partition, dryRun bool) (*partition.TrimReply, error) {
	return ask(ctx, b.core, acl.Delete, p, partition.Retain, &partition.RetainRequest{DryRun: dryRun})
}

// Truncate deletes a partition's records below a position, whatever cursors say.
func (b *partitionOps) Truncate(ctx context.Context, p Partition, before record.Position, dryRun bool) (*partition.TrimReply, error) {
	offset := before.Value
	switch before.Kind {
	case record.PositionUnset:
		return nil, fault.New(fault.InvalidRequest, "truncating needs a position to delete before")
	case record.PositionOffset:
		if offset < 0 {
			return nil, fault.New(fault.OffsetOutOfRange, "cannot truncate %s before the negative offset %d", p, offset)
		}
	default:
		at, err := b.Locate(ctx, p, before, true)
		if err != nil {
			return nil, err
		}
		offset = at.Offset
	}
	return ask(ctx, b.core, acl.Delete, p, partition.Truncate, &partition.TruncateRequest{Before: offset, DryRun: dryRun})
}
