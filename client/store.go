package client

import (
	"context"
	"errors"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

// change retries a call that fails with alreadyDone once it has taken effect. If a retry fails
// so, an attempt whose answer was lost is the likely cause, and change returns nil for both.
func change[Req, Res any](ctx context.Context, c *remote, method func(context.Context, *Req) (*Res, error), req *Req, alreadyDone error) (res *Res, err error) {
	inDoubt := false
	err = c.conn.Retry(ctx, func() (err error) {
		if res, err = method(ctx, req); inDoubt && errors.Is(err, alreadyDone) {
			return nil
		}
		inDoubt = true
		return err
	})
	return res, err
}

func (c *remote) CreateTopic(ctx context.Context, spec backend.TopicSpec) (backend.Topic, error) {
	req := &oncelogv1.CreateTopicRequest{Name: protoconv.Text(spec.Name), Partitions: spec.Partitions, Replicas: int32(spec.Replicas), Settings: spec.Settings}
	res, err := change(ctx, c, c.topics.CreateTopic, req, oncelog.ErrTopicExists)
	if err != nil {
		return nil, err
	}
	if res == nil {
		t, _, err := c.Topic(ctx, spec.Name)
		return t, err
	}
	return c.newTopic(res.Topic), nil
}

func (c *remote) Topic(ctx context.Context, name string) (backend.Topic, map[string]string, error) {
	res, err := apiclient.Call(ctx, c.conn, c.topics.DescribeTopic, &oncelogv1.DescribeTopicRequest{Name: protoconv.Text(name)})
	if err != nil {
		return nil, nil, err
	}
	return c.newTopic(res.Topic), res.Topic.GetSettings(), nil
}

func (c *remote) Topics(ctx context.Context) ([]backend.Topic, error) {
	res, err := apiclient.Call(ctx, c.conn, c.topics.ListTopics, &oncelogv1.ListTopicsRequest{})
	topics := make([]backend.Topic, len(res.GetTopics()))
	for i, m := range res.GetTopics() {
		topics[i] = c.newTopic(m)
	}
	return topics, err
}

func (c *remote) DeleteCursor(ctx context.Context, name string) error {
	_, err := change(ctx, c, c.cursors.DeleteCursor, &oncelogv1.DeleteCursorRequest{Name: name}, oncelog.ErrCursorNotFound)
	return err
}

// Backup is not retried, since another attempt would copy another moment.
func (c *remote) Backup(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) error {
	stream, err := c.storage.Backup(ctx, protoconv.BackupRequest(base))
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		if err := send(protoconv.BackupChunk(stream.Msg())); err != nil {
			return err
		}
	}
	return stream.Err()
}
