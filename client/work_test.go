package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/oncelogtest"
)

var quietly = oncelog.OnError(func(error) {})

func worksByResult(s queueStory) {
	out, err := s.store.CreateTopic(s.ctx, s.name+"-out", oncelog.TopicOptions{})
	succeed(s.T, err)
	succeed(s.T, errorOf(s.topic.Append(s.ctx, valued("f")...)))
	var reports []error
	errDown := errors.New("down")
	succeed(s.T, s.queue.Work(s.ctx, 4, func(ctx context.Context, job oncelog.Job) error {
		switch string(job.Value) {
		case "a":
			panic("oops")
		case "b":
			return fmt.Errorf("parse: %w", oncelog.Reject(errors.New("bad \xff")))
		case "c":
			return oncelog.RetryAfter(time.Hour, errDown)
		case "d":
			return job.Retry(ctx, time.Hour)
		case "e":
			return s.store.Transact(ctx, func(tx *oncelog.Txn) error {
				tx.Append(out, oncelog.Record{Value: job.Value})
				tx.Accept(job)
				return nil
			})
		}
		return nil
	}, oncelog.UntilIdle(), oncelog.OnError(func(err error) { reports = append(reports, err) })))
	s.counts(0, 0, 2, 2)
	s.dead("a3 failed panic: oops, b1 rejected parse: bad ")
	holds(s.T, out.Read(s.ctx), "e")
	if len(reports) != 5 || !errors.Is(errors.Join(reports...), errDown) {
		s.Errorf("reported %q", reports)
	}
}

func renewsLeases(s queueStory) {
	const lease = 3 * time.Second
	succeed(s.T, s.queue.Accept(s.ctx, s.gives(4, "a1 b1 c1 d1")...))
	var runs atomic.Int32
	succeed(s.T, s.open(oncelog.QueueLease(lease)).Work(s.ctx, 2, func(ctx context.Context, _ oncelog.Job) error {
		if runs.Add(1) > 1 {
			return nil
		}
		select {
		case <-ctx.Done():
			s.Errorf("the job was interrupted: %v", context.Cause(ctx))
		case <-time.After(lease + lease/6):
			succeed(s.T, s.queue.Seek(ctx, oncelog.Latest()))
			if <-ctx.Done(); !errors.Is(context.Cause(ctx), oncelog.ErrLeaseLost) {
				s.Errorf("after a seek, the job was interrupted by %v", context.Cause(ctx))
			}
		}
		return ctx.Err()
	}, oncelog.UntilIdle(), quietly))
	if runs.Load() != 1 {
		s.Errorf("the job ran %d times", runs.Load())
	}
}

func stopsCleanly(s queueStory) {
	const total, stopAt = 1500, 600
	succeed(s.T, errorOf(s.topic.Append(s.ctx, make([]oncelog.Record, total-5)...)))
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	var done atomic.Int64
	handle := func(ctx context.Context, job oncelog.Job) error {
		if job.Attempt != 1 {
			s.Errorf("offset %d is at attempt %d", job.Offset, job.Attempt)
		}
		if done.Add(1) == stopAt {
			stop()
		}
		return ctx.Err()
	}
	succeed(s.T, s.queue.Work(ctx, 4, handle))
	s.counts(total-done.Load(), 0, 0, 0)
	succeed(s.T, s.queue.Work(s.ctx, 4, handle, oncelog.UntilIdle()))
	if s.counts(0, 0, 0, 0); done.Load() != total {
		s.Errorf("%d jobs ran", done.Load())
	}
}

