package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// previewTimeout bounds a preview. What has not answered by then is reported as a possible loss.
	previewTimeout = 15 * time.Second
	// lossesMax is how many losses a preview spells out. It counts the rest.
	lossesMax = 20
)

// PreviewTopic returns a sentence for each thing that AlterTopic would delete now.
func (b *topicOps) PreviewTopic(ctx context.Context, name string, a Alteration) ([]string, error) {
	_, old, next, err := b.tryTopic(ctx, name, a)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, previewTimeout)
	defer cancel()
	return b.topicLosses(ctx, old, &next.Settings), nil
}

// PreviewDefaults returns a sentence for each thing that AlterDefaults would delete now.
func (b *topicOps) PreviewDefaults(ctx context.Context, a Alteration) ([]string, error) {
	_, old, next, err := b.tryDefaults(ctx, a)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, previewTimeout)
	defer cancel()
	var losses []string
	for _, s := range next.DescribeDefaults() {
		if settings.IsShared(s.Name) && s.Name != settings.DeleteTopicEnable && settings.KeepsLess(s.Name, old.Given(nil), next.Given(nil)) {
			losses = append(losses, fmt.Sprintf("%s falls to %s, and what has been unused for longer is forgotten.", s.Name, s.Value))
		}
	}
	more := 0
	for _, t := range old.SortedTopics() {
		if next.Topics.Get(t.Name) == t {
			continue
		}
		found := b.topicLosses(ctx, t, &next.Topics.Get(t.Name).Settings)
		if len(losses) < lossesMax && b.Authorize(ctx, acl.Describe, acl.Topic(t.Name)) == nil {
			losses = append(losses, found...)
		} else if len(found) > 0 {
			more++
		}
	}
	if more > 0 {
		losses = append(losses, fmt.Sprintf("Topics not named here that lose records or IDs: %d.", more))
	}
	return losses, nil
}

func (b *topicOps) topicLosses(ctx context.Context, t *meta.Topic, next *settings.Topic) (losses []string) {
	say := func(format string, args ...any) {
		losses = append(losses, fmt.Sprintf("Topic %s ", t.Name)+fmt.Sprintf(format, args...)+".")
	}
	old := &t.Settings
	if !next.MayLose(old) && next.RetentionCursors == old.RetentionCursors { // Waiting can wake a quota that evicts.
		return nil
	}
	loss, err := b.measureLoss(ctx, t, next)
	if err != nil {
		say("may lose records or IDs, which could not be counted: %v", err)
		return losses
	}
	if loss.Records > 0 {
		why := ""
		if next.RetentionMs >= 0 && next.RetentionMs != old.RetentionMs {
			why = ", with a retention of " + settings.FormatMillis(next.RetentionMs)
		}
		say("loses %d of its %d records%s", loss.Records, loss.Records+loss.Kept, why)
	}
	switch {
	case loss.Kept == 0 || !next.Compact:
	case !old.Compact:
		say("is compacted: of %d records, only each key's last value stays", loss.Kept)
	case next.MinCompactionLagMs < old.MinCompactionLagMs:
		say("loses overwritten values older than %s", settings.FormatMillis(next.MinCompactionLagMs))
	}
	if loss.Kept > 0 && next.Compact && next.DeleteRetentionMs < old.DeleteRetentionMs {
		say("loses tombstones older than %s", settings.FormatMillis(next.DeleteRetentionMs))
	}
	switch {
	case loss.IDs == 0:
	case next.DedupWindowMs == 0:
		say("forgets all its IDs, about %d", loss.IDs)
	case !next.SameIDs(old):
		say("reads IDs from another place, so retries may no longer match those that it remembers, about %d", loss.IDs)
	default:
		say("forgets the IDs older than %s, of about %d", settings.FormatMillis(next.DedupWindowMs), loss.IDs)
	}
	return losses
}

func (b *topicOps) measureLoss(ctx context.Context, t *meta.Topic, next *settings.Topic) (total partition.Loss, _ error) {
	if err := shard.Require(b.router.Rules(), shard.Rules2, "counting them"); err != nil {
		return total, err
	}
	each := make([]partition.Loss, len(t.Partitions))
	err := fanout.Each(ctx, t.Partitions, func(ctx context.Context, i int, id shard.ID) error {
		loss, err := partition.Preview.Call(ctx, b.router, id, next)
		if err == nil {
			each[i] = *loss
		}
		return err
	})
	for _, loss := range each {
		total.Records, total.Kept, total.IDs = total.Records+loss.Records, total.Kept+loss.Kept, total.IDs+loss.IDs
	}
	return total, err
}
