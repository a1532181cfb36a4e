package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// queueOn is a queue on one topic, as its coordinator has recorded it. That record says
// whether the queue exists. A partition learns of it when it is first asked.
type queueOn struct {
	ref    queue.Ref
	topic  group.QueueTopic
	native bool
}

func queueOnTopic(q *group.Queue, t group.QueueTopic) queueOn {
	return queueOn{queue.Ref{Name: q.Name, Incarnation: t.Incarnation}, t, q.Native}
}

// topicIn returns the queue's topic, or nil if a View lacks it.
func (q queueOn) topicIn(v *meta.View) *meta.Topic {
	if t := v.Topics.Get(q.topic.Name); t != nil && t.Partitions[0] == q.topic.First {
		return t
	}
	return nil
}

func errQueueDeleted(name, topic string) error {
	return fault.New(fault.UnknownQueue, "queue %q on topic %q has been deleted", name, topic)
}

func (b *queueOps) queueSettings(v *meta.View, name string, native bool) settings.Share {
	return b.Settings().Queue(v.GroupSettings[name], native)
}

func (b *queueOps) policyOf(v *meta.View, q queueOn) queue.Policy {
	s := b.queueSettings(v, q.ref.Name, q.native)
	return queue.Policy{
		Version: v.Index, Attempts: int32(s.AttemptsMax), Lease: settings.Millis(int64(s.LeaseMs)), InFlight: int32(s.LeasesMax),
		Backoff: settings.Millis(s.BackoffMs), BackoffMax: settings.Millis(s.BackoffMaxMs), ByKey: s.OrderByKey, Uncommitted: !s.ReadCommitted,
	}
}

// mayWork checks the rights of a queue's worker.
func (b *queueOps) mayWork(ctx context.Context, name, topic string) error {
	if err := b.Authorize(ctx, acl.Read, acl.Group(name)); err != nil {
		return err
	}
	return b.Authorize(ctx, acl.Read, acl.Topic(topic))
}

// queueRecord returns what a queue's coordinator has, or fault.UnknownQueue. It checks no rights.
func (b *queueOps) queueRecord(ctx context.Context, name string) (*group.Queue, error) {
	v := b.View()
	if !v.Ready() {
		return nil, node.ErrNoMajority
	}
	if b.Rules() >= shard.Rules2 {
		q, err := group.DescribeQueue.Call(ctx, b.router, v.GroupShard(name), &group.Name{Group: name})
		if !errors.Is(err, fault.UnknownGroup) {
			return q, err
		}
	}
	return nil, fault.New(fault.UnknownQueue, "there is no queue %.200q", name)
}

// findQueue returns a queue on a topic, or fault.UnknownQueue.
func (b *queueOps) findQueue(ctx context.Context, name string, t *meta.Topic) (queueOn, error) {
	q, err := b.queueRecord(ctx, name)
	if err != nil {
		return queueOn{}, err
	}
	entry, ok := q.Topic(t.Partitions[0])
	if !ok {
		return queueOn{}, fault.New(fault.UnknownQueue, "queue %q has not started on topic %q", name, t.Name)
	}
	return queueOnTopic(q, entry), nil
}

// checkQueue gives fault.UnknownQueue if the coordinator no longer has q.
func (b *queueOps) checkQueue(ctx context.Context, q queueOn) error {
	now, err := b.queueRecord(ctx, q.ref.Name)
	if err == nil {
		if entry, _ := now.Topic(q.topic.First); entry.Incarnation == q.ref.Incarnation {
			return nil
		}
	} else if !errors.Is(err, fault.UnknownQueue) {
		return err
	}
	return errQueueDeleted(q.ref.Name, q.topic.Name)
}

// OpenQueue returns a queue on a topic. If the topic is new to the queue, the queue starts at start,
// or if that is unset where share.auto.offset.reset says. It needs Read on the group and the topic.
func (b *queueOps) OpenQueue(ctx context.Context, name, topic string, start record.Position) (Queue, error) {
	t, err := b.topicForWorker(ctx, name, topic)
	if err != nil {
		return Queue{}, err
	}
	q, err := b.startQueue(ctx, name, t, start, byUs)
	if err != nil {
		return Queue{}, err
	}
	return Queue{Name: name, Topic: topic, ID: q.ref.Incarnation}, nil
}

func (b *queueOps) topicForWorker(ctx context.Context, name, topic string) (*meta.Topic, error) {
	if err := b.Authorize(ctx, acl.Read, acl.Group(name)); err != nil {
		return nil, err
	}
	return b.topicFor(ctx, acl.Read, topic)
}

// maker says who makes a queue that does not exist, which decides some of its defaults.
type maker uint8

const (
	byNobody maker = iota
	byKafka
	byUs
)

