package rpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/shard"
)

func (s cursorService) ListCursors(ctx context.Context, req *oncelogv1.ListCursorsRequest) (*oncelogv1.ListCursorsResponse, error) {
	groups, err := s.b.Groups(ctx, broker.GroupQuery{Detail: true})
	if err != nil {
		return nil, err
	}
	if req.Topic != "" {
		if _, err := s.b.Topic(ctx, req.Topic); err != nil {
			return nil, err
		}
		for i := range groups {
			groups[i].Positions = slices.DeleteFunc(groups[i].Positions, func(p group.Position) bool { return p.Partition.Topic != req.Topic })
		}
		groups = slices.DeleteFunc(groups, func(d group.Description) bool { return len(d.Positions) == 0 })
	}
	var lags [][]broker.Lag
	unread, totals := make([]broker.Unread, len(groups)), make([]int64, len(groups))
	if req.AllPartitions {
		lags, unread = s.b.LagsAndUnread(ctx, groups, req.Topic)
	} else {
		lags = s.b.Lags(ctx, groups)
	}
	res, text := &oncelogv1.ListCursorsResponse{}, strings.ToLower(req.NameContains)
	var chosen []int
	for i := range groups {
		if strings.Contains(strings.ToLower(groups[i].Name), text) {
			totals[i], res.LagIncomplete = unread[i].Records, res.LagIncomplete || unread[i].Unknown > 0
			for _, lag := range lags[i] {
				totals[i] += lag.Records
				res.LagIncomplete = res.LagIncomplete || lag.Err != nil
			}
			chosen, res.Count, res.Lag = append(chosen, i), res.Count+1, res.Lag+totals[i]
		}
	}
	if req.Limit > 0 && res.Count > int64(req.Limit) {
		slices.SortFunc(chosen, func(i, j int) int { return cmp.Or(cmp.Compare(totals[j], totals[i]), cmp.Compare(i, j)) })
		chosen = chosen[:req.Limit]
		slices.Sort(chosen)
	}
	held := heldFrom(lags)
	for _, i := range chosen {
		m := cursorMessage(&groups[i], lags[i])
		m.Lag, m.UnreadPartitions, m.UnknownPartitions = totals[i], int32(unread[i].Partitions), m.UnknownPartitions+int32(unread[i].Unknown)
		for j, lag := range lags[i] {
			m.Positions[j].Slowest = lag.Protecting && lag.Records > 0 && lag.Offset == held[lag.Partition.Shard]
		}
		res.Cursors = append(res.Cursors, m)
	}
	return res, nil
}

// heldFrom returns, by partition, the lowest position that retention waits for and that has records left to read.
func heldFrom(lags [][]broker.Lag) map[shard.ID]int64 {
	lowest := map[shard.ID]int64{}
	for _, positions := range lags {
		for _, lag := range positions {
			if at, ok := lowest[lag.Partition.Shard]; lag.Protecting && lag.Records > 0 && (!ok || lag.Offset < at) {
				lowest[lag.Partition.Shard] = lag.Offset
			}
		}
	}
	return lowest
}

func (s cursorService) DescribeCursor(ctx context.Context, req *oncelogv1.DescribeCursorRequest) (*oncelogv1.DescribeCursorResponse, error) {
	d, err := s.b.DescribeGroup(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	known, whole := len(d.Positions), broker.TopicsOf(d)
	if req.AllPartitions {
		d = s.b.WithUnread(*d)
	}
	lags, unread := s.b.ExactLags(ctx, d), int32(0)
	for i := known; i < len(lags); i++ { // With no position, it misses nothing and holds nothing back.
		lag := &lags[i]
		if lag.Missed, lag.Protecting = 0, false; whole[lag.Partition.Topic] {
			unread++
		} else {
			lag.Records, lag.Bytes = 0, 0
		}
	}
	m := cursorMessage(d, lags)
	m.UnreadPartitions = unread
	return &oncelogv1.DescribeCursorResponse{Cursor: m}, nil
}

func (s cursorService) DeleteCursor(ctx context.Context, req *oncelogv1.DeleteCursorRequest) (*oncelogv1.DeleteCursorResponse, error) {
	if req.Topic == "" {
		return &oncelogv1.DeleteCursorResponse{}, s.b.DeleteGroup(ctx, req.Name)
	}
	t, err := s.b.Topic(ctx, req.Topic)
	if err != nil {
		return nil, err
	}
	d, err := s.b.DescribeGroup(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(d.Positions, func(p group.Position) bool { return p.Partition.Topic == req.Topic }) {
		return nil, fault.New(fault.NotFound, "cursor %q has no position in topic %q", req.Name, req.Topic)
	}
	errs, err := s.b.DeleteOffsets(ctx, req.Name, broker.PartitionsOf(t))
	return &oncelogv1.DeleteCursorResponse{}, cmp.Or(append(errs, err)...)
}

func cursorMessage(d *group.Description, lags []broker.Lag) *oncelogv1.Cursor {
	m := &oncelogv1.Cursor{Name: protoconv.Text(d.Name), Kind: "group", State: string(d.State), Protocol: protoconv.Text(d.Protocol)}
	for _, member := range d.Members {
		out := &oncelogv1.CursorMember{Id: protoconv.Text(member.ID), InstanceId: protoconv.Text(member.InstanceID), ClientId: protoconv.Text(member.ClientID), Host: member.ClientHost}
		assigned := d.Assigned(&member)
		for _, topic := range slices.Sorted(maps.Keys(assigned)) {
			for _, index := range assigned[topic] {
				out.Partitions = append(out.Partitions, fmt.Sprintf("%s-%d", protoconv.Text(topic), index))
			}
		}
		m.Members = append(m.Members, out)
	}
	for _, lag := range lags {
		out := &oncelogv1.CursorPosition{
			Topic: lag.Partition.Topic, Partition: lag.Partition.Index, Position: lag.Offset, Start: lag.Ends.Start, End: lag.Ends.High,
			Lag: lag.Records, LagBytes: lag.Bytes, Missed: lag.Missed, Holes: int64(lag.Holes), HoldsData: lag.Protecting, Pending: lag.Pending,
			Stable: lag.Ends.Stable,
		}
		if lag.UpdatedMs != 0 {
			out.Updated = protoconv.FromTime(time.UnixMilli(lag.UpdatedMs))
		}
		if lag.Err != nil {
			out.Error = protoconv.Text(lag.Err.Error())
			m.UnknownPartitions++
		}
		if lag.Cursor && len(d.Members) == 0 {
			m.Kind = "cursor"
		}
		m.Positions, m.Lag = append(m.Positions, out), m.Lag+out.Lag
	}
	return m
}
