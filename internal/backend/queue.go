package backend

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/backend/worker"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Queues is the part of a Store that manages queues.
type Queues interface {
	Queues(ctx context.Context) ([]QueueInfo, error)
	DescribeQueue(ctx context.Context, name string) (QueueInfo, error)
	AlterQueue(ctx context.Context, name string, values map[string]string) error
	DeleteQueue(ctx context.Context, name string) error
	SeekQueue(ctx context.Context, in broker.QueueScope, to record.Position) error
	DeadJobs(ctx context.Context, in broker.QueueScope, after string) (*broker.DeadPage, error)
	RetryDead(ctx context.Context, in broker.QueueScope, offsets []int64) (int64, error)
	DiscardDead(ctx context.Context, in broker.QueueScope, offsets []int64) (int64, error)
}

// QueueSpec describes a queue to open. A zero Lease is the queue's setting.
type QueueSpec struct {
	Name  string
	Start record.Position
	Lease time.Duration
}

// Queue is a queue on one topic, and never a later one of the same name.
type Queue = worker.Source

// QueueInfo is a queue's description.
type QueueInfo struct {
	broker.QueueInfo
	// Values has the settings in effect, in place of Settings.
	Values map[string]string
}
