package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// ConsumerHeartbeat serves a member of Kafka's consumer protocol, on its group's coordinator. The member must
// be allowed to describe each topic that it names, and its pattern matches only topics that it may describe.
func (b *groupOps) ConsumerHeartbeat(ctx context.Context, req *group.ConsumerRequest) (*group.ConsumerReply, error) {
	if err := cmp.Or(b.maySubscribe(ctx, req), req.Check()); err != nil {
		return nil, err
	}
	for pattern := req.Pattern; ; {
		if pattern != nil && req.Epoch >= group.EpochJoin {
			v := b.View()
			topics, err := b.patterns.match(v, *pattern)
			if err != nil {
				return nil, err
			}
			topics = slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !b.MayDescribe(ctx, acl.Topic(topic)) })
			req.Pattern, req.Matches = pattern, &group.Matches{Topics: topics, Index: v.Index}
		}
		reply, err := coordinate(ctx, b, req.Group, group.ConsumerHeartbeat, req)
		if err != nil || reply.Rematch == "" {
			return reply, err
		}
		pattern = &reply.Rematch // A request with matches is never sent back.
	}
}

func (b *groupOps) maySubscribe(ctx context.Context, req *group.ConsumerRequest) error {
	err := b.Authorize(ctx, acl.Read, acl.Group(req.Group))
	for i := 0; err == nil && i < len(req.Topics); i++ {
		err = b.Authorize(ctx, acl.Describe, acl.Topic(req.Topics[i]))
	}
	return err
}

// DescribeConsumers describes a group that uses the consumer protocol. As in Kafka, the caller must be
// allowed to describe every topic that is assigned. Other topics that it may not describe are left out.
func (b *groupOps) DescribeConsumers(ctx context.Context, name string) (*group.ConsumersDescription, error) {
	d, err := askGroup(ctx, b, acl.Describe, name, group.DescribeConsumers, &group.Name{Group: name})
	if err != nil {
		return nil, err
	}
	return b.screenMembers(ctx, name, d)
}

func (b *groupOps) screenMembers(ctx context.Context, name string, d *group.ConsumersDescription) (*group.ConsumersDescription, error) {
	v, assigned := b.View(), map[group.TopicID]bool{}
	for i := range d.Members {
		m := &d.Members[i]
		m.Topics = slices.DeleteFunc(slices.Clone(m.Topics), func(topic string) bool { return !b.MayDescribe(ctx, acl.Topic(topic)) })
		for _, p := range slices.Concat(m.Assigned, m.Target) {
			assigned[p.Topic] = true
		}
	}
	for id := range assigned {
		if t, err := v.TopicByID(meta.UUID(id)); err == nil && !b.MayDescribe(ctx, acl.Topic(t.Name)) {
			return nil, fault.New(fault.TopicDenied, "group %q reads a topic that this user may not describe", name)
		}
	}
	return d, nil
}
