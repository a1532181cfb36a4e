package client

import (
	"context"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

func (t *remoteTopic) OpenQueue(ctx context.Context, spec backend.QueueSpec) (backend.Queue, error) {
	q, err := t.client.conn.OpenQueue(ctx, &oncelogv1.OpenQueueRequest{Name: spec.Name, Topic: t.name, TopicId: t.id, Start: spec.Start.String()}, spec.Lease)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (c *remote) Queues(ctx context.Context) ([]backend.QueueInfo, error) {
	res, err := apiclient.Call(ctx, c.conn, c.jobs.ListQueues, &oncelogv1.ListQueuesRequest{})
	infos := make([]backend.QueueInfo, len(res.GetQueues()))
	for i, m := range res.GetQueues() {
		infos[i].QueueInfo = protoconv.ToQueue(m)
	}
	return infos, err
}

func (c *remote) DescribeQueue(ctx context.Context, name string) (backend.QueueInfo, error) {
	res, err := apiclient.Call(ctx, c.conn, c.jobs.DescribeQueue, &oncelogv1.DescribeQueueRequest{Name: name})
	return backend.QueueInfo{QueueInfo: protoconv.ToQueue(res.GetQueue()), Values: res.GetEffectiveSettings()}, err
}

func (c *remote) AlterQueue(ctx context.Context, name string, values map[string]string) error {
	_, err := apiclient.Call(ctx, c.conn, c.jobs.AlterQueue, &oncelogv1.AlterQueueRequest{Name: name, Set: values})
	return err
}

func (c *remote) DeleteQueue(ctx context.Context, name string) error {
	_, err := change(ctx, c, c.jobs.DeleteQueue, &oncelogv1.DeleteQueueRequest{Name: name}, oncelog.ErrQueueNotFound)
	return err
}

func (c *remote) SeekQueue(ctx context.Context, in broker.QueueScope, to record.Position) error {
	_, err := apiclient.Call(ctx, c.conn, c.jobs.SeekQueue, &oncelogv1.SeekQueueRequest{Queue: protoconv.FromQueueScope(in), To: to.String()})
	return err
}

func (c *remote) DeadJobs(ctx context.Context, in broker.QueueScope, after string) (*broker.DeadPage, error) {
	res, err := apiclient.Call(ctx, c.conn, c.jobs.ListDeadJobs, &oncelogv1.ListDeadJobsRequest{Queue: protoconv.FromQueueScope(in), After: after, Limit: broker.JobsMax})
	return protoconv.ToDeadPage(res), err
}

func (c *remote) RetryDead(ctx context.Context, in broker.QueueScope, offsets []int64) (int64, error) {
	res, err := apiclient.Call(ctx, c.conn, c.jobs.RetryDeadJobs, &oncelogv1.RetryDeadJobsRequest{Queue: protoconv.FromQueueScope(in), Offsets: offsets})
	return res.GetRetried(), err
}

func (c *remote) DiscardDead(ctx context.Context, in broker.QueueScope, offsets []int64) (int64, error) {
	res, err := apiclient.Call(ctx, c.conn, c.jobs.DiscardDeadJobs, &oncelogv1.DiscardDeadJobsRequest{Queue: protoconv.FromQueueScope(in), Offsets: offsets})
	return res.GetDiscarded(), err
}
