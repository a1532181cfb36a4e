package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
)

// Handler does a job. Nil accepts it, and an error retries it, unless that holds an Outcome.
type Handler func(ctx context.Context, job *Job) error

// Outcome is a handler's error that says how to settle its job.
type Outcome struct {
	Err    error // may be nil
	Action broker.Action
	Delay  *time.Duration // of a retry
	// Stop makes Work stop, and return Err.
	Stop bool
}

func (o *Outcome) Error() string {
	if o.Err == nil {
		return "the handler gave no reason"
	}
	return o.Err.Error()
}

func (o *Outcome) Unwrap() error { return o.Err }

// result is how a handler ended.
type result struct {
	job  *Job
	err  error
	took time.Duration
}

var errGoexit = errors.New("the handler ended its goroutine")

// run calls handle, and sends its result however it ends.
func run(ctx context.Context, handle Handler, j *Job, results chan<- result) {
	began, err := time.Now(), errGoexit
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n\n%s", r, debug.Stack())
		}
		results <- result{j, err, time.Since(began)}
	}()
	if err = handle(ctx, j); err != nil {
		_ = err.Error() // A nil pointer in an error panics here, where that only fails the job.
	}
}

// settlementFor returns what a handler's error asks for.
func settlementFor(err error) broker.Settlement {
	if err == nil {
		return broker.Settlement{Action: broker.Accept}
	}
	reason, _, _ := strings.Cut(err.Error(), "\n")
	s := broker.Settlement{Action: broker.Retry, Reason: reason}
	if o, ok := errors.AsType[*Outcome](err); ok {
		if s.Action = o.Action; o.Delay != nil {
			// A delay that is refused would stop all the work, and it may be another system's word.
			s.Delay = new(min(max(*o.Delay, 0), time.Duration(settings.DelayMaxMs)*time.Millisecond))
		}
	}
	return s
}