func worksInKeyOrder(s queueStory) {
	succeed(s.T, s.store.AlterQueue(s.ctx, s.name, map[string]string{"share.ordering": "key"}))
	for i := range 10 {
		value := []byte(strconv.Itoa(i))
		succeed(s.T, errorOf(s.topic.Append(s.ctx, oncelog.Record{Key: []byte("x"), Value: value}, oncelog.Record{Key: []byte("y"), Value: value})))
	}
	var mu sync.Mutex
	seen := map[string]string{}
	succeed(s.T, s.queue.Work(s.ctx, 8, func(_ context.Context, job oncelog.Job) error {
		mu.Lock()
		defer mu.Unlock()
		if seen[string(job.Key)] += string(job.Value); string(job.Value) == "3" && job.Attempt == 1 {
			return errors.New("not yet")
		}
		return nil
	}, oncelog.UntilIdle(), quietly))
	if seen["x"] != "01233456789" || seen["y"] != seen["x"] {
		s.Errorf("ran %q", seen)
	}
}

func TestWorkEndsWhenItsStoreCloses(t *testing.T) {
	for name, store := range map[string]*oncelog.Store{"library": openLibrary(t), "client": dialAddress(t, oncelogtest.Start(t).URL())} {
		t.Run(name, func(t *testing.T) {
			topic, err := store.CreateTopic(t.Context(), "t", oncelog.TopicOptions{})
			succeed(t, err)
			succeed(t, errorOf(topic.Append(t.Context(), valued("a")...)))
			q, err := topic.Queue(t.Context(), "q")
			succeed(t, err)
			failWith(t, oncelog.ErrClosed, q.Work(t.Context(), 2, func(ctx context.Context, _ oncelog.Job) error {
				err := store.Close()
				<-ctx.Done()
				return err
			}, quietly))
		})
	}
}

// Each node is stopped in turn while the workers copy jobs to another topic.
func TestWorkOutlivesEveryNode(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	nodes, reopen := startCluster(t)
	var relays []*relay
	var addresses []string
	for _, node := range nodes {
		relays = append(relays, startRelay(t, node))
		addresses = append(addresses, relays[len(relays)-1].URL)
	}
	store := dialAddress(t, strings.Join(addresses, ","), client.WithRetryFor(2*time.Minute))
	in, err := store.CreateTopic(ctx, "in", oncelog.TopicOptions{Partitions: 3})
	succeed(t, err)
	out, err := store.CreateTopic(ctx, "out", oncelog.TopicOptions{})
	succeed(t, err)
	q, err := in.Queue(ctx, "q", oncelog.QueueLease(2*time.Second), oncelog.QueueSettings(map[string]string{"share.retry.backoff.ms": "0", "share.delivery.count.limit": "1000"}))
	succeed(t, err)
	working, stop := context.WithCancel(ctx)
	defer stop()
	worked := make(chan error, 1)
	go func() {
		worked <- q.Work(working, 4, func(ctx context.Context, job oncelog.Job) error {
			return store.Transact(ctx, func(tx *oncelog.Txn) error {
				tx.Append(out, oncelog.Record{Value: job.Key})
				tx.Accept(job)
				return nil
			})
		}, quietly)
	}()
	const perNode = 20
	for i, node := range nodes {
		var records []oncelog.Record
		for n := range perNode {
			records = append(records, oncelog.Record{Key: fmt.Appendf(nil, "%d.%d", i, n)})
		}
		succeed(t, errorOf(in.Append(ctx, records...)))
		halt(t, node)
		for info, err := store.DescribeQueue(ctx, "q"); info.Waiting+info.InFlight+info.Retrying > 0 ||
			slices.ContainsFunc(info.Partitions, func(p oncelog.QueuePartition) bool { return p.Err != nil }); info, err = store.DescribeQueue(ctx, "q") {
			succeed(t, err)
			time.Sleep(50 * time.Millisecond)
		}
		nodes[i] = reopen(i)
		relays[i].pointAt(t, nodes[i])
		succeed(t, nodes[i].WaitReady(ctx))
	}
	stop()
	succeed(t, <-worked)
	copies, distinct := 0, map[string]bool{}
	for r, err := range out.Read(ctx) {
		succeed(t, err)
		copies, distinct[string(r.Value)] = copies+1, true
	}
	if copies != perNode*len(nodes) || len(distinct) != copies {
		t.Errorf("there are %d copies of %d jobs", copies, len(distinct))
	}
}
