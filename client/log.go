package client

import (
	"context"
	"iter"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// remoteLog is an oncelog.Log on a server.
type remoteLog struct {
	topic  *Topic
	index  int32
	writer uint64 // the token that its appends carry, if it belongs to a writer
}

func (l *remoteLog) Append(ctx context.Context, records ...oncelog.Record) ([]oncelog.Result, error) {
	return l.appendInTurn(ctx, nil, records)
}

func (l *remoteLog) AppendAt(ctx context.Context, offset int64, records ...oncelog.Record) ([]oncelog.Result, error) {
	return l.appendInTurn(ctx, &offset, records)
}

func (l *remoteLog) appendInTurn(ctx context.Context, expected *int64, records []oncelog.Record) ([]oncelog.Result, error) {
	if err := l.awaitQueued(ctx); err != nil {
		return nil, err
	}
	return l.send(ctx, expected, record.Convert[record.Record](records))
}

func (l *remoteLog) send(ctx context.Context, expected *int64, records []record.Record) ([]oncelog.Result, error) {
	return l.topic.append(ctx, &oncelogv1.AppendRequest{Partition: &l.index, ExpectedOffset: expected, Writer: l.writer}, records)
}

func (l *remoteLog) Read(ctx context.Context, opts ...oncelog.ReadOption) iter.Seq2[oncelog.Record, error] {
	return l.topic.read(ctx, &l.index, opts)
}

func (l *remoteLog) offsets(ctx context.Context) (*oncelogv1.GetOffsetsResponse, error) {
	t, c := l.topic, l.topic.client
	return apiclient.Call(ctx, c.conn, c.records.GetOffsets, &oncelogv1.GetOffsetsRequest{Topic: t.name, TopicId: t.id, Partition: l.index})
}

func (l *remoteLog) Tell(ctx context.Context) (int64, error) {
	res, err := l.offsets(ctx)
	return res.GetEnd(), err
}

func (l *remoteLog) Start(ctx context.Context) (int64, error) {
	res, err := l.offsets(ctx)
	return res.GetStart(), err
}

func (l *remoteLog) Trim(ctx context.Context) (oncelog.Trimmed, error) {
	t, c := l.topic, l.topic.client
	res, err := apiclient.Call(ctx, c.conn, c.topics.TrimPartition, &oncelogv1.TrimPartitionRequest{Topic: t.name, TopicId: t.id, Partition: l.index})
	if err != nil {
		return oncelog.Trimmed{}, err
	}
	return oncelog.Trimmed{Deleted: res.Trimmed, Bytes: res.Bytes, Start: res.Start, FirstTime: protoconv.ToTime(res.StartTime), HeldBy: res.HeldBy}, nil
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
