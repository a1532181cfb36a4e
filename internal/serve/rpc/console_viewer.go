package rpc

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const rightsNamesMax = 10_000

// operations returns the names of the operations that pass a test.
func operations(allowed func(acl.Operation) bool) *oncelogv1.Operations {
	m := &oncelogv1.Operations{}
	for _, op := range []acl.Operation{acl.Read, acl.Write, acl.Create, acl.Delete, acl.Alter, acl.Describe, acl.DescribeConfigs, acl.AlterConfigs} {
		if allowed(op) {
			m.Allowed = append(m.Allowed, op.String())
		}
	}
	return m
}

func (s consoleService) GetViewer(ctx context.Context, _ *oncelogv1.GetViewerRequest) (*oncelogv1.GetViewerResponse, error) {
	rights, err := s.b.Rights(ctx)
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.GetViewerResponse{Node: int32(s.b.NodeID()), Now: timestamppb.Now(), Limited: !rights.Unlimited()}
	if who := acl.PrincipalOf(ctx); who != nil {
		res.User = protoconv.Text(who.User)
	}
	if !res.Limited {
		return res, nil
	}
	cluster := operations(func(op acl.Operation) bool { return rights.On(op, acl.Cluster) })
	res.OnSome = map[string]*oncelogv1.Operations{acl.TypeCluster.String(): cluster}
	res.OnAll = map[string]*oncelogv1.Operations{acl.TypeCluster.String(): cluster}
	for _, t := range []acl.ResourceType{acl.TypeTopic, acl.TypeGroup, acl.TypeTxn, acl.TypeIDSet} {
		res.OnSome[t.String()] = operations(func(op acl.Operation) bool { return rights.OnSome(op, t) })
		res.OnAll[t.String()] = operations(func(op acl.Operation) bool { return rights.OnAll(op, t) })
	}
	return res, nil
}

func (s consoleService) GetRights(ctx context.Context, req *oncelogv1.GetRightsRequest) (*oncelogv1.GetRightsResponse, error) {
	rights, err := s.b.Rights(ctx)
	if err != nil {
		return nil, err
	}
	t, err := acl.ParseType(req.Type)
	if err != nil {
		return nil, err
	}
	if len(req.Names) > rightsNamesMax {
		return nil, fault.New(fault.RequestTooLarge, "one call may ask about at most %d names, not %d", rightsNamesMax, len(req.Names))
	}
	res := &oncelogv1.GetRightsResponse{}
	for _, name := range req.Names {
		res.Rights = append(res.Rights, operations(func(op acl.Operation) bool { return rights.On(op, acl.Resource{Type: t, Name: name}) }))
	}
	return res, nil
}
