package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"runtime"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Topic returns the topic of a name, to a caller who may describe it.
func (b *Broker) Topic(ctx context.Context, name string) (*meta.Topic, error) {
	return b.topicFor(ctx, acl.Describe, name)
}

// topicFor checks the right before it looks, so that a refusal says nothing of what exists.
func (b *Broker) topicFor(ctx context.Context, op acl.Operation, name string) (*meta.Topic, error) {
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
func (b *Broker) Topics(ctx context.Context) ([]*meta.Topic, error) {
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(v.SortedTopics(), func(t *meta.Topic) bool {
		return b.Authorize(ctx, acl.Describe, acl.Topic(t.Name)) != nil
	}), nil
}

// TopicOrCreate is Topic, but creates a missing one where auto.create.topics.enable allows.
func (b *Broker) TopicOrCreate(ctx context.Context, name string) (*meta.Topic, error) {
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

// Default, as a number of partitions or replicas, asks for the node's.
const Default = -1

// NewTopic describes a topic to create.
type NewTopic struct {
	Name       string
	Partitions int32 // or Default
	Replicas   int   // or Default
	// Assignment, if set, lists each partition's replicas in place of the two numbers.
	Assignment [][]shard.NodeID
	Settings   settings.Values
	DryRun     bool
}

// CreateTopic returns once every partition can take writes. The View is one that has the topic.
func (b *Broker) CreateTopic(ctx context.Context, n NewTopic) (*meta.Topic, *meta.View, error) {
	if b.Authorize(ctx, acl.Create, acl.Cluster) != nil {
		if err := b.Authorize(ctx, acl.Create, acl.Topic(n.Name)); err != nil {
			return nil, nil, err
		}
	}
	req := &meta.CreateTopicRequest{
		Name: n.Name, ID: newUUID(), Replicas: n.Replicas, Settings: n.Settings,
		Growth:   meta.Growth{Partitions: n.Partitions, Limit: b.Settings().PartitionsMax, Down: b.node.DownNodes()},
		FoldCase: runtime.GOOS == "darwin" || runtime.GOOS == "windows",
	}
	switch {
	case len(n.Assignment) > 0:
		req.Growth.Partitions, req.Growth.Assignment = int32(len(n.Assignment)), n.Assignment
	case n.Partitions == Default:
		req.Growth.Partitions = b.Settings().NumPartitions
	}
	if n.Replicas == Default {
		req.Replicas = b.Settings().DefaultReplicationFactor
	}
	// What is plainly wrong is refused before it is written to the journal.
	if err := meta.CheckTopicName(n.Name); err != nil {
		return nil, nil, err
	}
	overrides, err := settings.CanonicalTopic(n.Settings)
	if err != nil {
		return nil, nil, err
	}
	replicas := req.Replicas
	if len(n.Assignment) > 0 {
		replicas = len(n.Assignment[0])
	}
	given := b.View().Given(overrides)
	if err := cmp.Or(b.node.CheckPromises(nil, given, replicas), settings.CheckQuota(nil, overrides, given)); err != nil {
		return nil, nil, err
	}
	return changeTopic(ctx, b, meta.CreateTopic, req, req.ID, n.DryRun)
}

// changeTopic runs a command on one topic, and waits until its partitions have the result.
func changeTopic[Req any](ctx context.Context, b *Broker, c meta.Command[Req], req *Req, id meta.UUID, dryRun bool) (*meta.Topic, *meta.View, error) {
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

// DeleteTopic returns once the topic is gone for good, and its files have left this node.
func (b *Broker) DeleteTopic(ctx context.Context, t *meta.Topic) error {
	if err := b.Authorize(ctx, acl.Delete, acl.Topic(t.Name)); err != nil {
		return err
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return err
	}
	if !b.node.SettingsIn(v).DeleteTopicEnable {
		return fault.New(fault.DeletionDisabled, "topics cannot be deleted while delete.topic.enable is false")
	}
	_, err = node.Change(ctx, b.node, meta.DeleteTopic, &meta.TopicRef{ID: t.ID}, false)
	if err == nil {
		b.node.DropPositions(ctx, t)
	}
	return err
}

// AddPartitions raises a topic's partitions to total. assignment, if set, lists the
// replicas of each new one.
func (b *Broker) AddPartitions(ctx context.Context, name string, total int32, assignment [][]shard.NodeID, dryRun bool) (*meta.Topic, error) {
	t, err := b.topicFor(ctx, acl.Alter, name)
	if err != nil {
		return nil, err
	}
	growth := meta.Growth{Partitions: total, Assignment: assignment, Limit: b.Settings().PartitionsMax, Down: b.node.DownNodes()}
	t, _, err = changeTopic(ctx, b, meta.AddPartitions, &meta.AddPartitionsRequest{ID: t.ID, Growth: growth}, t.ID, dryRun)
	return t, err
}
