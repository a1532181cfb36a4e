package rpc

import (
	"context"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	pageRecordsMax = 500
	// A page takes no more records once it has pageBytes.
	pageBytes      = 4 << 20
	pageSearchTime = time.Second
)

func (s consoleService) ReadPage(ctx context.Context, req *oncelogv1.ReadPageRequest) (*oncelogv1.ReadPageResponse, error) {
	from, err := parsePosition(req.From)
	if err != nil {
		return nil, err
	}
	t, err := findTopic(ctx, s.b, req.Topic, req.TopicId)
	if err != nil {
		return nil, err
	}
	limit := int(min(max(req.Limit, 1), pageRecordsMax))
	sel := broker.Selection{From: from, Key: req.Key, ValueContains: req.ValueContains, WithoutID: req.WithoutId, Resume: req.Resume, Ends: req.Ends}
	if req.Partition != nil {
		sel.Partitions = []int32{*req.Partition}
	}
	if req.Newest {
		sel.Last = int64(limit)
	}
	res, size := &oncelogv1.ReadPageResponse{From: from.String()}, 0
	page, err := s.b.ReadPage(ctx, t, sel, pageSearchTime, func(r *record.Record) bool {
		if len(res.Records) == limit || size >= pageBytes {
			return false
		}
		line := recordjson.Append(nil, r)
		res.Records, size = append(res.Records, string(line)), size+len(line)
		return true
	})
	if err != nil {
		return nil, err
	}
	res.Next, res.Ends, res.Passed, res.Skipped, res.TooFar = page.Next, page.Ends, page.Passed, page.Skipped, page.TooFar
	for index, end := range page.Ends {
		res.Remaining += max(0, end-page.Next[index])
	}
	return res, nil
}
