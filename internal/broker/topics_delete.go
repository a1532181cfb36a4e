package broker

import (
	"context"
	"sync"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// DeleteTopic returns once the topic is gone for good, and its files have left this node.
func (b *topicOps) DeleteTopic(ctx context.Context, t *meta.Topic) error {
	return b.DeleteTopics(ctx, []*meta.Topic{t})[0]
}

// DeleteTopics is DeleteTopic for several topics in one change. It returns each one's own error.
func (b *topicOps) DeleteTopics(ctx context.Context, topics []*meta.Topic) []error {
	errs := make([]error, len(topics))
	enabled := sync.OnceValue(func() error { return b.checkDeletionEnabled(ctx) })
	var refs []meta.TopicRef
	var positions []int // of each ref among topics
	for i, t := range topics {
		if errs[i] = b.Authorize(ctx, acl.Delete, acl.Topic(t.Name)); errs[i] == nil {
			errs[i] = enabled()
		}
		if errs[i] == nil {
			refs, positions = append(refs, meta.TopicRef{ID: t.ID}), append(positions, i)
		}
	}
	_, failures := node.ChangeEach(ctx, b.node, meta.DeleteTopics, meta.DeleteTopic, refs, false)
	var partitions []shard.ID
	for k, i := range positions {
		if errs[i] = failures[k]; errs[i] == nil {
			partitions = append(partitions, topics[i].Partitions...)
		}
	}
	if len(partitions) > 0 {
		b.node.DropPositions(ctx, partitions)
	}
	return errs
}

func (b *topicOps) checkDeletionEnabled(ctx context.Context) error {
	v, err := b.FreshView(ctx)
	if err == nil && !b.node.SettingsIn(v).DeleteTopicEnable {
		return fault.New(fault.DeletionDisabled, "topics cannot be deleted while delete.topic.enable is false")
	}
	return err
}
