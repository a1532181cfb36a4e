package rpc

import (
	"cmp"
	"context"
	"fmt"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/security/acl"
)

type topicService struct{ b *broker.Broker }

func (s topicService) topicMessage(ctx context.Context, t *meta.Topic) *oncelogv1.Topic {
	m := &oncelogv1.Topic{Name: t.Name, Id: t.ID.String(), Partitions: int32(len(t.Partitions))}
	if s.b.Authorize(ctx, acl.DescribeConfigs, acl.Topic(t.Name)) == nil {
		m.Settings = t.Overrides
	}
	if placement := s.b.View().Shards.Get(t.Partitions[0]); placement != nil {
		m.Replicas = int32(len(placement.Goal()))
	}
	return m
}

func (s topicService) CreateTopic(ctx context.Context, req *oncelogv1.CreateTopicRequest) (*oncelogv1.CreateTopicResponse, error) {
	t, _, err := s.b.CreateTopic(ctx, broker.NewTopic{
		Name: req.Name, Settings: req.Settings,
		Partitions: cmp.Or(req.Partitions, broker.Default), Replicas: int(cmp.Or(req.Replicas, broker.Default)),
	})
	if err != nil {
		return nil, err
	}
	return &oncelogv1.CreateTopicResponse{Topic: s.topicMessage(ctx, t)}, nil
}

func (s topicService) ListTopics(ctx context.Context, _ *oncelogv1.ListTopicsRequest) (*oncelogv1.ListTopicsResponse, error) {
	topics, err := s.b.Topics(ctx)
	res := &oncelogv1.ListTopicsResponse{}
	for _, t := range topics {
		res.Topics = append(res.Topics, s.topicMessage(ctx, t))
	}
	return res, err
}

func (s topicService) DescribeTopic(ctx context.Context, req *oncelogv1.DescribeTopicRequest) (*oncelogv1.DescribeTopicResponse, error) {
	t, err := findTopic(ctx, s.b, req.Name, req.TopicId)
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.DescribeTopicResponse{Topic: s.topicMessage(ctx, t), EffectiveSettings: map[string]string{}}
	if req.WithSettings {
		all, err := s.b.TopicSettings(ctx, t.Name)
		if err != nil {
			return nil, err
		}
		for _, setting := range all {
			res.EffectiveSettings[setting.Name] = setting.Value
		}
	}
	if req.WithPartitions {
		partitions := broker.PartitionsOf(t)
		for i, d := range s.b.DescribeEach(ctx, partitions) {
			res.Partitions = append(res.Partitions, partitionMessage(s.b, partitions[i], &d))
		}
	}
	return res, nil
}

func partitionMessage(b *broker.Broker, p broker.Partition, d *broker.PartitionState) *oncelogv1.Partition {
	stats := &d.Stats
	leader := b.Leader(p.Shard)
	m := &oncelogv1.Partition{
		Partition: p.Index, Start: stats.Ends.Start, End: stats.Ends.High, Bytes: stats.Bytes,
		Leader: int32(leader.Node), InSync: nodeNumbers(leader.InSync), RecordsWithoutId: stats.EverWithoutID,
	}
	if d.Err != nil {
		m.Error = protoconv.Text(d.Err.Error())
	}
	if d.Slowest != nil && d.HeldBytes > 0 {
		m.HeldBy, m.HeldFrom, m.HeldBytes = protoconv.Text(d.Slowest.Name), d.Slowest.Offset, d.HeldBytes
	}
	if placement := b.View().Shards.Get(p.Shard); placement != nil {
		m.Replicas = nodeNumbers(placement.Replicas)
	}
	return m
}

func (s topicService) AlterTopic(ctx context.Context, req *oncelogv1.AlterTopicRequest) (*oncelogv1.AlterTopicResponse, error) {
	changes := settingChanges(req.Set, req.Unset)
	if len(changes) == 0 && req.Partitions == 0 {
		return nil, fault.New(fault.InvalidRequest, "there is nothing to change: give settings or a number of partitions")
	}
	t, err := findTopic(ctx, s.b, req.Name, req.TopicId)
	if err == nil && req.Partitions != 0 && len(changes) > 0 {
		// Partitions cannot be taken back, so bad settings are found first.
		_, err = s.b.AlterTopic(ctx, req.Name, broker.Alteration{Changes: changes, DryRun: true})
	}
	if err == nil && req.Partitions != 0 {
		t, err = s.b.AddPartitions(ctx, req.Name, req.Partitions, nil, false)
	}
	if err == nil && len(changes) > 0 {
		t, err = s.b.AlterTopic(ctx, req.Name, broker.Alteration{Changes: changes})
	}
	if err != nil {
		return nil, err
	}
	return &oncelogv1.AlterTopicResponse{Topic: s.topicMessage(ctx, t)}, nil
}

func (s topicService) DeleteTopic(ctx context.Context, req *oncelogv1.DeleteTopicRequest) (*oncelogv1.DeleteTopicResponse, error) {
	t, err := findTopic(ctx, s.b, req.Name, req.TopicId)
	if err == nil {
		err = s.b.DeleteTopic(ctx, t)
	}
	return &oncelogv1.DeleteTopicResponse{}, err
}

func (s topicService) TruncateTopic(ctx context.Context, req *oncelogv1.TruncateTopicRequest) (*oncelogv1.TruncateTopicResponse, error) {
	before, err := parsePosition(req.Before)
	if err != nil {
		return nil, err
	}
	t, err := findTopic(ctx, s.b, req.Name, req.TopicId)
	if err != nil {
		return nil, err
	}
	partitions := broker.PartitionsOf(t)
	if req.Partition != nil {
		p, err := broker.PartitionOf(t, *req.Partition)
		if err != nil {
			return nil, err
		}
		partitions = []broker.Partition{p}
	}
	if !req.DryRun && len(partitions) > 1 {
		// An offset that is past the end of one partition deletes from none.
		if _, err := s.truncate(ctx, partitions, before, true); err != nil {
			return nil, err
		}
	}
	return s.truncate(ctx, partitions, before, req.DryRun)
}

func (s topicService) truncate(ctx context.Context, partitions []broker.Partition, before record.Position, dryRun bool) (*oncelogv1.TruncateTopicResponse, error) {
	res := &oncelogv1.TruncateTopicResponse{}
	for _, p := range partitions {
		trim, err := s.b.Truncate(ctx, p, before, dryRun)
		if err != nil && !dryRun && len(res.Partitions) > 0 {
			err = fmt.Errorf("%w (the partitions below %d were truncated)", err, p.Index)
		}
		if err != nil {
			return nil, err
		}
		res.Partitions = append(res.Partitions, &oncelogv1.Truncation{Partition: p.Index, OldStart: trim.From, NewStart: trim.Start, Bytes: trim.Bytes})
	}
	return res, nil
}

func (s topicService) TrimPartition(ctx context.Context, req *oncelogv1.TrimPartitionRequest) (*oncelogv1.TrimPartitionResponse, error) {
	p, err := findPartition(ctx, s.b, req)
	if err != nil {
		return nil, err
	}
	trim, err := s.b.Trim(ctx, p, false)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.TrimPartitionResponse{
		Trimmed: trim.Start > trim.From, Start: trim.Start, StartTime: protoconv.FromTime(trim.FirstTime), Bytes: trim.Bytes, HeldBy: protoconv.Text(trim.HeldBy),
	}, nil
}
