package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
)

var errNoQueues = fault.New(fault.Unsupported, "this server has no queues")

// OpenQueue returns a queue on a topic. If the topic is new to the queue, the queue starts at start,
// or if that is unset where share.auto.offset.reset says. It needs Read on the group and the topic.
func (b *queueOps) OpenQueue(ctx context.Context, name, topic string, start record.Position) (Queue, error) {
	return Queue{}, errNoQueues
}

// Receive leases jobs from any of a topic's partitions. It returns as soon as it has some, and with none
// once the wait is over. A caller that cannot pass them on settles them with GiveBack.
// The records stay charged to the context's account, if it has one, until that is closed.
func (b *queueOps) Receive(ctx context.Context, q Queue, req ReceiveRequest) (*Jobs, error) {
	return nil, errNoQueues
}

// Settle acts on jobs of any of a queue's topics, and returns a verdict for each. What passes is durable,
// except Extend. A lease that has ended is an error that names the receipt. Repeating an Accept succeeds.
func (b *queueOps) Settle(ctx context.Context, name string, settlements []Settlement) ([]error, error) {
	return nil, errNoQueues
}

// Queues returns the queues that the caller may describe, in order of name.
func (b *queueOps) Queues(ctx context.Context) ([]QueueInfo, error) { return nil, errNoQueues }

// DescribeQueue returns a queue's counts and settings, or fault.UnknownGroup.
func (b *queueOps) DescribeQueue(ctx context.Context, name string) (*QueueInfo, error) {
	return nil, errNoQueues
}

// AlterQueue changes a queue's settings. The queue need not exist yet.
func (b *queueOps) AlterQueue(ctx context.Context, name string, a Alteration) error {
	return errNoQueues
}

// SeekQueue makes a queue start again from a position. It forgets attempts and dead records, and ends
// every lease. A topic that is new to the queue is added. With dryRun it changes nothing.
func (b *queueOps) SeekQueue(ctx context.Context, in QueueScope, to record.Position, dryRun bool) ([]QueueMove, error) {
	return nil, errNoQueues
}

// DeleteQueue removes a queue and its settings, or with topic only its state in that topic.
// A queue that has Kafka members is refused.
func (b *queueOps) DeleteQueue(ctx context.Context, name, topic string) error { return errNoQueues }

// DeadJobs returns up to limit dead records, or 100 if that is zero. after is empty, or the page before's Next.
func (b *queueOps) DeadJobs(ctx context.Context, in QueueScope, after string, limit int) (*DeadPage, error) {
	return nil, errNoQueues
}

// RetryDead gives dead records out again with all their attempts, and returns how many.
// With offsets it takes only those, of the one partition in scope.
func (b *queueOps) RetryDead(ctx context.Context, in QueueScope, offsets []int64) (int64, error) {
	return 0, errNoQueues
}
