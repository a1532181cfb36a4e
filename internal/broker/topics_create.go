package broker

import (
	"cmp"
	"context"
	"runtime"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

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
	DryRun     bool // for CreateTopic
}

// CreateTopic returns once every partition can take writes. The View is one that has the topic.
func (b *topicOps) CreateTopic(ctx context.Context, n NewTopic) (*meta.Topic, *meta.View, error) {
	created, v, errs := b.CreateTopics(ctx, []NewTopic{n}, n.DryRun)
	return created[0], v, errs[0]
}

// CreateTopics is CreateTopic for several topics in one change. It returns each one, or its own error.
func (b *topicOps) CreateTopics(ctx context.Context, topics []NewTopic, dryRun bool) ([]*meta.Topic, *meta.View, []error) {
	created, errs := make([]*meta.Topic, len(topics)), make([]error, len(topics))
	var reqs []meta.CreateTopicRequest
	var positions []int // of each request among topics
	for i, n := range topics {
		var req *meta.CreateTopicRequest
		if req, errs[i] = b.createRequest(ctx, n); errs[i] == nil {
			reqs, positions = append(reqs, *req), append(positions, i)
		}
	}
	v, refusals := node.ChangeEach(ctx, b.node, meta.CreateTopics, meta.CreateTopic, reqs, dryRun)
	_ = fanout.Each(ctx, positions, func(ctx context.Context, k, i int) error { // Each topic keeps its own error.
		if errs[i] = refusals[k]; errs[i] == nil {
			created[i], errs[i] = v.TopicByID(reqs[k].ID)
		}
		if errs[i] == nil && !dryRun {
			errs[i] = b.node.AwaitConfigured(ctx, v, created[i])
		}
		return nil
	})
	return created, v, errs
}

// createRequest checks the caller's right to create a topic, and fills in the node's defaults.
func (b *topicOps) createRequest(ctx context.Context, n NewTopic) (*meta.CreateTopicRequest, error) {
	if b.Authorize(ctx, acl.Create, acl.Cluster) != nil {
		if err := b.Authorize(ctx, acl.Create, acl.Topic(n.Name)); err != nil {
			return nil, err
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
		return nil, err
	}
	overrides, err := settings.CanonicalTopic(n.Settings)
	if err != nil {
		return nil, err
	}
	if err := meta.RequireRules(b.router.Rules(), meta.Changes(overrides)); err != nil {
		return nil, err
	}
	replicas := req.Replicas
	if len(n.Assignment) > 0 {
		replicas = len(n.Assignment[0])
	}
	given := b.View().Given(overrides)
	if err := cmp.Or(b.node.CheckPromises(nil, given, replicas), settings.CheckQuota(nil, overrides, given)); err != nil {
		return nil, err
	}
	return req, nil
}
