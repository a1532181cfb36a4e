package oncelog

import (
	"context"
	"log/slog"
	"time"

	"github.com/oncelog/oncelog/internal/backend/worker"
	"github.com/oncelog/oncelog/internal/broker"
)

// Work calls handle on the queue's jobs, up to workers at once (at most 10,000), until ctx ends.
//
// A nil result accepts the job. An error or a panic is a failed attempt, and [Reject] and [RetryAfter]
// make errors that say more. A job that handle has settled itself, or in a transaction, is left alone.
//
// Leases are renewed while jobs run. If one is lost all the same, as in a failover, another worker may
// get the job, and handle's context ends with [ErrLeaseLost] as its cause. So a job can run more than
// once. What it stores with [Txn.Accept] is stored once.
//
// When ctx ends, Work releases the jobs that have not started, waits for those that have, settles them
// and returns nil. Their contexts do not end with ctx. A handler that would rather stop can watch ctx
// and return its error, which spends no attempt.
//
// Work waits out a server that cannot be reached. It returns an error only if it cannot go on, as when
// the queue is deleted, a right is missing or the store is closed, or if its last jobs could not be settled.
//
// While jobs take only moments, up to 1,000 are received ahead and settled together.
// One that then waits too long for a worker is released for others.
func (q *Queue) Work(ctx context.Context, workers int, handle func(ctx context.Context, job Job) error, opts ...WorkOption) error {
	o := worker.Options{Workers: workers, Report: func(err error) {
		slog.WarnContext(ctx, "oncelog: "+err.Error(), "queue", q.name, "topic", q.topic.Name())
	}}
	for _, apply := range opts {
		apply((*workOptions)(&o))
	}
	return worker.Work(ctx, q.backend, o, func(ctx context.Context, held *worker.Job) error { return handle(ctx, q.job(held)) })
}

// WorkOption adjusts [Queue.Work].
type WorkOption func(*workOptions)

type workOptions worker.Options

// OnError has report told of each failed attempt, lost lease and outage, one at a time. It must
// not block. The default logs a warning with package slog.
func OnError(report func(error)) WorkOption { return func(o *workOptions) { o.Report = report } }

// UntilIdle makes Work return once it holds no job and the queue has none to give. It does
// not wait for retries that are not due yet, nor for a server beyond the client's own retries.
func UntilIdle() WorkOption { return func(o *workOptions) { o.UntilIdle = true } }

// Reject returns an error that makes [Queue.Work] reject its job, with err as the reason.
// It may be wrapped.
func Reject(err error) error { return &worker.Outcome{Err: err, Action: broker.Reject} }

// RetryAfter returns an error that makes [Queue.Work] retry its job after d, in place of the queue's
// backoff. It may be wrapped.
func RetryAfter(d time.Duration, err error) error {
	return &worker.Outcome{Err: err, Action: broker.Retry, Delay: &d}
}
