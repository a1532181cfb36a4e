package rpc

import (
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func (s consoleService) GetIntake(ctx context.Context, req *oncelogv1.GetIntakeRequest) (*oncelogv1.GetIntakeResponse, error) {
	t, err := findTopic(ctx, s.b, req.Topic, req.TopicId)
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.GetIntakeResponse{Deduplicates: t.Settings.DedupWindowMs > 0}
	if res.Deduplicates && s.b.Authorize(ctx, acl.DescribeConfigs, acl.Topic(t.Name)) == nil {
		res.WindowMs, res.IdSource = t.Settings.DedupWindowMs, protoconv.Text(t.Settings.DedupSource().String())
	}
	for _, g := range s.b.PartitionStates(ctx, broker.PartitionsOf(t), partition.DescribeRequest{}) {
		res.Ids += g.Stats.IDs.IDs
		res.Duplicates += g.Stats.Duplicates
		res.RecordsWithoutId += g.Stats.EverWithoutID
		if g.Err != nil {
			res.UnknownPartitions++
		}
	}
	if !s.b.MayDescribe(ctx, acl.Cluster) {
		return res, nil
	}
	refusals, err := s.b.TopicRefusals(ctx, t.Name)
	if err != nil {
		res.RefusalsError = protoconv.Text(err.Error())
	}
	res.Refusals = refusalMessages(refusals)
	return res, nil
}
