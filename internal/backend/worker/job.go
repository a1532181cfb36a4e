package worker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/broker"
)

// Source is one queue on one topic. Its methods may run concurrently.
type Source interface {
	// Receive leases up to limit jobs. If there are none it waits for some, and returns none after wait.
	Receive(ctx context.Context, limit int, wait time.Duration) (*broker.Jobs, error)
	// Settle returns a verdict for each settlement, unless it fails as a whole.
	Settle(ctx context.Context, settlements []broker.Settlement) ([]error, error)
	// Closed reports whether the store or client has been closed, so that no call will succeed again.
	Closed() bool
}

// Job is a record under a lease. Its methods may run concurrently.
type Job struct {
	broker.Job

	// Only Work's own goroutine uses these.
	lease          time.Duration
	since, expires time.Time // of the lease as last granted

	mu       sync.Mutex
	settling int  // how many calls of its holder's are settling it
	settled  bool // one of them has
	lost     error
	cancel   context.CancelCauseFunc // ends its handler's context, if it has a handler
}

// NewJobs returns the jobs that a receive has just given.
func NewJobs(received *broker.Jobs) []*Job {
	jobs, now := make([]*Job, len(received.Jobs)), time.Now()
	for i := range jobs {
		jobs[i] = &Job{Job: received.Jobs[i], lease: received.Lease}
		jobs[i].granted(now)
	}
	return jobs
}

// granted notes that the lease began at about a time. Its last tenth is left for the answer's way here.
func (j *Job) granted(at time.Time) { j.since, j.expires = at, at.Add(j.lease-j.lease/10) }

// due reports whether it is time to renew the lease, which leaves room for more tries.
func (j *Job) due(now time.Time) bool { return now.Sub(j.since) >= j.lease/3 }

func (j *Job) String() string {
	return fmt.Sprintf("attempt %d at partition %d, offset %d", j.Attempt, j.Record.Partition, j.Record.Offset)
}

// Settling tells Work that the holder of jobs is settling them, so that the end of their leases is
// no loss. Call done with a function that says, by its index, whether a job was settled.
func Settling(jobs []*Job) (done func(settled func(i int) bool)) {
	for _, j := range jobs {
		j.mu.Lock()
		j.settling++
		j.mu.Unlock()
	}
	return func(settled func(i int) bool) {
		for i, j := range jobs {
			j.mu.Lock()
			j.settling--
			j.settled = j.settled || settled(i)
			j.interrupt()
			j.mu.Unlock()
		}
	}
}

// lose notes that the lease is over.
func (j *Job) lose(why error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lost == nil {
		j.lost = why
	}
	j.interrupt()
}

// interrupt ends the handler's context if the lease was lost, and not ended by the handler. It needs mu.
func (j *Job) interrupt() {
	if j.lost != nil && j.settling == 0 && !j.settled && j.cancel != nil {
		j.cancel(j.lost)
	}
}

func (j *Job) state() (settled bool, lost error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.settled, j.lost
}

// Settle takes one action on jobs of source, and returns a verdict for each, unless it fails as a whole.
func Settle(ctx context.Context, source Source, jobs []*Job, how broker.Settlement) (verdicts []error, err error) {
	settlements := make([]broker.Settlement, len(jobs))
	for i, j := range jobs {
		settlements[i] = how
		settlements[i].Receipt = j.Receipt
	}
	done := Settling(jobs)
	verdicts, err = source.Settle(ctx, settlements)
	done(func(i int) bool { return err == nil && verdicts[i] == nil && how.Action != broker.Extend })
	return verdicts, err
}
