package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	testLease = 30 * time.Second
	roundTrip = 2 * time.Millisecond
)

// fakeQueue gives each record out once, unless it is released. Its time is synctest's.
type fakeQueue struct {
	mu       sync.Mutex
	waiting  []int64
	attempt  int
	leases   map[string]time.Time
	settled  map[int64]broker.Settlement
	failure  error
	closed   atomic.Bool
	calls    int
	heldMost int
	released int
	reports  []string
}

func newFakeQueue(records int64) *fakeQueue {
	q := &fakeQueue{attempt: 1, leases: map[string]time.Time{}, settled: map[int64]broker.Settlement{}}
	for offset := range records {
		q.waiting = append(q.waiting, offset)
	}
	return q
}

func (q *fakeQueue) with(do func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	do()
}

func (q *fakeQueue) Closed() bool { return q.closed.Load() }

func (q *fakeQueue) Receive(ctx context.Context, limit int, wait time.Duration) (jobs *broker.Jobs, err error) {
	jobs = &broker.Jobs{Lease: testLease}
	q.with(func() {
		if q.calls, err = q.calls+1, q.failure; err != nil {
			return
		}
		n := min(limit, len(q.waiting))
		for _, offset := range q.waiting[:n] {
			receipt := strconv.FormatInt(offset, 10)
			q.leases[receipt] = time.Now().Add(testLease)
			jobs.Jobs = append(jobs.Jobs, broker.Job{Record: record.Record{Offset: offset}, Attempt: q.attempt, Receipt: receipt})
		}
		q.waiting, q.heldMost = q.waiting[n:], max(q.heldMost, len(q.leases))
	})
	if time.Sleep(roundTrip); err == nil && len(jobs.Jobs) == 0 {
		time.Sleep(wait)
	}
	return jobs, errors.Join(err, ctx.Err()) // An answer that nobody waits for is lost.
}

func (q *fakeQueue) Settle(_ context.Context, settlements []broker.Settlement) ([]error, error) {
	defer time.Sleep(roundTrip)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.calls++; q.failure != nil {
		return nil, q.failure
	}
	verdicts := make([]error, len(settlements))
	for i, s := range settlements {
		offset, _ := strconv.ParseInt(s.Receipt, 10, 64)
		ends := q.leases[s.Receipt]
		switch delete(q.leases, s.Receipt); {
		case time.Now().After(ends):
			verdicts[i] = fault.New(fault.LeaseLost, "receipt %s has expired", s.Receipt)
		case s.Action == broker.Extend:
			q.leases[s.Receipt] = time.Now().Add(*s.Delay)
		case s.Action == broker.GiveBack:
			q.waiting, q.released = append(q.waiting, offset), q.released+1
		default:
			q.settled[offset] = s
		}
	}
	return verdicts, nil
}

func (q *fakeQueue) work(ctx context.Context, o Options, handle Handler) error {
	o.Report = func(err error) { q.with(func() { q.reports = append(q.reports, err.Error()) }) }
	return Work(ctx, q, o, handle)
}

// drain works until the queue is idle.
func (q *fakeQueue) drain(t *testing.T, workers int, handle Handler) {
	t.Helper()
	if err := q.work(t.Context(), Options{Workers: workers, UntilIdle: true}, handle); err != nil {
		t.Fatal(err)
	}
}

// follow starts Work, and returns what stops it.
func (q *fakeQueue) follow(t *testing.T, workers int, handle Handler) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- q.work(ctx, Options{Workers: workers}, handle) }()
	return func() error { cancel(); return <-done }
}

func (q *fakeQueue) expect(t *testing.T, settled, waiting int, reports ...string) {
	t.Helper()
	q.with(func() {
		if len(q.settled) != settled || len(q.waiting) != waiting || len(q.leases) != 0 {
			t.Errorf("%d settled, %d waiting and %d leased, want %d, %d and 0", len(q.settled), len(q.waiting), len(q.leases), settled, waiting)
		}
		if !slices.EqualFunc(q.reports, reports, strings.Contains) {
			t.Errorf("reported %q, want %q", q.reports, reports)
		}
	})
}

func taking(d time.Duration) Handler {
	return func(context.Context, *Job) error { time.Sleep(d); return nil }
}

func story(t *testing.T, name string, tell func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, tell) })
}

