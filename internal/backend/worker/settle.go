package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
)

// finished is a job that waits for its settlement.
type finished struct {
	job *Job
	broker.Settlement
}

func (p *pool) enqueue(j *Job, s broker.Settlement) {
	s.Receipt = j.Receipt
	p.finished = append(p.finished, finished{j, s})
}

// verdictsOn is Source.Settle, with a failure of the whole as the verdict on each.
func (p *pool) verdictsOn(ctx context.Context, settlements []broker.Settlement) []error {
	verdicts, err := p.source.Settle(ctx, settlements)
	if err != nil {
		verdicts = make([]error, len(settlements))
		for i := range verdicts {
			verdicts[i] = err
		}
	}
	return verdicts
}

// settle sends all that has finished since the last call, so a batch grows with the load and never waits.
func (p *pool) settle(now time.Time) {
	if len(p.finished) == 0 || !p.settler.free(now) {
		return
	}
	n := min(len(p.finished), broker.SettlementsMax)
	batch := p.finished[:n:n]
	p.finished = append([]finished(nil), p.finished[n:]...)
	p.call(&p.settler, func(ctx context.Context) func() {
		settlements := make([]broker.Settlement, len(batch))
		for i := range batch {
			settlements[i] = batch[i].Settlement
		}
		verdicts := p.verdictsOn(ctx, settlements)
		took := time.Since(now)
		return func() {
			p.pace.answered(took)
			p.settled(batch, verdicts)
		}
	})
}

// settled takes the answer to a settlement. What failed for a passing reason is sent again while its lease lasts.
func (p *pool) settled(batch []finished, verdicts []error) {
	p.leave()
	var failure, refusal error
	repeated, refused, now := 0, 0, time.Now()
	for i, f := range batch {
		switch err := verdicts[i]; {
		case err == nil:
		case errors.Is(err, fault.LeaseLost):
			if f.Action == broker.Accept || f.Action == broker.Reject { // The others lead to what happens anyway.
				refusal, refused = err, refused+1
			}
		case !p.passing(err):
			p.stop(fmt.Errorf("cannot settle %s: %w", f.job, err))
		case now.Before(f.job.expires) && !p.overdue(now):
			failure, repeated = err, repeated+1
			p.finished = append(p.finished, f)
		case p.stopping():
			p.abandoned++
		default:
			refusal, refused = err, refused+1
		}
	}
	if refused > 0 {
		p.Report(fmt.Errorf("%d finished job(s) could not be settled while their leases lasted, and may be given out again: %w", refused, refusal))
	}
	if failure == nil {
		p.settler.succeeded()
	} else if p.settler.failed() {
		p.Report(fmt.Errorf("cannot settle %d job(s), and will keep trying: %w", repeated, failure))
	}
}

// renew extends the leases of running jobs, and interrupts the jobs whose leases have run out.
func (p *pool) renew(now time.Time) {
	var due []*Job
	closed, free := p.source.Closed(), p.renewer.free(now)
	for j := range p.running {
		if !closed && !j.due(now) {
			continue
		}
		switch settled, lost := j.state(); {
		case settled || lost != nil:
		case closed:
			j.lose(fault.New(fault.LeaseLost, "the store was closed during %s", j))
		case now.After(j.expires):
			j.lose(fault.New(fault.LeaseLost, "the lease on %s ran out, since it could not be renewed", j))
		case free:
			due = append(due, j)
		}
	}
	if len(due) == 0 {
		return
	}
	settlements := make([]broker.Settlement, len(due))
	for i, j := range due {
		settlements[i] = broker.Settlement{Receipt: j.Receipt, Action: broker.Extend, Delay: new(j.lease)}
	}
	p.call(&p.renewer, func(ctx context.Context) func() {
		verdicts := p.verdictsOn(ctx, settlements)
		return func() { p.renewed(due, verdicts, now) }
	})
}

func (p *pool) renewed(jobs []*Job, verdicts []error, asked time.Time) {
	var failure error
	for i, j := range jobs {
		_, running := p.running[j]
		switch err := verdicts[i]; {
		case err == nil:
			j.granted(asked)
		case errors.Is(err, fault.LeaseLost):
			j.lose(err)
		case running:
			failure = err
		}
	}
	if failure == nil {
		p.renewer.succeeded()
	} else if p.renewer.failed() {
		p.Report(fmt.Errorf("cannot renew leases, and will keep trying: %w", failure))
	}
}
