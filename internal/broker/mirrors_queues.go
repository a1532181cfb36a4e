package broker

import (
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// FollowQueue is group.CopyOffsets for a queue, which it creates if need be. It returns the topics in which the queue is in use here.
func (b *queueOps) FollowQueue(ctx context.Context, req *group.CopyRequest) (own []string, err error) {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return nil, err
	}
	queues := map[string]queueOn{}
	for _, at := range req.Offsets {
		name := at.Partition.Topic
		if _, started := queues[name]; started {
			continue
		}
		t := b.View().Topics.Get(name)
		if t == nil || !slices.Contains(t.Partitions, at.Partition.Shard) {
			return nil, node.ErrDeleted(name)
		}
		// A partition for which the source has no offset skips nothing. The settings in effect are copied, so who made it does not count.
		if queues[name], err = b.startQueue(ctx, req.Group, t, record.Earliest, byKafka); err != nil {
			return nil, err
		}
	}
	own = make([]string, len(req.Offsets))
	err = fanout.Each(ctx, req.Offsets, func(ctx context.Context, i int, at group.Offset) error {
		q, p := queues[at.Partition.Topic], at.Partition
		now, err := partition.TellQueue.Call(ctx, b.router, p.Shard, &q.ref)
		if err == nil && !now.Own && (now.Start != at.Offset || req.Last) {
			open := queue.OpenRequest{Queue: q.ref, Policy: b.policyOf(b.View(), q), Start: at.Offset}
			now, err = queue.Follow.Call(ctx, b.router, p.Shard, &queue.FollowRequest{Open: open, AsOf: req.AsOf})
		}
		if err == nil && now.Own {
			own[i] = p.Topic
		}
		return b.node.Explain(p, err)
	})
	slices.Sort(own)
	return slices.DeleteFunc(slices.Compact(own), func(name string) bool { return name == "" }), err
}