func TestHowManyJobsAreHeld(t *testing.T) {
	story(t, "tiny jobs go in batches", func(t *testing.T) {
		q := newFakeQueue(20_000)
		q.drain(t, 8, taking(10*time.Microsecond))
		if q.expect(t, 20_000, 0); q.calls > 200 || q.released > 0 {
			t.Errorf("%d calls were made, and %d jobs released", q.calls, q.released)
		}
	})
	story(t, "slow jobs are not received ahead", func(t *testing.T) {
		q := newFakeQueue(100)
		var running, most atomic.Int32
		q.drain(t, 4, func(_ context.Context, j *Job) error {
			defer running.Add(-1)
			if n := running.Add(1); n > most.Load() {
				most.Store(n)
			}
			time.Sleep(time.Duration(100+j.Record.Offset) * time.Millisecond)
			return nil
		})
		if q.expect(t, 100, 0); most.Load() != 4 || q.heldMost > 8 || q.released > 0 {
			t.Errorf("%d ran at once, %d were held, and %d released", most.Load(), q.heldMost, q.released)
		}
	})
	story(t, "jobs behind ones that turn slow are released", func(t *testing.T) {
		q := newFakeQueue(5000)
		stop := q.follow(t, 2, func(_ context.Context, j *Job) error {
			if j.Record.Offset >= 3000 {
				time.Sleep(5 * time.Second)
			}
			return nil
		})
		time.Sleep(time.Second)
		q.with(func() {
			if len(q.leases) != 2 || q.released == 0 {
				t.Errorf("%d jobs are held, and %d were released", len(q.leases), q.released)
			}
		})
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		q.expect(t, 3002, 1998)
	})
	story(t, "jobs that keep coming back are not received ahead", func(t *testing.T) {
		q := newFakeQueue(500)
		q.attempt = suspectAttempt
		q.drain(t, 2, taking(time.Microsecond))
		if q.expect(t, 500, 0); q.heldMost > 10 {
			t.Errorf("%d were held", q.heldMost)
		}
	})
}

type nilError struct{ text string }

func (e *nilError) Error() string { return e.text }

func TestAJobIsSettledByItsResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cases := []struct {
			do   func() error
			want string
		}{
			{func() error { return nil }, "1 "},
			{func() error { return errors.New("no\nmore") }, "2 no"},
			{func() error { panic("oops") }, "2 panic: oops"},
			{func() error { runtime.Goexit(); return nil }, "2 the handler ended"},
			{func() error { return (*nilError)(nil) }, "2 panic: runtime error"},
			{func() error { return fmt.Errorf("bad: %w", &Outcome{Action: broker.Reject}) }, "3 bad: "},
			{func() error { return &Outcome{Err: errors.New("later"), Action: broker.Retry, Delay: new(-time.Hour)} }, "2 later 0s"},
		}
		q := newFakeQueue(int64(len(cases)))
		q.drain(t, 1, func(_ context.Context, j *Job) error { return cases[j.Record.Offset].do() })
		for i, c := range cases {
			s := q.settled[int64(i)]
			if got := fmt.Sprint(s.Action, " ", s.Reason, " ", s.Delay); !strings.HasPrefix(got, c.want) {
				t.Errorf("case %d was settled as %q, want %q", i, got, c.want)
			}
		}
		q.expect(t, len(cases), 0, "attempt 1 at partition 0, offset 1 failed: no", "work_test.go", "goroutine", "nil pointer", "bad", "later")
	})
}

