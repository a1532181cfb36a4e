package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/broker"
)

const (
	// WorkersMax bounds the handlers that one Work runs at once.
	WorkersMax = broker.JobsMax

	tick = 25 * time.Millisecond
	// The pauses after calls that fail.
	pauseMin, pauseMax = 50 * time.Millisecond, time.Second
	// receiveGrace is how long Work waits for a receive once it is stopping, and
	// settleGrace is how long it then tries to settle after its last handler has returned.
	receiveGrace, settleGrace = 3 * time.Second, 10 * time.Second
)

// Options adjust Work.
type Options struct {
	Workers int
	// UntilIdle makes Work return once it holds no job and the queue has none to give. It
	// then does not wait out a failure to receive, either.
	UntilIdle bool
	// Report is told of each failure that Work goes on after, one at a time.
	Report func(error)
}

// pool is the state of one Work.
type pool struct {
	Options
	source Source
	handle Handler
	pace   pace

	parent  context.Context // Work's own
	lasting context.Context // has its values, and does not end
	results chan result
	answers chan func() // each applies the answer to a call

	ready      []*Job
	readyBytes int
	running    map[*Job]struct{}
	finished   []finished // not yet sent

	receiver, settler, renewer caller
	left                       bool      // a job has left since the last receive began
	dryUntil                   time.Time // under UntilIdle, when to ask an empty queue again, unless a job leaves first

	stopped   time.Time // when it began to stop
	lastEnded time.Time // when a handler last returned while it was stopping
	abandoned int       // jobs whose settlement was given up while it was stopping
	err       error
}

// caller makes one call at a time, and pauses after failures.
type caller struct {
	cancel  context.CancelFunc // ends the call under way, if there is one
	after   time.Time
	backoff retry.Backoff
}

func (c *caller) busy() bool { return c.cancel != nil }

func (c *caller) free(now time.Time) bool { return !c.busy() && !now.Before(c.after) }

func (c *caller) abandon() {
	if c.busy() {
		c.cancel()
	}
}

// failed starts a pause, and reports whether the call before had succeeded.
func (c *caller) failed() (first bool) {
	if first = c.after.IsZero(); first {
		c.backoff = retry.Backoff{Min: pauseMin, Max: pauseMax}
	}
	c.after = time.Now().Add(c.backoff.Next())
	return first
}

func (c *caller) succeeded() { c.after = time.Time{} }

// call runs do on a goroutine, and then what that returns on Work's.
func (p *pool) call(c *caller, do func(context.Context) (apply func())) {
	ctx, cancel := context.WithCancel(p.lasting)
	c.cancel = cancel
	go func() {
		apply := do(ctx)
		cancel()
		p.answers <- func() { c.cancel = nil; apply() }
	}()
}

