package broker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// AlterQueue changes a queue's settings. The queue need not exist yet. It refuses
// more than AlterGroup does, which takes whatever Kafka takes.
func (b *queueOps) AlterQueue(ctx context.Context, name string, a Alteration) error {
	v, err := b.viewForGroup(ctx, acl.AlterConfigs, name)
	if err != nil {
		return err
	}
	for _, c := range a.Changes {
		if _, err := settings.GroupInfo(c.Name); err != nil {
			return err
		}
		if !settings.OfQueues(c.Name) {
			return fault.New(fault.InvalidSetting, "%s is a setting of consumer groups, not of queues", c.Name)
		}
		if c.Name == settings.DeadLetterTopic && c.Op == meta.Set && c.Value != "" {
			if err := cmp.Or(meta.CheckTopicName(c.Value), b.Settings().CheckDeadLetterName(c.Value)); err != nil {
				return err
			}
		}
	}
	switch _, err := group.Describe.Call(ctx, b.router, v.GroupShard(name), &group.Name{Group: name}); {
	case err == nil:
		return fault.New(fault.WrongGroupKind, "%q is a cursor or consumer group, not a queue", name)
	case !errors.Is(err, fault.UnknownGroup) && !errors.Is(err, fault.WrongGroupKind):
		return err
	}
	return b.AlterGroup(ctx, name, a)
}

// spreadPolicy gives a queue's partitions its newest settings, which bear on leases that time out with no
// worker there. One that does not answer gets them with the next request for jobs.
func (b *queueOps) spreadPolicy(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, countsTimeout)
	defer cancel()
	q, err := b.queueRecord(ctx, name)
	if err != nil {
		return
	}
	_ = fanout.Each(ctx, partsOf(b.View(), q), func(ctx context.Context, _ int, part queuePart) error {
		return b.openIn(ctx, part.queueOn, part.partition)
	})
}

func partsOf(v *meta.View, q *group.Queue) (parts []queuePart) {
	for _, entry := range q.Topics {
		parts = append(parts, queueOnTopic(q, entry).partsIn(v)...)
	}
	return parts
}

// partsInScope returns the partitions that a scope names, in order, to a caller who may work on them.
func (b *queueOps) partsInScope(ctx context.Context, in QueueScope) (*group.Queue, []queuePart, error) {
	if in.Topic != "" {
		if _, err := b.topicForWorker(ctx, in.Name, in.Topic); err != nil {
			return nil, nil, err
		}
	}
	q, v, err := b.queueFor(ctx, acl.Read, in.Name)
	if err != nil {
		return nil, nil, err
	}
	topics := slices.DeleteFunc(b.topicsOf(ctx, v, q), func(on queueOn) bool { return in.Topic != "" && on.topic.Name != in.Topic })
	switch {
	case in.Topic != "" && len(topics) == 0:
		return q, nil, fault.New(fault.UnknownQueue, "queue %q has not started on topic %q", in.Name, in.Topic)
	case in.Partition != nil && len(topics) != 1:
		return q, nil, fault.New(fault.InvalidRequest, "queue %q has %d topics, so a partition needs its topic", in.Name, len(topics))
	}
	var parts []queuePart
	for _, on := range topics {
		partitions, err := in.partitionsOf(on.topicIn(v))
		if err = cmp.Or(b.Authorize(ctx, acl.Read, acl.Topic(on.topic.Name)), err); err != nil {
			return q, nil, err
		}
		for _, p := range partitions {
			parts = append(parts, queuePart{on, p})
		}
	}
	return q, parts, nil
}

func (in QueueScope) partitionsOf(t *meta.Topic) ([]Partition, error) {
	if in.Partition == nil {
		return PartitionsOf(t), nil
	}
	p, err := PartitionOf(t, *in.Partition)
	return []Partition{p}, err
}

// SeekQueue makes a queue go on from a position. It ends every lease, and forgets attempts and the dead records
// from there on. A topic that is new to the queue is added, and its From is -1. With dryRun it changes nothing.
// A queue that has Kafka members is refused.
func (b *queueOps) SeekQueue(ctx context.Context, in QueueScope, to record.Position, dryRun bool) ([]QueueMove, error) {
	if to.Kind == record.PositionUnset {
		return nil, fault.New(fault.InvalidRequest, "seeking needs a position: earliest, latest, an offset or a time")
	}
	q, parts, err := b.partsInScope(ctx, in)
	if errors.Is(err, fault.UnknownQueue) && in.Topic != "" && checkNoMembers(q) == nil {
		return b.seekNew(ctx, in, to, dryRun)
	}
	if err = cmp.Or(checkNoMembers(q), err); err != nil || len(parts) == 0 {
		return nil, err
	}
	partitions := make([]Partition, len(parts))
	for i, part := range parts {
		partitions[i] = part.partition
	}
	moves, err := b.queueTargets(ctx, partitions, to, b.policyOf(b.View(), parts[0].queueOn).Uncommitted)
	if err != nil {
		return nil, err
	}
	// Every partition answers before any moves, so that one with no leader does not leave the seek half done.
	err = fanout.Each(ctx, parts, func(ctx context.Context, i int, part queuePart) error {
		now := b.countPart(ctx, part)
		moves[i].From = now.Start
		return now.Err
	})
	if err != nil || dryRun {
		return moves, err
	}
	return moves, fanout.Each(ctx, parts, func(ctx context.Context, i int, part queuePart) error {
		return b.seekPart(ctx, part, moves[i].To)
	})
}

