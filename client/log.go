package client

import (
	"context"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/model/cursor"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// remoteLog is a partition on a server.
type remoteLog struct {
	topic  *remoteTopic
	index  int32
	writer uint64 // the token that its appends carry, if it belongs to a writer
}

func (l *remoteLog) Append(ctx context.Context, expected *int64, records []record.Record) ([]record.Result, error) {
	if err := l.awaitQueued(ctx); err != nil {
		return nil, err
	}
	return l.send(ctx, expected, records)
}

func (l *remoteLog) send(ctx context.Context, expected *int64, records []record.Record) ([]record.Result, error) {
	return l.topic.append(ctx, &oncelogv1.AppendRequest{Partition: &l.index, ExpectedOffset: expected, Writer: l.writer}, records)
}

func (l *remoteLog) Offsets(ctx context.Context) (start, end int64, err error) {
	t, c := l.topic, l.topic.client
	res, err := apiclient.Call(ctx, c.conn, c.records.GetOffsets, &oncelogv1.GetOffsetsRequest{Topic: t.name, TopicId: t.id, Partition: l.index})
	return res.GetStart(), res.GetEnd(), err
}

func (l *remoteLog) Trim(ctx context.Context) (backend.Trimmed, error) {
	t, c := l.topic, l.topic.client
	res, err := apiclient.Call(ctx, c.conn, c.topics.TrimPartition, &oncelogv1.TrimPartitionRequest{Topic: t.name, TopicId: t.id, Partition: l.index})
	if err != nil {
		return backend.Trimmed{}, err
	}
	return backend.Trimmed{Deleted: res.Trimmed, Bytes: res.Bytes, Start: res.Start, FirstTime: protoconv.ToTime(res.StartTime), HeldBy: res.HeldBy}, nil
}

func (l *remoteLog) TruncateBefore(ctx context.Context, offset int64) error {
	t, c := l.topic, l.topic.client
	if offset < 0 {
		return fault.New(fault.OffsetOutOfRange, "cannot truncate %s-%d before the negative offset %d", t.name, l.index, offset)
	}
	req := &oncelogv1.TruncateTopicRequest{Name: t.name, TopicId: t.id, Partition: &l.index, Before: record.AtOffset(offset).String()}
	_, err := apiclient.Call(ctx, c.conn, c.topics.TruncateTopic, req)
	return err
}

func (l *remoteLog) OpenCursor(ctx context.Context, name string, start record.Position, uncommitted bool) (*cursor.Reader, error) {
	t := l.topic
	return t.client.conn.OpenCursor(ctx, cursor.Options{Name: name, Topic: t.name, Partition: l.index, Uncommitted: uncommitted}, t.id, start)
}
