package oncelog

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/backend/worker"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
)

// Queue shares a topic's records among any number of workers, in any number of processes. A worker
// holds a lease on each of its jobs. A job that fails, or whose lease runs out, is given out again
// after a wait, and after its last attempt it is dead. To Kafka's clients it is a share group.
//
// [Queue.Work] is all that most programs need. A Queue holds nothing that needs closing. Once the
// queue or its topic is deleted it gives no more jobs, even if another is made with the same name.
type Queue struct {
	topic   *Topic
	name    string
	lease   time.Duration
	backend backend.Queue
}

// Errors of queues, to test for with errors.Is.
var (
	// ErrLeaseLost means that a job is no longer this worker's. Its lease ran out, it has been
	// settled, its partition has had a restart or a new leader, or its queue was moved.
	ErrLeaseLost error = fault.LeaseLost
	// ErrQueueNotFound means that there is no queue of that name.
	ErrQueueNotFound error = fault.UnknownQueue
)

// QueueOption adjusts [Topic.Queue].
type QueueOption func(*queueOptions)

type queueOptions struct {
	backend.QueueSpec
	settings map[string]string
}

// QueueStartAt says where a queue starts if the topic is new to it. The default is the queue's
// share.auto.offset.reset, which is the earliest record unless it has been set.
func QueueStartAt(p Position) QueueOption { return func(o *queueOptions) { o.Start = p } }

// QueueLease sets how long this Queue's leases last, which is how long the jobs of a process that
// dies are kept from others. The default is the queue's share.record.lock.duration.ms, 30 seconds.
func QueueLease(d time.Duration) QueueOption { return func(o *queueOptions) { o.Lease = d } }

// QueueSettings gives the queue settings, as [Store.AlterQueue] does, and leaves its others alone.
func QueueSettings(values map[string]string) QueueOption {
	return func(o *queueOptions) { maps.Copy(o.settings, values) }
}

// Queue opens the named queue on the topic, creating it if need be. A new one starts at the earliest
// record, gives out only committed ones, and makes five attempts, the second a second after the first.
// Queues, cursors and consumer groups cannot share a name.
func (t *Topic) Queue(ctx context.Context, name string, opts ...QueueOption) (*Queue, error) {
	o := queueOptions{backend.QueueSpec{Name: name}, map[string]string{}}
	for _, apply := range opts {
		apply(&o)
	}
	if o.Lease != 0 && o.Lease < time.Second {
		return nil, fault.New(fault.InvalidRequest, "a lease must last at least a second, not %v", o.Lease)
	}
	if err := t.store.AlterQueue(ctx, name, o.settings); err != nil { // first, since they may say where it starts
		return nil, err
	}
	opened, err := t.backend.OpenQueue(ctx, o.QueueSpec)
	if err != nil {
		return nil, err
	}
	return &Queue{t, name, o.Lease, opened}, nil
}

// Name returns the queue's name.
func (q *Queue) Name() string { return q.name }

// receiveWait is how long one call for jobs waits: less than proxies commonly let a request stay silent.
const receiveWait = 50 * time.Second

// Receive waits for jobs, and returns from one to limit of them. Settle each before its lease runs out.
// If ctx ends just as jobs are being sent over the network, they lose an attempt.
func (q *Queue) Receive(ctx context.Context, limit int) ([]Job, error) {
	for {
		if jobs, err := q.receive(ctx, limit, receiveWait); err != nil || len(jobs) > 0 {
			return jobs, err
		}
	}
}

// Poll is Receive without the wait. It returns no jobs if none can be given out now.
func (q *Queue) Poll(ctx context.Context, limit int) ([]Job, error) { return q.receive(ctx, limit, 0) }

func (q *Queue) receive(ctx context.Context, limit int, wait time.Duration) ([]Job, error) {
	if limit < 1 {
		return nil, fault.New(fault.InvalidRequest, "the limit on jobs must be at least 1, not %d", limit)
	}
	received, err := q.backend.Receive(ctx, min(limit, broker.JobsMax), wait)
	if err != nil {
		return nil, err
	}
	jobs := make([]Job, len(received.Jobs))
	for i, held := range worker.NewJobs(received) {
		jobs[i] = q.job(held)
	}
	return jobs, nil
}

// Accept is [Job.Accept] for up to 100,000 jobs of this queue, which share one sync. Each stands
// alone: the error names those that were refused, and the others are accepted.
func (q *Queue) Accept(ctx context.Context, jobs ...Job) error {
	return q.settle(ctx, broker.Settlement{Action: broker.Accept}, jobs...)
}

var errNoJob = fault.New(fault.InvalidRequest, "this Job was not received from this queue")

func (q *Queue) settle(ctx context.Context, how broker.Settlement, jobs ...Job) error {
	if len(jobs) == 0 {
		return nil
	}
	held := make([]*worker.Job, len(jobs))
	for i, j := range jobs {
		if j.queue == nil || j.queue.name != q.name || j.queue.topic.store.backend != q.topic.store.backend {
			return errNoJob
		}
		held[i] = j.held
	}
	verdicts, err := worker.Settle(ctx, q.backend, held, how)
	if err != nil {
		return err
	}
	return errors.Join(verdicts...)
}

// Job is a record that one worker holds a lease on. It is settled once, by Accept, Retry, Reject,
// Release or [Txn.Accept]. Each is durable on return, and fails with [ErrLeaseLost] if it comes too late.
type Job struct {
	Record
	// Attempt is 1 the first time that the record is given out.
	Attempt int

	queue *Queue
	held  *worker.Job
}

func (q *Queue) job(held *worker.Job) Job { return Job{Record(held.Record), held.Attempt, q, held} }

// Accept says that the job is done. It is safe to repeat.
func (j Job) Accept(ctx context.Context) error {
	return j.queue.settle(ctx, broker.Settlement{Action: broker.Accept}, j)
}

// Retry says that this attempt failed. Unless it was the last, the record is given out again
// after the given time, or if that is zero, after the queue's backoff.
func (j Job) Retry(ctx context.Context, after time.Duration) error {
	return j.queue.settle(ctx, broker.Settlement{Action: broker.Retry, Delay: unlessZero(after)}, j)
}

// Reject says that the job can never succeed. It is dead, and is listed with the first 256 bytes of reason.
func (j Job) Reject(ctx context.Context, reason string) error {
	return j.queue.settle(ctx, broker.Settlement{Action: broker.Reject, Reason: reason}, j)
}

// Release gives back a job that was not started. It spends no attempt, and is given out again at once.
func (j Job) Release(ctx context.Context) error {
	return j.queue.settle(ctx, broker.Settlement{Action: broker.GiveBack}, j)
}

// Extend makes the lease last for d from now, or if that is zero, as long as a new one.
func (j Job) Extend(ctx context.Context, d time.Duration) error {
	if d == 0 && j.queue != nil {
		d = j.queue.lease
	}
	return j.queue.settle(ctx, broker.Settlement{Action: broker.Extend, Delay: unlessZero(d)}, j)
}

func unlessZero(d time.Duration) *time.Duration {
	if d == 0 {
		return nil
	}
	return &d
}
