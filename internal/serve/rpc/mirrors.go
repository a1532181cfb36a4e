package rpc

import (
	"context"

	"connectrpc.com/connect"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/mirror/compare"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/security/quota"
)

// mirrorBytesMax leaves room for a definition at its limit, as JSON.
const mirrorBytesMax = 2 * broker.MirrorBytesMax

type mirrorService struct{ b *broker.Broker }

func newMirror(spec *oncelogv1.MirrorSpec) broker.NewMirror {
	return broker.NewMirror{
		Name: spec.GetName(), Brokers: spec.GetBrokers(), Client: spec.GetClient(),
		Topics: spec.GetTopics(), Settings: spec.GetSettings(), BytesPerSecond: spec.GetThrottleBytes(),
	}
}

func (s mirrorService) CreateMirror(ctx context.Context, req *oncelogv1.CreateMirrorRequest) (*oncelogv1.CreateMirrorResponse, error) {
	status, err := s.b.CreateMirror(ctx, newMirror(req.Spec))
	if err != nil {
		return nil, err
	}
	return &oncelogv1.CreateMirrorResponse{Mirror: mirrorMessage(status, false)}, nil
}

func (s mirrorService) PreviewMirror(ctx context.Context, req *oncelogv1.PreviewMirrorRequest) (*oncelogv1.PreviewMirrorResponse, error) {
	plan, err := compare.Preview(ctx, s.b, newMirror(req.Spec))
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.PreviewMirrorResponse{SourceClusterId: protoconv.Text(plan.ClusterID), Acls: aclMessages(plan.ACLs), Warnings: plan.Warnings, Bytes: plan.Bytes}
	for _, t := range plan.Topics {
		offsets, bytes := compare.Size(&t)
		res.Topics = append(res.Topics, &oncelogv1.PlannedTopic{
			Name: t.Name, Partitions: int32(len(t.Partitions)), Offsets: offsets, Bytes: bytes, Settings: t.Settings, Continued: plan.Continued[t.Name],
		})
	}
	for _, g := range plan.Groups {
		res.Groups = append(res.Groups, &oncelogv1.PlannedGroup{
			Name: protoconv.Text(g.Name), Active: g.Active, Share: g.Share, Positions: int32(len(g.Positions)), Lag: plan.Lag(&g),
		})
	}
	for _, skipped := range plan.Skipped {
		res.NotCopied = append(res.NotCopied, notCopiedMessage(broker.NotCopied(skipped)))
	}
	quotas, err := quota.Table(nil).With(plan.Quotas)
	res.Quotas = quotaMessages(quotas)
	return res, err
}

func (s mirrorService) ListMirrors(ctx context.Context, _ *oncelogv1.ListMirrorsRequest) (*oncelogv1.ListMirrorsResponse, error) {
	all, err := s.b.Mirrors(ctx)
	if err != nil {
		return nil, err
	}
	res := new(oncelogv1.ListMirrorsResponse)
	for _, status := range all {
		res.Mirrors = append(res.Mirrors, mirrorMessage(status, false))
	}
	return res, nil
}

func (s mirrorService) DescribeMirror(ctx context.Context, req *oncelogv1.DescribeMirrorRequest) (*oncelogv1.DescribeMirrorResponse, error) {
	status, err := s.b.MirrorStatus(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.DescribeMirrorResponse{Mirror: mirrorMessage(status, true)}, nil
}

func (s mirrorService) AlterMirror(ctx context.Context, req *oncelogv1.AlterMirrorRequest) (*oncelogv1.AlterMirrorResponse, error) {
	change := broker.MirrorChange{Paused: req.Paused, BytesPerSecond: req.ThrottleBytes, Brokers: req.Brokers, Client: req.Client}
	if req.ClearClient && len(req.Client) == 0 {
		change.Client = meta.ClientProperties{}
	}
	return &oncelogv1.AlterMirrorResponse{}, s.b.AlterMirror(ctx, req.Name, change)
}

func (s mirrorService) DeleteMirror(ctx context.Context, req *oncelogv1.DeleteMirrorRequest) (*oncelogv1.DeleteMirrorResponse, error) {
	left, err := s.b.DeleteMirror(ctx, req.Name)
	return &oncelogv1.DeleteMirrorResponse{NotPromoted: left}, err
}

func (s mirrorService) VerifyMirror(ctx context.Context, req *oncelogv1.VerifyMirrorRequest, stream *connect.ServerStream[oncelogv1.VerifyMirrorResponse]) error {
	result, err := compare.Verify(ctx, s.b, req.Name, req.Topics, func(sofar compare.Result) error { return stream.Send(verifiedMessage(sofar, false)) })
	if err != nil {
		return err
	}
	return stream.Send(verifiedMessage(result, true))
}

func (s mirrorService) PromoteMirror(ctx context.Context, req *oncelogv1.PromoteMirrorRequest) (*oncelogv1.PromoteMirrorResponse, error) {
	promoted, err := s.b.PromoteMirror(ctx, req.Name, broker.Promotion{Topics: req.Topics, Force: req.Force})
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.PromoteMirrorResponse{Topics: promoted.Topics}
	for _, warning := range promoted.Warnings {
		res.Warnings = append(res.Warnings, protoconv.Text(warning))
	}
	return res, nil
}