func checkNoMembers(q *group.Queue) error {
	if q != nil && len(q.Membership.Members) > 0 {
		return fault.New(fault.GroupNotEmpty, "queue %q has %d live Kafka member(s); stop them first", q.Name, len(q.Membership.Members))
	}
	return nil
}

// seekNew is SeekQueue for a topic that is new to the queue.
func (b *queueOps) seekNew(ctx context.Context, in QueueScope, to record.Position, dryRun bool) ([]QueueMove, error) {
	t, err := b.Topic(ctx, in.Topic)
	if err != nil {
		return nil, err
	}
	partitions, err := in.partitionsOf(t)
	if err != nil {
		return nil, err
	}
	moves, err := b.queueTargets(ctx, partitions, to, false)
	if err != nil || dryRun {
		return moves, err
	}
	q, err := b.startQueue(ctx, in.Name, t, record.Position{}, byUs)
	if err != nil {
		return nil, err
	}
	return moves, fanout.Each(ctx, moves, func(ctx context.Context, _ int, m QueueMove) error {
		return b.seekPart(ctx, queuePart{q, m.Partition}, m.To)
	})
}

func (b *queueOps) seekPart(ctx context.Context, part queuePart, offset int64) error {
	_, err := askQueue(ctx, b, b.router, part.queueOn, part.partition, queue.Seek, &queue.SeekRequest{Queue: part.ref, Start: offset, Token: rand.Uint64()})
	return err
}

// queueTargets returns where a position lies in each partition.
func (b *queueOps) queueTargets(ctx context.Context, partitions []Partition, to record.Position, uncommitted bool) ([]QueueMove, error) {
	if to.Kind == record.PositionOffset && len(partitions) > 1 {
		return nil, fault.New(fault.InvalidRequest, "an offset belongs to one partition, and this names %d", len(partitions))
	}
	moves := make([]QueueMove, len(partitions))
	return moves, fanout.Each(ctx, partitions, func(ctx context.Context, i int, p Partition) error {
		at, err := b.Locate(ctx, p, to, uncommitted)
		if err != nil {
			return err
		}
		if to.Kind == record.PositionOffset && (at.Offset < 0 || at.Ends.Missed(at.Offset) > 0 || at.Offset > at.Ends.Next) {
			return fault.New(fault.OffsetOutOfRange, "%s has offsets %d to %d, so a queue cannot start at %d", p, at.Ends.Start, at.Ends.High, at.Offset)
		}
		moves[i] = QueueMove{Partition: p, From: -1, To: at.Offset}
		return nil
	})
}

// DeleteQueue removes a queue and its settings, or with topic only its state in that topic.
// A queue that has Kafka members is refused.
func (b *queueOps) DeleteQueue(ctx context.Context, name, topic string) error {
	err := b.DeleteQueueState(ctx, name, topic)
	if topic != "" || err != nil && !errors.Is(err, fault.UnknownQueue) {
		return err
	}
	v, viewErr := b.FreshView(ctx)
	if viewErr != nil {
		return viewErr
	}
	req := &meta.GroupAlteration{Group: name}
	for _, setting := range slices.Sorted(maps.Keys(v.GroupSettings[name])) {
		if settings.OfQueues(setting) {
			req.Changes = append(req.Changes, meta.Change{Name: setting, Op: meta.Unset})
		}
	}
	if len(req.Changes) == 0 {
		return err
	}
	return node.Command(ctx, b.node, meta.AlterGroup, req)
}

// DeleteQueueState is DeleteQueue, but keeps the settings, as Kafka does.
func (b *queueOps) DeleteQueueState(ctx context.Context, name, topic string) error {
	q, v, err := b.queueFor(ctx, acl.Delete, name)
	if err != nil {
		return err
	}
	req := &group.DeleteQueueRequest{Group: name, Whole: topic == ""}
	if topic != "" {
		t, err := b.topicFor(ctx, acl.Read, topic)
		if err == nil {
			_, err = b.findQueue(ctx, name, t)
		}
		if err != nil {
			return err
		}
		req.Topics = t.Partitions[:1]
	}
	gone, err := group.DeleteQueue.Call(ctx, b.router, v.GroupShard(name), req)
	if errors.Is(err, fault.UnknownGroup) && req.Whole { // An earlier copy of the message may have done it.
		gone, err = q, nil
	}
	if err != nil {
		return err
	}
	// The queue is gone, so this goes on without the caller. What it misses, dropOrphans finds.
	cleanup, cancel := context.WithTimeout(b.life, node.Patience)
	defer cancel()
	_ = fanout.Each(cleanup, partsOf(b.View(), gone), func(ctx context.Context, _ int, part queuePart) error {
		b.live.forget(part.queueOn)
		_, err := queue.Drop.Call(ctx, b.router, part.partition.Shard, &part.ref)
		return err
	})
	return nil
}
