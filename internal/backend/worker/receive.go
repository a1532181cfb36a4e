package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/broker"
)

const (
	// receiveWait is how long one receive waits, and so how long an idle Work can take to stop.
	receiveWait = 500 * time.Millisecond
	// suspectAttempt is the attempt from which jobs may be sharing the fate of one that kills its process.
	suspectAttempt = 3
)

// receive asks for jobs if there is room for them.
func (p *pool) receive(now time.Time) {
	if p.stopping() || !p.receiver.free(now) || now.Before(p.dryUntil) {
		return
	}
	ahead := p.pace.ahead(p.Workers)
	room := p.Workers + ahead - len(p.running) - len(p.ready)
	// Waiting until half have gone keeps the batches large.
	if room <= 0 || len(p.ready) > ahead/2 || p.readyBytes > aheadBytesMax || len(p.finished) > p.Workers+ahead {
		return
	}
	wait, held := receiveWait, p.holds()
	if p.left = false; p.UntilIdle {
		wait = 0
	}
	p.call(&p.receiver, func(ctx context.Context) func() {
		received, err := p.source.Receive(ctx, min(room, broker.JobsMax), wait)
		if err != nil {
			return func() { p.receiveFailed(err) }
		}
		jobs := NewJobs(received)
		return func() { p.received(jobs, held) }
	})
}

// received takes the answer to a receive. held says whether any job was held when that began.
func (p *pool) received(jobs []*Job, held bool) {
	p.receiver.succeeded()
	suspects := 0
	for _, j := range jobs {
		if p.readyBytes += j.size(); j.Attempt >= suspectAttempt {
			suspects++
		}
	}
	p.ready = append(p.ready, jobs...)
	// When a process dies, each job that it holds loses an attempt, also those that never started.
	if 2*suspects > len(jobs) {
		p.pace.surprised()
	}
	switch {
	case len(jobs) > 0 || !p.UntilIdle:
	case !held:
		p.stop(nil)
	case !p.left:
		p.dryUntil = time.Now().Add(receiveWait)
	}
}

func (p *pool) receiveFailed(err error) {
	switch {
	case p.stopping():
	case p.UntilIdle || !p.passing(err):
		p.stop(err)
	case p.receiver.failed():
		p.Report(fmt.Errorf("cannot receive jobs, and will keep trying: %w", err))
	}
}

// size is about the bytes that a job's record takes.
func (j *Job) size() int {
	size := len(j.Record.Key) + len(j.Record.Value)
	for _, h := range j.Record.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}
