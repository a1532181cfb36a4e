package rpc

import (
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/protoconv"
)

type queueService struct{ b *broker.Broker }

func (s queueService) OpenQueue(ctx context.Context, req *oncelogv1.OpenQueueRequest) (*oncelogv1.OpenQueueResponse, error) {
	start, err := parsePosition(req.Start)
	if err == nil && req.TopicId != "" {
		_, err = findTopic(ctx, s.b, req.Topic, req.TopicId)
	}
	if err != nil {
		return nil, err
	}
	q, err := s.b.OpenQueue(ctx, req.Name, req.Topic, start)
	return &oncelogv1.OpenQueueResponse{QueueId: q.ID}, err
}

func (s queueService) ReceiveJobs(ctx context.Context, req *oncelogv1.ReceiveJobsRequest) (*oncelogv1.ReceiveJobsResponse, error) {
	jobs, err := s.b.Receive(ctx, broker.Queue{Name: req.Name, Topic: req.Topic, ID: req.QueueId},
		broker.ReceiveRequest{Max: int(req.MaxJobs), Wait: protoconv.Millis(req.WaitMs), Lease: protoconv.Millis(req.LeaseMs)})
	if err != nil {
		return nil, err
	}
	return protoconv.FromJobs(jobs), nil
}

func (s queueService) SettleJobs(ctx context.Context, req *oncelogv1.SettleJobsRequest) (*oncelogv1.SettleJobsResponse, error) {
	settlements, err := protoconv.ToSettlements(req.Settlements)
	if err != nil {
		return nil, err
	}
	verdicts, err := s.b.Settle(ctx, req.Name, settlements)
	if err != nil {
		return nil, err
	}
	res := new(oncelogv1.SettleJobsResponse)
	if !req.ListRefusals {
		return res, protoconv.SettleError(verdicts)
	}
	for i, err := range verdicts {
		if err != nil {
			res.Refusals = append(res.Refusals, &oncelogv1.SettleRefusal{Index: int32(i), Code: string(fault.CodeOf(err)), Message: protoconv.Text(err.Error())})
		}
	}
	return res, nil
}
