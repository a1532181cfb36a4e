package embedded

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
)

type queue struct {
	b      *broker.Broker
	opened broker.Queue
	lease  time.Duration
}

func (t *topic) OpenQueue(ctx context.Context, spec backend.QueueSpec) (backend.Queue, error) {
	if _, err := t.current(); err != nil {
		return nil, err
	}
	opened, err := t.b.OpenQueue(ctx, spec.Name, t.name, spec.Start)
	if err != nil {
		return nil, err
	}
	return &queue{t.b, opened, spec.Lease}, nil
}

func (q *queue) Receive(ctx context.Context, limit int, wait time.Duration) (*broker.Jobs, error) {
	return q.b.Receive(ctx, q.opened, broker.ReceiveRequest{Max: limit, Wait: wait, Lease: q.lease})
}

func (q *queue) Settle(ctx context.Context, settlements []broker.Settlement) ([]error, error) {
	return q.b.Settle(ctx, q.opened.Name, settlements)
}

func (q *queue) Closed() bool {
	select {
	case <-q.b.Done():
		return true
	default:
		return false
	}
}

func (s store) Queues(ctx context.Context) ([]backend.QueueInfo, error) {
	all, err := s.b.Queues(ctx)
	infos := make([]backend.QueueInfo, len(all))
	for i := range all {
		infos[i].QueueInfo = all[i]
	}
	return infos, err
}

func (s store) DescribeQueue(ctx context.Context, name string) (backend.QueueInfo, error) {
	info, err := s.b.DescribeQueue(ctx, name)
	if err != nil {
		return backend.QueueInfo{}, err
	}
	return backend.QueueInfo{QueueInfo: *info, Values: valuesOf(info.Settings)}, nil
}

func (s store) AlterQueue(ctx context.Context, name string, values map[string]string) error {
	return s.b.AlterQueue(ctx, name, broker.Alteration{Changes: meta.Changes(values)})
}

func (s store) DeleteQueue(ctx context.Context, name string) error {
	return s.b.DeleteQueue(ctx, name, "")
}

func (s store) SeekQueue(ctx context.Context, in broker.QueueScope, to record.Position) error {
	_, err := s.b.SeekQueue(ctx, in, to, false)
	return err
}

func (s store) DeadJobs(ctx context.Context, in broker.QueueScope, after string) (*broker.DeadPage, error) {
	return s.b.DeadJobs(ctx, in, after, broker.JobsMax)
}

func (s store) RetryDead(ctx context.Context, in broker.QueueScope, offsets []int64) (int64, error) {
	return s.b.RetryDead(ctx, in, offsets)
}

func (s store) DiscardDead(ctx context.Context, in broker.QueueScope, offsets []int64) (int64, error) {
	return s.b.DiscardDead(ctx, in, offsets)
}
