package rpc

import (
	"context"
	"slices"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/protoconv"
)

func (s queueService) ListQueues(ctx context.Context, req *oncelogv1.ListQueuesRequest) (*oncelogv1.ListQueuesResponse, error) {
	all, err := s.b.Queues(ctx)
	if err == nil && req.Topic != "" {
		_, err = s.b.Topic(ctx, req.Topic)
	}
	if err != nil {
		return nil, err
	}
	res := new(oncelogv1.ListQueuesResponse)
	for i := range all {
		if req.Topic == "" || slices.ContainsFunc(all[i].Topics, func(t broker.QueueTopic) bool { return t.Topic == req.Topic }) {
			res.Queues = append(res.Queues, protoconv.FromQueue(&all[i]))
		}
	}
	return res, nil
}

func (s queueService) DescribeQueue(ctx context.Context, req *oncelogv1.DescribeQueueRequest) (*oncelogv1.DescribeQueueResponse, error) {
	info, err := s.b.DescribeQueue(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.DescribeQueueResponse{Queue: protoconv.FromQueue(info), Settings: map[string]string{}, EffectiveSettings: map[string]string{}}
	for _, setting := range info.Settings {
		value := protoconv.Text(setting.Value)
		if res.EffectiveSettings[setting.Name] = value; setting.Source == meta.SourceGroup {
			res.Settings[setting.Name] = value
		}
	}
	return res, nil
}

func (s queueService) AlterQueue(ctx context.Context, req *oncelogv1.AlterQueueRequest) (*oncelogv1.AlterQueueResponse, error) {
	changes := settingChanges(req.Set, req.Unset)
	if len(changes) == 0 {
		return nil, fault.New(fault.InvalidRequest, "there is nothing to change: give settings")
	}
	return &oncelogv1.AlterQueueResponse{}, s.b.AlterQueue(ctx, req.Name, broker.Alteration{Changes: changes})
}

func (s queueService) SeekQueue(ctx context.Context, req *oncelogv1.SeekQueueRequest) (*oncelogv1.SeekQueueResponse, error) {
	if req.To == "" {
		return nil, fault.New(fault.InvalidRequest, "a seek needs a position to go to")
	}
	to, err := parsePosition(req.To)
	if err != nil {
		return nil, err
	}
	moves, err := s.b.SeekQueue(ctx, protoconv.ToQueueScope(req.Queue), to, req.DryRun)
	res := new(oncelogv1.SeekQueueResponse)
	for _, m := range moves {
		res.Moves = append(res.Moves, &oncelogv1.QueueMove{Topic: m.Partition.Topic, Partition: m.Partition.Index, From: m.From, To: m.To})
	}
	return res, err
}

func (s queueService) DeleteQueue(ctx context.Context, req *oncelogv1.DeleteQueueRequest) (*oncelogv1.DeleteQueueResponse, error) {
	return &oncelogv1.DeleteQueueResponse{}, s.b.DeleteQueue(ctx, req.Name, req.Topic)
}

func (s queueService) ListDeadJobs(ctx context.Context, req *oncelogv1.ListDeadJobsRequest) (*oncelogv1.ListDeadJobsResponse, error) {
	page, err := s.b.DeadJobs(ctx, protoconv.ToQueueScope(req.Queue), req.After, int(req.Limit))
	if err != nil {
		return nil, err
	}
	return protoconv.FromDeadPage(page), nil
}

func (s queueService) RetryDeadJobs(ctx context.Context, req *oncelogv1.RetryDeadJobsRequest) (*oncelogv1.RetryDeadJobsResponse, error) {
	retried, err := s.b.RetryDead(ctx, protoconv.ToQueueScope(req.Queue), req.Offsets)
	return &oncelogv1.RetryDeadJobsResponse{Retried: retried}, err
}

func (s queueService) DiscardDeadJobs(ctx context.Context, req *oncelogv1.DiscardDeadJobsRequest) (*oncelogv1.DiscardDeadJobsResponse, error) {
	discard := s.b.DiscardDead
	if req.DryRun {
		discard = s.b.CountDead
	}
	discarded, err := discard(ctx, protoconv.ToQueueScope(req.Queue), req.Offsets)
	return &oncelogv1.DiscardDeadJobsResponse{Discarded: discarded}, err
}
