package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// countsTimeout is how long a description waits for partitions, before it reports them as silent.
const countsTimeout = 4 * time.Second

// Queues returns the queues that the caller may describe, in order of name.
func (b *queueOps) Queues(ctx context.Context) ([]QueueInfo, error) {
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	return b.queuesOf(ctx, v.Groups)
}

// CoordinatedQueues is Queues for those that this node coordinates, so that a cluster reports each once.
func (b *queueOps) CoordinatedQueues(ctx context.Context) ([]QueueInfo, error) {
	return b.queuesOf(ctx, slices.DeleteFunc(slices.Clone(b.View().Groups), func(id shard.ID) bool { return !b.node.Leads(id) }))
}

func (b *queueOps) queuesOf(ctx context.Context, coordinators []shard.ID) ([]QueueInfo, error) {
	if err := b.CheckLogin(ctx); err != nil || b.Rules() < shard.Rules2 {
		return nil, err
	}
	lists := make([][]group.Queue, len(coordinators))
	err := fanout.Each(ctx, coordinators, func(ctx context.Context, i int, id shard.ID) error {
		reply, err := group.ListQueues.Call(ctx, b.router, id, &group.ListRequest{Detail: true})
		if err == nil {
			lists[i] = reply.Queues
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	queues := slices.DeleteFunc(slices.Concat(lists...), func(q group.Queue) bool { return !b.MayDescribe(ctx, acl.Group(q.Name)) })
	slices.SortFunc(queues, func(a, b group.Queue) int { return cmp.Compare(a.Name, b.Name) })
	return b.countQueues(ctx, queues), nil
}

// DescribeQueue returns a queue's counts and settings, or fault.UnknownQueue.
func (b *queueOps) DescribeQueue(ctx context.Context, name string) (*QueueInfo, error) {
	q, v, err := b.queueFor(ctx, acl.Describe, name)
	if err != nil {
		return nil, err
	}
	info := &b.countQueues(ctx, []group.Queue{*q})[0]
	if b.Authorize(ctx, acl.DescribeConfigs, acl.Group(name)) == nil {
		info.Settings = slices.DeleteFunc(b.groupSettingsIn(v, name, q.Native), func(s meta.Setting) bool { return !settings.OfQueues(s.Name) })
	}
	return info, nil
}

// queueFor checks a right on a queue, and returns its record and a View that is no older.
func (b *queueOps) queueFor(ctx context.Context, op acl.Operation, name string) (*group.Queue, *meta.View, error) {
	if err := b.Authorize(ctx, op, acl.Group(name)); err != nil {
		return nil, nil, err
	}
	q, err := b.queueRecord(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	v, err := b.FreshView(ctx)
	return q, v, err
}

// topicsOf returns a queue on each of its topics that exists and that the caller may describe, in order of name.
func (b *queueOps) topicsOf(ctx context.Context, v *meta.View, q *group.Queue) (all []queueOn) {
	for _, entry := range q.Topics {
		if on := queueOnTopic(q, entry); on.topicIn(v) != nil && b.MayDescribe(ctx, acl.Topic(entry.Name)) {
			all = append(all, on)
		}
	}
	slices.SortFunc(all, func(a, b queueOn) int { return cmp.Compare(a.topic.Name, b.topic.Name) })
	return all
}

// queuePart is a queue in one partition.
type queuePart struct {
	queueOn
	partition Partition
}

func (q queueOn) partsIn(v *meta.View) (parts []queuePart) {
	if t := q.topicIn(v); t != nil {
		for _, p := range PartitionsOf(t) {
			parts = append(parts, queuePart{q, p})
		}
	}
	return parts
}

func (b *queueOps) countQueues(ctx context.Context, queues []group.Queue) []QueueInfo {
	ctx, cancel := context.WithTimeout(ctx, countsTimeout)
	defer cancel()
	v := b.View()
	infos := make([]QueueInfo, len(queues))
	var parts []queuePart
	for i := range queues {
		infos[i] = QueueInfo{Name: queues[i].Name, Members: len(queues[i].Membership.Members)}
		for _, on := range b.topicsOf(ctx, v, &queues[i]) {
			own := on.partsIn(v)
			parts = append(parts, own...)
			infos[i].Topics = append(infos[i].Topics, QueueTopic{Topic: on.topic.Name, ID: on.ref.Incarnation, Partitions: make([]QueuePartition, len(own))})
		}
	}
	counted := make([]QueuePartition, len(parts))
	_ = fanout.Each(ctx, parts, func(ctx context.Context, i int, part queuePart) error {
		counted[i] = b.countPart(ctx, part)
		return nil
	})
	for i := range infos {
		for j := range infos[i].Topics {
			topic := &infos[i].Topics[j]
			counted = counted[copy(topic.Partitions, counted):]
			for _, p := range topic.Partitions {
				topic.add(p.QueueCounts)
			}
			infos[i].add(topic.QueueCounts)
		}
	}
	return infos
}

func (b *queueOps) countPart(ctx context.Context, part queuePart) QueuePartition {
	p, req := part.partition, &queue.DescribeRequest{Queue: part.ref}
	all, err := queue.Describe.Call(ctx, b.router, p.Shard, req)
	if err == nil && len(*all) == 0 {
		if err = b.joinPartition(ctx, part.queueOn, p); err == nil {
			all, err = queue.Describe.Call(ctx, b.router, p.Shard, req)
		}
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return QueuePartition{Partition: p, Err: fault.New(fault.Timeout, "%s did not answer in time", p)}
	case err != nil:
		return QueuePartition{Partition: p, Err: b.node.Explain(p, err)}
	case len(*all) == 0:
		return QueuePartition{Partition: p, Err: errQueueDeleted(part.ref.Name, p.Topic)}
	}
	s := (*all)[0]
	counts := QueueCounts{
		Waiting: s.Waiting, InFlight: s.InFlight, Retrying: s.Retrying, Dead: s.Dead,
		Missed: s.Missed, Overtaken: s.Overtaken, Paused: s.Paused, Full: s.Full,
	}
	if !s.Oldest.IsZero() {
		counts.Oldest = max(time.Since(s.Oldest), 0)
	}
	if s.Uncopied > 0 && b.View().GroupSettings[part.ref.Name][settings.DeadLetterTopic] != "" {
		counts.DeadLettersDue, counts.DeadLetterError = s.Uncopied, s.CopyFailure
	}
	return QueuePartition{Partition: p, Start: s.Start, End: s.End, QueueCounts: counts}
}

func (c *QueueCounts) add(more QueueCounts) {
	c.Waiting += more.Waiting
	c.InFlight += more.InFlight
	c.Retrying += more.Retrying
	c.Dead += more.Dead
	c.Missed += more.Missed
	c.DeadLettersDue += more.DeadLettersDue
	c.Oldest = max(c.Oldest, more.Oldest)
	c.DeadLetterError = cmp.Or(c.DeadLetterError, more.DeadLetterError)
	if c.Paused == "" || more.Full && !c.Full {
		c.Paused, c.Full = more.Paused, more.Full
	}
	if more.Overtaken.After(c.Overtaken) {
		c.Overtaken = more.Overtaken
	}
}

// Silent returns how many of the partitions did not answer, and are missing from the counts.
func (t *QueueTopic) Silent() (n int) {
	for _, p := range t.Partitions {
		if p.Err != nil {
			n++
		}
	}
	return n
}