// startQueue returns a queue on a topic, and adds the topic to it if need be.
func (b *queueOps) startQueue(ctx context.Context, name string, t *meta.Topic, start record.Position, by maker) (queueOn, error) {
	if err := group.CheckName(name); err != nil {
		return queueOn{}, err
	}
	// The settings and the partitions that count are those from before this call, on any node.
	v, err := b.FreshView(ctx)
	if err = cmp.Or(err, shard.Require(b.Rules(), shard.Rules2, "a queue")); err != nil {
		return queueOn{}, err
	}
	if v.Removed(t.Partitions[0]) {
		return queueOn{}, node.ErrDeleted(t.Name)
	}
	t = v.Topics.Get(t.Name)
	native := by == byUs
	switch known, err := b.queueRecord(ctx, name); {
	case err == nil:
		if entry, ok := known.Topic(t.Partitions[0]); ok {
			q := queueOnTopic(known, entry)
			b.fixLatest(ctx, q, t)
			return q, nil
		}
		native = known.Native
	case !errors.Is(err, fault.UnknownQueue) || by == byNobody:
		return queueOn{}, err
	}
	if start.Kind == record.PositionOffset {
		if _, err := b.queueTargets(ctx, PartitionsOf(t), start, true); err != nil {
			return queueOn{}, err
		}
	}
	entry := group.QueueTopic{
		Name: t.Name, ID: group.TopicID(t.ID), First: t.Partitions[0], Partitions: int32(len(t.Partitions)),
		Start: startOf(start, b.queueSettings(v, name, native).Reset),
	}
	made, err := group.OpenQueue.Call(ctx, b.router, v.GroupShard(name), &group.OpenQueueRequest{Group: name, Topics: []group.QueueTopic{entry}, Create: by != byNobody, Native: native})
	if err != nil {
		return queueOn{}, err
	}
	entry, _ = made.Topic(entry.First)
	q := queueOnTopic(made, entry)
	return q, fanout.Each(ctx, PartitionsOf(t), func(ctx context.Context, _ int, p Partition) error {
		if start.Kind == record.PositionOffset {
			return b.openAt(ctx, q, p, start.Value)
		}
		return b.openIn(ctx, q, p)
	})
}

// startOf returns a QueueTopic's Start. That cannot be an offset, so one is recorded as the earliest, which skips nothing.
func startOf(start record.Position, reset settings.Reset) int64 {
	unset := start.Kind == record.PositionUnset
	if unset && reset.ByDuration {
		start, unset = record.AtTime(time.Now().Add(-reset.Ago)), false
	}
	switch {
	case start.Kind == record.PositionLatest, unset && !reset.Earliest:
		return queue.Latest
	case start.Kind == record.PositionTime && start.Value > 0:
		return time.Unix(0, start.Value).UnixMilli()
	}
	return queue.Earliest
}

// fixLatest finishes the start of a queue that begins at the end, in case whoever made it has not.
// Otherwise a record appended after this call could be skipped. A partition that has no leader is left for later.
func (b *queueOps) fixLatest(ctx context.Context, q queueOn, t *meta.Topic) {
	if q.topic.Start != queue.Latest {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, statesTimeout)
	defer cancel()
	_ = fanout.Each(ctx, PartitionsOf(t), func(ctx context.Context, _ int, p Partition) error {
		_, err := askQueue(ctx, b, b.router, q, p, queue.Await, &queue.AwaitRequest{Queue: q.ref})
		return err
	})
}

// openIn starts a queue in a partition, or else gives it the newest settings.
func (b *queueOps) openIn(ctx context.Context, q queueOn, p Partition) error {
	start := q.topic.Start
	if p.Index >= q.topic.Partitions { // All that it holds came after the queue.
		start = queue.Earliest
	} else if start >= 0 {
		at, err := partition.Locate.Call(ctx, b.router, p.Shard, locateRequest(record.AtTime(time.UnixMilli(start)), false))
		if err != nil {
			return b.node.Explain(p, err)
		}
		start = at.Offset
	}
	return b.openAt(ctx, q, p, start)
}

func (b *queueOps) openAt(ctx context.Context, q queueOn, p Partition, start int64) error {
	_, err := queue.Open.Call(ctx, b.router, p.Shard, &queue.OpenRequest{Queue: q.ref, Policy: b.policyOf(b.View(), q), Start: start})
	return b.node.Explain(p, err)
}

// joinPartition starts a queue in a partition that does not have it, unless that is because it has been deleted.
func (b *queueOps) joinPartition(ctx context.Context, q queueOn, p Partition) error {
	err := b.checkQueue(ctx, q)
	if err == nil {
		err = b.openIn(ctx, q, p)
	}
	if errors.Is(err, fault.UnknownQueue) {
		b.live.forget(q)
	}
	return err
}

// askQueue sends a message to a queue in a partition, and starts the queue there if need be. It checks no rights.
func askQueue[Req, Reply any](ctx context.Context, b *queueOps, via shard.Router, q queueOn, p Partition, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	reply, err := m.Call(ctx, via, p.Shard, req)
	if errors.Is(err, fault.UnknownQueue) {
		if err = b.joinPartition(ctx, q, p); err == nil {
			reply, err = m.Call(ctx, via, p.Shard, req)
		}
	}
	return reply, b.node.Explain(p, err)
}
