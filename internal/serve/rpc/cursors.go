package rpc

import (
	"context"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

type cursorService struct{ b *broker.Broker }

// foundCursor is a cursor, and the ID of its topic.
type foundCursor struct {
	broker.Cursor
	topicID string
}

func (s cursorService) find(ctx context.Context, ref *oncelogv1.CursorRef) (foundCursor, error) {
	t, err := findTopic(ctx, s.b, ref.GetTopic(), ref.GetTopicId())
	if err != nil {
		return foundCursor{}, err
	}
	p, err := broker.PartitionOf(t, ref.GetPartition())
	return foundCursor{broker.Cursor{Name: ref.GetName(), Partition: p, Reader: ref.GetReader(), Epoch: group.Epoch(ref.GetEpoch())}, t.ID.String()}, err
}

// findAt is find for a request that also names a position.
func (s cursorService) findAt(ctx context.Context, ref *oncelogv1.CursorRef, position string) (foundCursor, record.Position, error) {
	at, err := parsePosition(position)
	if err != nil {
		return foundCursor{}, at, err
	}
	c, err := s.find(ctx, ref)
	return c, at, err
}

func (s cursorService) OpenCursor(ctx context.Context, req *oncelogv1.OpenCursorRequest) (*oncelogv1.OpenCursorResponse, error) {
	c, start, err := s.findAt(ctx, req.Cursor, req.Start)
	if err != nil {
		return nil, err
	}
	state, err := s.b.OpenCursor(ctx, c.Name, c.Partition, start)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.OpenCursorResponse{Reader: state.Reader, Position: state.Offset, TopicId: c.topicID, Epoch: uint64(state.Epoch)}, nil
}

func (s cursorService) ReadCursor(ctx context.Context, req *oncelogv1.ReadCursorRequest) (*oncelogv1.ReadCursorResponse, error) {
	c, err := s.find(ctx, req.Cursor)
	if err != nil {
		return nil, err
	}
	wait := time.Duration(min(max(req.WaitMs, 0), cursor.WaitMax.Milliseconds())) * time.Millisecond
	batch, err := s.b.ReadCursor(ctx, c.Cursor, cursor.Request{From: req.From, MaxRecords: int(req.MaxRecords), Wait: wait, Uncommitted: req.Uncommitted})
	if err != nil {
		return nil, err
	}
	return &oncelogv1.ReadCursorResponse{
		Records: protoconv.FromRecords(batch.Records), Next: batch.Next, End: batch.End, Missed: batch.Missed, TopicId: c.topicID, Epoch: batch.Epoch,
	}, nil
}

func (s cursorService) AckCursor(ctx context.Context, req *oncelogv1.AckCursorRequest) (*oncelogv1.AckCursorResponse, error) {
	var before int64
	c, err := s.find(ctx, req.Cursor)
	if err == nil && req.Through != nil {
		before, err = cursor.Before(*req.Through)
	}
	if err != nil {
		return nil, err
	}
	state, err := s.b.AckCursor(ctx, c.Cursor, before, req.Offsets, nil)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.AckCursorResponse{Position: state.Offset, Holes: int64(state.Holes)}, nil
}

func (s cursorService) SeekCursor(ctx context.Context, req *oncelogv1.SeekCursorRequest) (*oncelogv1.SeekCursorResponse, error) {
	c, to, err := s.findAt(ctx, req.Cursor, req.To)
	if err != nil {
		return nil, err
	}
	state, err := s.b.SeekCursor(ctx, c.Cursor, to, req.DryRun)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.SeekCursorResponse{Position: state.Offset, Epoch: uint64(state.Epoch)}, nil
}

func (s cursorService) SkipCursor(ctx context.Context, req *oncelogv1.SkipCursorRequest) (*oncelogv1.SkipCursorResponse, error) {
	c, err := s.find(ctx, req.Cursor)
	if err != nil {
		return nil, err
	}
	skipped, position, err := s.b.SkipCursor(ctx, c.Cursor, req.Count, req.DryRun)
	return &oncelogv1.SkipCursorResponse{Skipped: skipped, Position: position}, err
}

func (s cursorService) GetBacklog(ctx context.Context, req *oncelogv1.GetBacklogRequest) (*oncelogv1.GetBacklogResponse, error) {
	c, err := s.find(ctx, req.Cursor)
	if err != nil {
		return nil, err
	}
	backlog, err := s.b.CursorBacklog(ctx, c.Cursor)
	return &oncelogv1.GetBacklogResponse{Position: backlog.Position, Records: backlog.Records, Bytes: backlog.Bytes, Missed: backlog.Missed}, err
}
