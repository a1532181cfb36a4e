package apiclient

import (
	"cmp"
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// cursorWait is how long one read waits: less than proxies commonly let a request stay silent.
const cursorWait = 50 * time.Second

// OpenCursor makes the caller the reader of a server's cursor, which is created at start if need be.
// Unless topicID is empty, the topic must have that ID.
func (c *Conn) OpenCursor(ctx context.Context, o cursor.Options, topicID string, start record.Position) (*cursor.Reader, error) {
	s := &cursorSource{
		conn: c, stub: Stub(c, oncelogv1connect.NewCursorServiceClient),
		ref: &oncelogv1.CursorRef{Name: o.Name, Topic: o.Topic, TopicId: topicID, Partition: o.Partition},
	}
	opened, err := Call(ctx, c, s.stub.OpenCursor, &oncelogv1.OpenCursorRequest{Cursor: s.ref, Start: start.String()})
	if err != nil {
		return nil, err
	}
	s.ref.Reader, s.ref.TopicId, o.Wait = opened.Reader, cmp.Or(topicID, opened.TopicId), cursorWait
	return cursor.NewReader(s, opened.Epoch, o), nil
}

type cursorSource struct {
	conn *Conn
	stub oncelogv1connect.CursorServiceClient
	ref  *oncelogv1.CursorRef
}

func (s *cursorSource) Read(ctx context.Context, req cursor.Request) (*cursor.Batch, error) {
	read := &oncelogv1.ReadCursorRequest{
		Cursor: s.ref, From: req.From, MaxRecords: int32(min(req.MaxRecords, math.MaxInt32)),
		WaitMs: req.Wait.Milliseconds(), Uncommitted: req.Uncommitted,
	}
	var res *oncelogv1.ReadCursorResponse
	err := s.conn.Retry(ctx, func() (err error) {
		res, err = s.stub.ReadCursor(ctx, read)
		// A retry does not wait for records. If it did, a later outage would count as more of this one.
		read.WaitMs = 0
		return err
	})
	if err != nil {
		return nil, err
	}
	return &cursor.Batch{Records: protoconv.ToRecords(res.Records), Epoch: res.Epoch, Next: res.Next, End: res.End, Missed: res.Missed}, nil
}

// AckRequest returns the request for an acknowledgement. source is that of a Reader from OpenCursor.
func AckRequest(source cursor.Source, epoch uint64, before int64, offsets []int64) *oncelogv1.AckCursorRequest {
	req := &oncelogv1.AckCursorRequest{Cursor: proto.CloneOf(source.(*cursorSource).ref), Offsets: offsets}
	req.Cursor.Epoch = epoch
	if before > 0 {
		req.Through = new(before - 1)
	}
	return req
}

func (s *cursorSource) Ack(ctx context.Context, epoch uint64, before int64, offsets []int64) error {
	_, err := Call(ctx, s.conn, s.stub.AckCursor, AckRequest(s, epoch, before, offsets))
	return err
}

func (s *cursorSource) Seek(ctx context.Context, to record.Position) (uint64, error) {
	res, err := Call(ctx, s.conn, s.stub.SeekCursor, &oncelogv1.SeekCursorRequest{Cursor: s.ref, To: to.String()})
	return res.GetEpoch(), err
}

// Skip asks where to go and then acknowledges up to there, since each of those is safe to repeat.
func (s *cursorSource) Skip(ctx context.Context, epoch uint64, n int64) (int64, error) {
	res, err := Call(ctx, s.conn, s.stub.SkipCursor, &oncelogv1.SkipCursorRequest{Cursor: s.ref, Count: n, DryRun: true})
	if err == nil {
		err = s.Ack(ctx, epoch, res.Position, nil)
	}
	if err != nil {
		return 0, err
	}
	return res.Skipped, nil
}

func (s *cursorSource) Backlog(ctx context.Context) (cursor.Backlog, error) {
	res, err := Call(ctx, s.conn, s.stub.GetBacklog, &oncelogv1.GetBacklogRequest{Cursor: s.ref})
	return cursor.Backlog{Position: res.GetPosition(), Records: res.GetRecords(), Bytes: res.GetBytes(), Missed: res.GetMissed()}, err
}
