package rpc

import (
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
)

func (s cursorService) PlanSeek(ctx context.Context, req *oncelogv1.PlanSeekRequest) (*oncelogv1.PlanSeekResponse, error) {
	to, err := parsePosition(req.To)
	if err != nil {
		return nil, err
	}
	t, err := findTopic(ctx, s.b, req.Topic, "")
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
	moves, err := s.b.PlanSeek(ctx, req.Name, partitions, to)
	plan := &oncelogv1.SeekPlan{Name: req.Name, Topic: t.Name, TopicId: t.ID.String()}
	for _, move := range moves {
		plan.Moves = append(plan.Moves, &oncelogv1.CursorMove{Partition: move.Partition.Index, From: move.From, To: move.To})
	}
	return &oncelogv1.PlanSeekResponse{Plan: plan}, err
}

func (s cursorService) ApplySeek(ctx context.Context, req *oncelogv1.ApplySeekRequest) (*oncelogv1.ApplySeekResponse, error) {
	t, err := findTopic(ctx, s.b, req.Plan.GetTopic(), req.Plan.GetTopicId())
	if err != nil {
		return nil, err
	}
	seek := &group.SeekTogetherRequest{Name: req.Plan.GetName(), FromAnywhere: req.FromAnywhere}
	for _, move := range req.Plan.GetMoves() {
		p, err := broker.PartitionOf(t, move.Partition)
		if err != nil {
			return nil, err
		}
		seek.Moves = append(seek.Moves, group.Move{Partition: p, From: move.From, To: move.To})
	}
	return &oncelogv1.ApplySeekResponse{}, s.b.SeekTogether(ctx, seek)
}
