package rpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/group"
	"github.com/oncelog/oncelog/internal/wire"
)

func (s cursorService) ListCursors(ctx context.Context, req *oncelogv1.ListCursorsRequest) (*oncelogv1.ListCursorsResponse, error) {
	groups, err := s.b.Groups(ctx, broker.GroupQuery{Detail: true})
	if err != nil {
		return nil, err
	}
	if req.Topic != "" {
		for i := range groups {
			groups[i].Positions = slices.DeleteFunc(groups[i].Positions, func(p group.Position) bool { return p.Partition.Topic != req.Topic })
		}
		groups = slices.DeleteFunc(groups, func(d group.Description) bool { return len(d.Positions) == 0 })
	}
	res := &oncelogv1.ListCursorsResponse{}
	for i, lags := range s.b.Lags(ctx, groups) {
		res.Cursors = append(res.Cursors, cursorMessage(&groups[i], lags))
	}
	return res, nil
}

func (s cursorService) DescribeCursor(ctx context.Context, req *oncelogv1.DescribeCursorRequest) (*oncelogv1.DescribeCursorResponse, error) {
	d, err := s.b.DescribeGroup(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.DescribeCursorResponse{Cursor: cursorMessage(d, s.b.ExactLags(ctx, d))}, nil
}

func (s cursorService) DeleteCursor(ctx context.Context, req *oncelogv1.DeleteCursorRequest) (*oncelogv1.DeleteCursorResponse, error) {
	if req.Topic == "" {
		return &oncelogv1.DeleteCursorResponse{}, s.b.DeleteGroup(ctx, req.Name)
	}
	t, err := s.b.Topic(ctx, req.Topic)
	if err != nil {
		return nil, err
	}
	errs, err := s.b.DeleteOffsets(ctx, req.Name, broker.PartitionsOf(t))
	return &oncelogv1.DeleteCursorResponse{}, cmp.Or(append(errs, err)...)
}

func cursorMessage(d *group.Description, lags []broker.Lag) *oncelogv1.Cursor {
	m := &oncelogv1.Cursor{Name: wire.Text(d.Name), Kind: "group", State: string(d.State), Protocol: wire.Text(d.Protocol)}
	for _, member := range d.Members {
		out := &oncelogv1.CursorMember{Id: wire.Text(member.ID), InstanceId: wire.Text(member.InstanceID), ClientId: wire.Text(member.ClientID), Host: member.ClientHost}
		assigned := d.Assigned(&member)
		for _, topic := range slices.Sorted(maps.Keys(assigned)) {
			for _, index := range assigned[topic] {
				out.Partitions = append(out.Partitions, fmt.Sprintf("%s-%d", wire.Text(topic), index))
			}
		}
		m.Members = append(m.Members, out)
	}
	for _, lag := range lags {
		out := &oncelogv1.CursorPosition{
			Topic: lag.Partition.Topic, Partition: lag.Partition.Index, Position: lag.Offset, Start: lag.Ends.Start, End: lag.Ends.High,
			Lag: lag.Records, LagBytes: lag.Bytes, Missed: lag.Missed, Holes: int64(lag.Holes), HoldsData: lag.Protecting, Pending: lag.Pending,
		}
		if lag.UpdatedMs != 0 {
			out.Updated = wire.FromTime(time.UnixMilli(lag.UpdatedMs))
		}
		if lag.Err != nil {
			out.Error = wire.Text(lag.Err.Error())
		}
		if lag.Cursor && len(d.Members) == 0 {
			m.Kind = "cursor"
		}
		m.Positions, m.Lag = append(m.Positions, out), m.Lag+out.Lag
	}
	return m
}
