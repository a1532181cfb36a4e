package client

import (
	"context"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/model/cursor"
)

func (l *remoteLog) Cursor(ctx context.Context, name string, opts ...oncelog.CursorOption) (oncelog.Cursor, error) {
	t, o := l.topic, oncelog.NewCursorOptions(opts...)
	reader, err := t.client.conn.OpenCursor(ctx, cursor.Options{Name: name, Topic: t.name, Partition: l.index, Uncommitted: o.Uncommitted}, t.id, o.Start)
	if err != nil {
		return nil, err
	}
	return cursor.Of[oncelog.Record]{Reader: reader}, nil
}

// DeleteCursor removes a cursor or consumer group from every partition, and so frees what
// it held back. It fails with [oncelog.ErrGroupActive] while Kafka consumers are in the group.
func (c *Client) DeleteCursor(ctx context.Context, name string) error {
	cursors := apiclient.Stub(c.conn, oncelogv1connect.NewCursorServiceClient)
	_, err := change(ctx, c, cursors.DeleteCursor, &oncelogv1.DeleteCursorRequest{Name: name}, oncelog.ErrCursorNotFound)
	return err
}