func TestLeases(t *testing.T) {
	awaitLoss := func(cause chan<- error) Handler {
		return func(ctx context.Context, _ *Job) error {
			<-ctx.Done()
			cause <- context.Cause(ctx)
			return context.Cause(ctx)
		}
	}
	story(t, "a long job keeps its lease, also through an outage", func(t *testing.T) {
		q := newFakeQueue(1)
		time.AfterFunc(time.Minute, func() { q.with(func() { q.failure = fault.NoLeader }) })
		time.AfterFunc(time.Minute+12*time.Second, func() { q.with(func() { q.failure = nil }) })
		q.drain(t, 1, func(ctx context.Context, _ *Job) error { time.Sleep(4 * testLease); return ctx.Err() })
		q.expect(t, 1, 0, "cannot renew")
	})
	for name, lose := range map[string]func(*fakeQueue){
		"a failover":    func(q *fakeQueue) { clear(q.leases) },
		"a long outage": func(q *fakeQueue) { q.failure = fault.Closed },
		"closing":       func(q *fakeQueue) { q.closed.Store(true) },
	} {
		story(t, name+" interrupts a job before its lease is over", func(t *testing.T) {
			q, cause, began := newFakeQueue(1), make(chan error), time.Now()
			stop := q.follow(t, 1, awaitLoss(cause))
			time.Sleep(time.Second)
			q.with(func() { lose(q) })
			if err := <-cause; !errors.Is(err, fault.LeaseLost) || time.Since(began) >= testLease {
				t.Errorf("the job was interrupted by %v after %v", err, time.Since(began))
			}
			_ = stop()
		})
	}
	story(t, "a handler that settles is left alone", func(t *testing.T) {
		q := newFakeQueue(2)
		q.drain(t, 2, func(ctx context.Context, j *Job) error {
			done := Settling([]*Job{j}) // as a slow transaction does
			_, err := Settle(ctx, q, []*Job{{Job: j.Job}}, broker.Settlement{Action: broker.Reject})
			time.Sleep(2 * testLease)
			done(func(int) bool { return true })
			return errors.Join(err, ctx.Err())
		})
		q.expect(t, 2, 0)
	})
}

func TestOutages(t *testing.T) {
	story(t, "a passing one is waited out", func(t *testing.T) {
		q := newFakeQueue(10)
		stop := q.follow(t, 1, taking(time.Second))
		time.Sleep(1500 * time.Millisecond)
		q.with(func() { q.failure = fault.Closed })
		time.Sleep(20 * time.Second)
		q.with(func() { q.failure = nil })
		time.Sleep(20 * time.Second)
		if err := stop(); err != nil || q.calls > 150 {
			t.Errorf("Work returned %v after %d calls", err, q.calls)
		}
		slices.Sort(q.reports)
		q.expect(t, 10, 0, "cannot receive", "cannot settle 1 job")
	})
	story(t, "a lasting failure is returned", func(t *testing.T) {
		q := newFakeQueue(0)
		time.AfterFunc(time.Minute, func() { q.with(func() { q.failure = fault.UnknownGroup }) })
		if err := q.work(t.Context(), Options{Workers: 1}, taking(0)); !errors.Is(err, fault.UnknownGroup) {
			t.Errorf("Work returned %v", err)
		}
	})
	story(t, "what cannot be settled at the end is an error", func(t *testing.T) {
		q := newFakeQueue(1)
		stop := q.follow(t, 1, taking(time.Second))
		time.Sleep(time.Second / 2)
		q.with(func() { q.failure = fault.Closed })
		if began, err := time.Now(), stop(); err == nil || time.Since(began) > settleGrace+2*pauseMax {
			t.Errorf("Work returned %v after %v", err, time.Since(began))
		}
	})
}

func TestStopping(t *testing.T) {
	story(t, "at any moment leaves nothing leased", func(t *testing.T) {
		for after := time.Duration(0); after < 20*time.Millisecond; after += 700 * time.Microsecond {
			q := newFakeQueue(2000)
			var done atomic.Int32
			stop := q.follow(t, 4, func(ctx context.Context, _ *Job) error {
				time.Sleep(100 * time.Microsecond)
				done.Add(1)
				return ctx.Err()
			})
			time.Sleep(after)
			if err := stop(); err != nil {
				t.Fatal(err)
			}
			q.expect(t, int(done.Load()), 2000-int(done.Load()))
		}
	})
	story(t, "goes on renewing the jobs that run", func(t *testing.T) {
		q := newFakeQueue(3)
		stop := q.follow(t, 2, taking(2*testLease))
		time.Sleep(time.Second)
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		q.expect(t, 2, 1)
	})
	story(t, "a handler that stops too spends no attempt", func(t *testing.T) {
		q := newFakeQueue(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := q.work(ctx, Options{Workers: 1}, func(context.Context, *Job) error { <-ctx.Done(); return fmt.Errorf("send: %w", ctx.Err()) })
		if q.expect(t, 0, 1); err != nil {
			t.Error(err)
		}
	})
}
