package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// ShareHeartbeat serves a Kafka member of a queue, on its coordinator. The member must be allowed to describe each topic that it names.
func (b *groupOps) ShareHeartbeat(ctx context.Context, req *group.ConsumerRequest) (*group.ConsumerReply, error) {
	if err := cmp.Or(b.maySubscribe(ctx, req), req.CheckShared()); err != nil {
		return nil, err
	}
	return coordinate(ctx, b, req.Group, group.ShareHeartbeat, req)
}

// DescribeSharers is DescribeConsumers for the Kafka members of a queue.
func (b *groupOps) DescribeSharers(ctx context.Context, name string) (*group.ConsumersDescription, error) {
	if b.Rules() < group.DescribeQueue.FirstRules() {
		return nil, fault.New(fault.UnknownGroup, "there is no share group %.200q", name)
	}
	q, err := askGroup(ctx, b, acl.Describe, name, group.DescribeQueue, &group.Name{Group: name})
	if err != nil {
		return nil, err
	}
	return b.screenMembers(ctx, name, &q.Membership)
}

// LocalShareGroups returns the name and state of each queue that this node coordinates and that the caller may know of.
func (b *groupOps) LocalShareGroups(ctx context.Context) ([]group.Queue, error) {
	if b.Rules() < group.ListQueues.FirstRules() {
		return nil, nil
	}
	shards := slices.DeleteFunc(slices.Clone(b.View().Groups), func(id shard.ID) bool { return !b.node.Leads(id) })
	lists := make([][]group.Queue, len(shards))
	err := fanout.Each(ctx, shards, func(ctx context.Context, i int, id shard.ID) error {
		reply, err := group.ListQueues.Call(ctx, b.router, id, &group.ListRequest{})
		if err == nil {
			lists[i] = reply.Queues
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	seesAll := b.MayDescribe(ctx, acl.Cluster)
	return slices.DeleteFunc(slices.Concat(lists...), func(q group.Queue) bool { return !seesAll && !b.MayDescribe(ctx, acl.Group(q.Name)) }), nil
}