// Work runs handle on source's jobs until ctx ends or a call fails for good. It then releases the
// jobs that have not started, and waits for the rest. A handler's context ends only with its lease.
func Work(ctx context.Context, source Source, o Options, handle Handler) error {
	if o.Workers < 1 || o.Workers > WorkersMax {
		return fault.New(fault.InvalidRequest, "the number of workers must be from 1 to %d, not %d", WorkersMax, o.Workers)
	}
	p := &pool{
		Options: o, source: source, handle: handle, parent: ctx, lasting: context.WithoutCancel(ctx),
		results: make(chan result, o.Workers), answers: make(chan func()), running: map[*Job]struct{}{},
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ended := ctx.Done(); ; {
		if ctx.Err() != nil {
			ended = nil
			p.stop(nil)
		}
		now := time.Now()
		p.start(now)
		p.settle(now)
		p.receive(now)
		if p.stopping() && !p.holds() && !p.receiver.busy() && !p.renewer.busy() {
			return p.outcome()
		}
		ticks := ticker.C
		if !p.holds() && p.receiver.busy() && !p.stopping() {
			ticks = nil // An idle process sleeps.
		}
		select {
		case <-ended:
		case r := <-p.results:
			p.finish(r)
		case apply := <-p.answers:
			apply()
		case <-ticks:
			p.sweep(time.Now())
		}
	}
}

func (p *pool) holds() bool {
	return len(p.ready)+len(p.running)+len(p.finished) > 0 || p.settler.busy()
}

func (p *pool) stopping() bool { return !p.stopped.IsZero() }

// stop makes Work wind down. It returns the first err that is not nil.
func (p *pool) stop(err error) {
	if !p.stopping() {
		p.stopped = time.Now()
		p.lastEnded = p.stopped
	}
	if p.err == nil {
		p.err = err
	}
}

func (p *pool) outcome() error {
	if p.err == nil && p.abandoned > 0 {
		return fault.New(fault.Timeout, "%d job(s) could not be settled in time, and may be given out again", p.abandoned)
	}
	return p.err
}

// passing reports whether a call that failed with err is worth making again.
func (p *pool) passing(err error) bool {
	class := fault.CodeOf(err).Class()
	return !p.source.Closed() && (class == fault.ClassUnavailable || class == fault.ClassExhausted || class == fault.ClassInternal)
}

// start gives ready jobs to idle workers. It releases those that are not to start here.
func (p *pool) start(now time.Time) {
	for len(p.ready) > 0 {
		j := p.ready[0]
		stale := j.due(now) || len(p.running) == p.Workers && now.Sub(j.since) > patience*p.pace.horizon()
		if !stale && !p.stopping() && len(p.running) == p.Workers {
			return
		}
		p.ready[0], p.ready, p.readyBytes = nil, p.ready[1:], p.readyBytes-j.size()
		if stale || p.stopping() {
			p.pace.surprised()
			p.enqueue(j, broker.Settlement{Action: broker.GiveBack})
			continue
		}
		var ctx context.Context
		ctx, j.cancel = context.WithCancelCause(p.lasting)
		p.running[j] = struct{}{}
		go run(ctx, p.handle, j, p.results)
	}
}

// finish settles a job by its handler's result, unless the handler has done that.
func (p *pool) finish(r result) {
	j := r.job
	delete(p.running, j)
	j.cancel(nil)
	p.pace.finished(r.took)
	if p.stopping() {
		p.lastEnded = time.Now()
	}
	s := settlementFor(r.err)
	settled, lost := j.state()
	if o, ok := errors.AsType[*Outcome](r.err); ok && o.Stop {
		p.stop(o.Err)
	} else if ended := p.parent.Err(); !ok && ended != nil && errors.Is(r.err, ended) {
		s = broker.Settlement{Action: broker.GiveBack} // The handler chose to stop with Work.
	} else if r.err != nil && s.Action != broker.GiveBack {
		if lost != nil && !settled && !errors.Is(r.err, fault.LeaseLost) {
			r.err = fmt.Errorf("%w, after its lease was lost: %w", r.err, lost)
		}
		p.Report(fmt.Errorf("%s failed: %w", j, r.err))
	}
	if settled {
		p.leave()
		return
	}
	p.enqueue(j, s)
}

// leave notes that a job is no longer held, which may free the next of its key.
func (p *pool) leave() { p.dryUntil, p.left = time.Time{}, true }

// sweep does what is due by now.
func (p *pool) sweep(now time.Time) {
	p.renew(now)
	if !p.stopping() {
		return
	}
	if now.Sub(p.stopped) > receiveGrace {
		p.receiver.abandon()
	}
	if len(p.running) == 0 {
		p.renewer.abandon()
	}
	if p.overdue(now) {
		p.settler.abandon()
	}
}

// overdue reports whether only settlements keep Work from returning, and have had their time.
func (p *pool) overdue(now time.Time) bool {
	return p.stopping() && len(p.running) == 0 && now.Sub(p.lastEnded) > settleGrace
}
