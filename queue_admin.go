package oncelog

import (
	"context"
	"iter"
	"time"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/broker"
)

// QueueInfo describes a queue, in all of its topics that the caller may see.
type QueueInfo struct {
	Name string
	QueueCounts
	// Members counts Kafka's consumers. Other workers do not join.
	Members int
	// Partitions are in order of topic and number.
	Partitions []QueuePartition
	// Settings has the values in effect. Only [Store.DescribeQueue] gives them.
	Settings map[string]string
}

// QueueCounts says where a queue's records are. Accepted ones are not counted.
type QueueCounts struct {
	// Waiting records need only a worker, or their key's turn.
	Waiting int64
	// InFlight ones are leased.
	InFlight int64
	// Retrying ones have failed an attempt, and have not been given out again.
	Retrying int64
	Dead     int64
	// Missed is up to how many were deleted from the topic before they were settled. A seek resets it.
	Missed int64
	// Oldest is the age of the oldest record that is neither accepted nor dead.
	Oldest time.Duration
	// Paused says which limit keeps new records from being given out, if one does.
	Paused string
	// DeadLettersDue counts the dead records that have yet to be copied to the dead-letter
	// topic, and DeadLetterError is why the last try failed.
	DeadLettersDue  int64
	DeadLetterError string
}

// QueuePartition is a queue's state in one partition.
type QueuePartition struct {
	Topic     string
	Partition int32
	// Every record below Start is accepted or dead. End is the partition's.
	Start, End int64
	QueueCounts
	// Err says why the partition did not answer. The queue's counts then lack it.
	Err error
}

func toQueueCounts(c broker.QueueCounts) QueueCounts {
	return QueueCounts{c.Waiting, c.InFlight, c.Retrying, c.Dead, c.Missed, c.Oldest, c.Paused, c.DeadLettersDue, c.DeadLetterError}
}

func toQueueInfo(from backend.QueueInfo) QueueInfo {
	info := QueueInfo{Name: from.Name, QueueCounts: toQueueCounts(from.QueueCounts), Members: from.Members, Settings: from.Values}
	for _, t := range from.Topics {
		for _, p := range t.Partitions {
			info.Partitions = append(info.Partitions, QueuePartition{t.Topic, p.Partition.Index, p.Start, p.End, toQueueCounts(p.QueueCounts), p.Err})
		}
	}
	return info
}

// Queues describes every queue that the caller may see, in order of name.
func (s *Store) Queues(ctx context.Context) ([]QueueInfo, error) {
	all, err := s.backend.Queues(ctx)
	infos := make([]QueueInfo, len(all))
	for i := range all {
		infos[i] = toQueueInfo(all[i])
	}
	return infos, err
}

// DescribeQueue describes a queue with its settings, or fails with [ErrQueueNotFound].
func (s *Store) DescribeQueue(ctx context.Context, name string) (QueueInfo, error) {
	info, err := s.backend.DescribeQueue(ctx, name)
	return toQueueInfo(info), err
}

// AlterQueue changes a queue's settings, all or none, such as "share.delivery.count.limit",
// "share.retry.backoff.ms" and "share.ordering". The queue need not exist yet. See docs/queues.md.
func (s *Store) AlterQueue(ctx context.Context, name string, values map[string]string) error {
	if len(values) == 0 {
		return nil
	}
	return s.backend.AlterQueue(ctx, name, values)
}

// DeleteQueue removes a queue with its settings, and so frees what it held back. It fails
// with [ErrGroupActive] while Kafka consumers are in it.
func (s *Store) DeleteQueue(ctx context.Context, name string) error {
	return s.backend.DeleteQueue(ctx, name)
}

// scope returns the queue's part in its topic. It fails if that topic has been deleted,
// so that nothing reaches a later one of the same name.
func (q *Queue) scope(ctx context.Context) (broker.QueueScope, error) {
	_, _, err := q.topic.backend.Log(0).Offsets(ctx)
	return broker.QueueScope{Name: q.name, Topic: q.topic.Name()}, err
}

// Seek makes the queue start again from a position, in each partition of its topic.
// It ends every lease, and forgets attempts and the dead records from there on.
func (q *Queue) Seek(ctx context.Context, to Position) error {
	in, err := q.scope(ctx)
	if err != nil {
		return err
	}
	return q.topic.store.backend.SeekQueue(ctx, in, to)
}

// DeadJob is a record that was rejected, or that failed its last attempt.
type DeadJob struct {
	Record
	Attempts int
	// Cause is "rejected", or how its last attempt ended: "failed", "timed_out", or
	// "interrupted" by a restart or a new leader.
	Cause string
	// Reason is what its last worker said, if anything.
	Reason string
	Died   time.Time
	// Copied says that the dead-letter topic has its letter.
	Copied bool
}

// Dead yields the queue's dead records in its topic, in order of partition and offset.
// An error is the last thing that it yields.
func (q *Queue) Dead(ctx context.Context) iter.Seq2[DeadJob, error] {
	return func(yield func(DeadJob, error) bool) {
		in, err := q.scope(ctx)
		for page := new(broker.DeadPage); err == nil; {
			if page, err = q.topic.store.backend.DeadJobs(ctx, in, page.Next); err != nil {
				break
			}
			for _, d := range page.Jobs {
				if !yield(DeadJob{Record(d.Record), d.Attempts, d.Cause, d.Reason, d.Died, d.Copied}, nil) {
					return
				}
			}
			if page.Next == "" {
				return
			}
		}
		yield(DeadJob{}, err)
	}
}

// RetryAllDead gives out again every dead record of the queue in its topic, each with all its
// attempts, and returns how many there were.
func (q *Queue) RetryAllDead(ctx context.Context) (int64, error) {
	return q.onDead(ctx, q.topic.store.backend.RetryDead, nil, nil)
}

// RetryDead is RetryAllDead for some offsets of one partition. With none it does nothing.
func (q *Queue) RetryDead(ctx context.Context, partition int32, offsets ...int64) (int64, error) {
	return q.onDead(ctx, q.topic.store.backend.RetryDead, &partition, offsets)
}

// DiscardAllDead forgets every dead record of the queue in its topic, as if it had been accepted,
// and returns how many there were. The topic keeps them, for as long as its retention says.
func (q *Queue) DiscardAllDead(ctx context.Context) (int64, error) {
	return q.onDead(ctx, q.topic.store.backend.DiscardDead, nil, nil)
}

// DiscardDead is DiscardAllDead for some offsets of one partition. With none it does nothing.
func (q *Queue) DiscardDead(ctx context.Context, partition int32, offsets ...int64) (int64, error) {
	return q.onDead(ctx, q.topic.store.backend.DiscardDead, &partition, offsets)
}

// onDead acts on some of a partition's dead records, or on all of the topic's if partition is nil.
func (q *Queue) onDead(ctx context.Context, act func(context.Context, broker.QueueScope, []int64) (int64, error), partition *int32, offsets []int64) (int64, error) {
	in, err := q.scope(ctx)
	if err != nil || partition != nil && len(offsets) == 0 {
		return 0, err
	}
	in.Partition = partition
	return act(ctx, in, offsets)
}
