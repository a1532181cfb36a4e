package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Topic returns the topic of a name, to a caller who may describe it.
func (b *topicOps) Topic(ctx context.Context, name string) (*meta.Topic, error) {
	return b.topicFor(ctx, acl.Describe, name)
}

// topicFor checks the right before it looks, so that a refusal says nothing of what exists.
func (b *topicOps) topicFor(ctx context.Context, op acl.Operation, name string) (*meta.Topic, error) {
	if err := b.Authorize(ctx, op, acl.Topic(name)); err != nil {
		return nil, err
	}
	if t := b.View().Topics.Get(name); t != nil && b.life.Err() == nil {
		return t, nil
	}
	if err := meta.CheckTopicName(name); err != nil {
		return nil, err
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	return v.Topic(name)
}

// Topics returns the topics that the caller may describe, in order of name.
func (b *topicOps) Topics(ctx context.Context) ([]*meta.Topic, error) {
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(v.SortedTopics(), func(t *meta.Topic) bool {
		return b.Authorize(ctx, acl.Describe, acl.Topic(t.Name)) != nil
	}), nil
}

// TopicOrCreate is Topic, but creates a missing one where auto.create.topics.enable allows.
func (b *topicOps) TopicOrCreate(ctx context.Context, name string) (*meta.Topic, error) {
	t, err := b.Topic(ctx, name)
	if !errors.Is(err, fault.UnknownTopic) || !b.Settings().AutoCreateTopics {
		return t, err
	}
	t, _, err = b.CreateTopic(ctx, NewTopic{Name: name, Partitions: Default, Replicas: Default})
	if errors.Is(err, fault.TopicExists) {
		return b.Topic(ctx, name)
	}
	return t, err
}

// changeTopic runs a command on one topic, and waits until its partitions have the result.
func changeTopic[Req any](ctx context.Context, b *topicOps, c meta.Command[Req], req *Req, id meta.UUID, dryRun bool) (*meta.Topic, *meta.View, error) {
	v, err := node.Change(ctx, b.node, c, req, dryRun)
	if err != nil {
		return nil, nil, err
	}
	t, err := v.TopicByID(id)
	if err == nil && !dryRun {
		err = b.node.AwaitConfigured(ctx, v, t)
	}
	return t, v, err
}

// newUUID avoids the spellings that Kafka's tools would take for a flag.
func newUUID() (id meta.UUID) {
	for id == (meta.UUID{}) || id.String()[0] == '-' {
		_, _ = rand.Read(id[:]) // It never fails.
	}
	return id
}

// AddPartitions raises a topic's partitions to total. assignment, if set, lists the
// replicas of each new one.
func (b *topicOps) AddPartitions(ctx context.Context, name string, total int32, assignment [][]shard.NodeID, dryRun bool) (*meta.Topic, error) {
	t, err := b.topicFor(ctx, acl.Alter, name)
	if err != nil {
		return nil, err
	}
	growth := meta.Growth{Partitions: total, Assignment: assignment, Limit: b.Settings().PartitionsMax, Down: b.node.DownNodes()}
	grown, _, err := changeTopic(ctx, b, meta.AddPartitions, &meta.AddPartitionsRequest{ID: t.ID, Growth: growth}, t.ID, dryRun)
	if grown == nil || dryRun {
		return grown, err
	}
	all, had := PartitionsOf(grown), len(t.Partitions)
	// Where retention waits for no cursor, a failure only leaves their lags short until they read.
	if err := b.extendCursors(ctx, all[:had], all[had:]); err != nil && grown.Settings.RetentionCursors != settings.CursorsIgnore {
		return nil, fault.New(fault.Internal, "topic %q has its new partitions, but retention may not wait for its cursors there; seek each to earliest in partitions %d to %d: %v",
			name, had, len(all)-1, err)
	}
	return grown, err
}

// TopicWithID returns the topic of a name, which must have the ID if that is not empty.
func (b *topicOps) TopicWithID(ctx context.Context, name, id string) (*meta.Topic, error) {
	t, err := b.Topic(ctx, name)
	if err != nil || id == "" || t.ID.String() == id {
		return t, err
	}
	v, err := b.FreshView(ctx) // The caller may have heard of a newer topic than this node has.
	if err != nil {
		return nil, err
	}
	if t = v.Topics.Get(name); t == nil || t.ID.String() != id {
		return nil, fault.New(fault.UnknownTopic, "topic %q has been deleted, and its offsets mean nothing in a later topic of that name", name)
	}
	return t, nil
}
