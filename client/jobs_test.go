package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/oncelogtest"
)

// queueStory is one case's queue, which has no backoff, on a topic with the records a to e.
type queueStory struct {
	*testing.T
	ctx   context.Context
	store *oncelog.Store
	name  string // of both the topic and the queue
	topic *oncelog.Topic
	queue *oncelog.Queue
}

func TestQueueConformance(t *testing.T) {
	t.Run("library", func(t *testing.T) { t.Parallel(); conformQueues(t, openLibrary(t)) })
	t.Run("client", func(t *testing.T) { t.Parallel(); conformQueues(t, dialAddress(t, oncelogtest.Start(t).URL())) })
}

func conformQueues(t *testing.T, store *oncelog.Store) {
	for name, story := range map[string]func(queueStory){
		"settle": settlesEachWay, "late": refusesLateSettlements, "await": waitsForJobs, "dead": keepsTheDead, "manage": isManaged,
		"transact": acceptsInATransaction, "mistakes": refusesQueueMistakes,
		"work": worksByResult, "renew": renewsLeases, "stop": stopsCleanly, "order": worksInKeyOrder,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			s := queueStory{T: t, ctx: ctx, store: store, name: "queue-" + name}
			var err error
			s.topic, err = store.CreateTopic(ctx, s.name, oncelog.TopicOptions{})
			succeed(t, err)
			succeed(t, errorOf(s.topic.Append(ctx, valued("a", "b", "c", "d", "e")...)))
			s.queue = s.open(oncelog.QueueSettings(map[string]string{"share.retry.backoff.ms": "0", "share.delivery.count.limit": "3"}))
			story(s)
		})
	}
}

func (s queueStory) open(opts ...oncelog.QueueOption) *oncelog.Queue {
	s.Helper()
	q, err := s.topic.Queue(s.ctx, s.name, opts...)
	succeed(s.T, err)
	return q
}

// gives polls for jobs, and checks their values and attempts, such as "a1 b2".
func (s queueStory) gives(limit int, want string) []oncelog.Job {
	s.Helper()
	jobs, err := s.queue.Poll(s.ctx, limit)
	var got []string
	for _, j := range jobs {
		got = append(got, fmt.Sprintf("%s%d", j.Value, j.Attempt))
	}
	if slices.Sort(got); err != nil || strings.Join(got, " ") != want {
		s.Fatalf("received %q, %v; want %q", got, err, want)
	}
	return jobs
}

func (s queueStory) counts(waiting, inFlight, retrying, dead int64) {
	s.Helper()
	info, err := s.store.DescribeQueue(s.ctx, s.name)
	if got, want := [4]int64{info.Waiting, info.InFlight, info.Retrying, info.Dead}, [4]int64{waiting, inFlight, retrying, dead}; err != nil || got != want {
		s.Fatalf("waiting, in flight, retrying and dead are %v, %v; want %v", got, err, want)
	}
}

func (s queueStory) dead(want string) {
	s.Helper()
	var got []string
	for d, err := range s.queue.Dead(s.ctx) {
		succeed(s.T, err)
		got = append(got, fmt.Sprintf("%s%d %v %s", d.Value, d.Attempts, d.Cause, d.Reason))
	}
	if strings.Join(got, ", ") != want {
		s.Fatalf("the dead are %q, want %q", got, want)
	}
}

func settlesEachWay(s queueStory) {
	jobs := s.gives(9, "a1 b1 c1 d1 e1")
	s.gives(9, "")
	succeed(s.T, errors.Join(jobs[0].Extend(s.ctx, 0), jobs[0].Accept(s.ctx), jobs[0].Accept(s.ctx), jobs[1].Retry(s.ctx, 0),
		jobs[2].Retry(s.ctx, time.Hour), jobs[3].Reject(s.ctx, "bad"), jobs[4].Release(s.ctx)))
	s.counts(1, 0, 2, 1)
	succeed(s.T, s.queue.Accept(s.ctx, s.gives(9, "b2 e1")...))
	s.counts(0, 0, 1, 1)
}

func refusesLateSettlements(s queueStory) {
	late := s.gives(1, "a1")[0]
	rest := s.gives(9, "b1 c1 d1 e1")
	succeed(s.T, late.Extend(s.ctx, time.Second))
	again, err := s.queue.Receive(s.ctx, 9)
	if err != nil || len(again) != 1 || again[0].Attempt != 2 {
		s.Fatalf("after its lease ran out: %+v, %v", again, err)
	}
	for _, err := range []error{late.Extend(s.ctx, 0), late.Retry(s.ctx, 0), late.Reject(s.ctx, ""), late.Release(s.ctx), s.queue.Accept(s.ctx, append(rest, late)...)} {
		failWith(s.T, oncelog.ErrLeaseLost, err)
	}
	s.counts(0, 1, 0, 0)
	succeed(s.T, again[0].Accept(s.ctx))
}

func waitsForJobs(s queueStory) {
	s.gives(9, "a1 b1 c1 d1 e1")
	soon, cancel := context.WithTimeout(s.ctx, 20*time.Millisecond)
	defer cancel()
	failWith(s.T, context.DeadlineExceeded, errorOf(s.queue.Receive(soon, 1)))
	succeed(s.T, s.topic.AddPartitions(s.ctx, 2))
	appended := make(chan error)
	time.AfterFunc(50*time.Millisecond, func() { appended <- errorOf(s.topic.Partition(1).Append(s.ctx, valued("f")...)) })
	jobs, err := s.queue.Receive(s.ctx, 9)
	if succeed(s.T, errors.Join(err, <-appended)); len(jobs) != 1 || string(jobs[0].Value) != "f" || jobs[0].Partition != 1 {
		s.Fatalf("received %+v", jobs)
	}
}

func keepsTheDead(s queueStory) {
	jobs := s.gives(9, "a1 b1 c1 d1 e1")
	succeed(s.T, errors.Join(jobs[0].Retry(s.ctx, 0), jobs[1].Reject(s.ctx, "bad"), jobs[2].Reject(s.ctx, ""), s.queue.Accept(s.ctx, jobs[3:]...)))
	succeed(s.T, s.gives(9, "a2")[0].Retry(s.ctx, 0))
	succeed(s.T, s.gives(9, "a3")[0].Retry(s.ctx, 0))
	s.dead("a3 failed , b1 rejected bad, c1 rejected ")
	retried := func(want int64) func(int64, error) {
		return func(n int64, err error) {
			if n != want || err != nil {
				s.Fatalf("retried %d, %v; want %d", n, err, want)
			}
		}
	}
	retried(0)(s.queue.RetryDead(s.ctx, 0))
	retried(1)(s.queue.RetryDead(s.ctx, 0, 1))
	s.gives(9, "b1")
	retried(0)(s.queue.DiscardDead(s.ctx, 0))
	retried(1)(s.queue.DiscardDead(s.ctx, 0, 2))
	retried(1)(s.queue.RetryAllDead(s.ctx))
	succeed(s.T, s.gives(9, "a1")[0].Reject(s.ctx, ""))
	retried(1)(s.queue.DiscardAllDead(s.ctx))
	s.gives(9, "")
	s.dead("")
}

func isManaged(s queueStory) {
	held := s.gives(2, "a1 b1")
	all, err := s.store.Queues(s.ctx)
	i := slices.IndexFunc(all, func(q oncelog.QueueInfo) bool { return q.Name == s.name })
	if err != nil || i < 0 || all[i].InFlight != 2 || len(all[i].Partitions) != 1 || all[i].Partitions[0].Topic != s.name || all[i].Partitions[0].End != 5 {
		s.Fatalf("listed %+v, %v", all, err)
	}
	failWith(s.T, oncelog.ErrInvalidSetting, s.store.AlterQueue(s.ctx, s.name, map[string]string{"share.ordering": "sideways"}))
	if info, err := s.store.DescribeQueue(s.ctx, s.name); err != nil || info.Settings["share.delivery.count.limit"] != "3" || info.Settings["share.auto.offset.reset"] != "earliest" {
		s.Fatalf("the settings are %v, %v", info.Settings, err)
	}
	succeed(s.T, s.queue.Seek(s.ctx, oncelog.AtOffset(1)))
	failWith(s.T, oncelog.ErrLeaseLost, held[1].Accept(s.ctx))
	s.gives(9, "b1 c1 d1 e1")

	succeed(s.T, s.store.DeleteQueue(s.ctx, s.name))
	failWith(s.T, oncelog.ErrQueueNotFound, errorOf(s.store.DescribeQueue(s.ctx, s.name)))
	deleted := s.queue
	s.queue = s.open(oncelog.QueueStartAt(oncelog.AtOffset(3)))
	failWith(s.T, oncelog.ErrQueueNotFound, errorOf(deleted.Poll(s.ctx, 1)))
	failWith(s.T, oncelog.ErrQueueNotFound, deleted.Work(s.ctx, 1, nil))
	s.gives(9, "d1 e1")
}

func acceptsInATransaction(s queueStory) {
	out, err := s.store.CreateTopic(s.ctx, s.name+"-out", oncelog.TopicOptions{})
	succeed(s.T, err)
	copyOut := func(jobs ...oncelog.Job) error {
		return s.store.Transact(s.ctx, func(tx *oncelog.Txn) error {
			for _, j := range jobs {
				tx.Append(out, oncelog.Record{Value: j.Value})
				tx.Accept(j)
			}
			return nil
		})
	}
	jobs := s.gives(9, "a1 b1 c1 d1 e1")
	succeed(s.T, copyOut(jobs[:2]...))
	failWith(s.T, oncelog.ErrLeaseLost, copyOut(jobs[0])) // Its output would be there twice.
	succeed(s.T, jobs[3].Release(s.ctx))
	failWith(s.T, oncelog.ErrLeaseLost, copyOut(jobs[2:4]...))
	succeed(s.T, s.store.Transact(s.ctx, func(tx *oncelog.Txn) error { tx.Accept(jobs[4]); return nil }))
	succeed(s.T, copyOut(jobs[2]))
	holds(s.T, out.Read(s.ctx), "a b c")
	s.counts(1, 0, 0, 0)
	failWith(s.T, fault.InvalidRequest, copyOut(oncelog.Job{}))
}

func refusesQueueMistakes(s queueStory) {
	other, err := s.topic.Queue(s.ctx, s.name+"-other")
	succeed(s.T, err)
	job := s.gives(1, "a1")[0]
	for i, err := range []error{
		errorOf(s.queue.Receive(s.ctx, 0)), s.queue.Work(s.ctx, 0, nil), oncelog.Job{}.Accept(s.ctx), other.Accept(s.ctx, job),
		errorOf(s.topic.Queue(s.ctx, s.name, oncelog.QueueLease(30))), job.Retry(s.ctx, -time.Second), job.Extend(s.ctx, 1000*time.Hour),
		errorOf(s.topic.Queue(s.ctx, "")), s.queue.Seek(s.ctx, oncelog.Position{}),
	} {
		if fault.CodeOf(err).Class() != fault.ClassInvalid {
			s.Errorf("mistake %d gave %v", i, err)
		}
	}
	if errorOf(s.topic.Partition(0).Cursor(s.ctx, s.name)) == nil {
		s.Error("a cursor took the queue's name")
	}
	s.counts(4, 1, 0, 0)

	succeed(s.T, s.store.DeleteTopic(s.ctx, s.name))
	succeed(s.T, errorOf(s.store.CreateTopic(s.ctx, s.name, oncelog.TopicOptions{})))
	failWith(s.T, oncelog.ErrTopicNotFound, s.queue.Seek(s.ctx, oncelog.Latest()))
	failWith(s.T, oncelog.ErrTopicNotFound, errorOf(s.topic.Queue(s.ctx, s.name)))
	if err := errorOf(s.queue.Poll(s.ctx, 1)); fault.CodeOf(err).Class() != fault.ClassNotFound {
		s.Errorf("the queue of a deleted topic gave %v", err)
	}
}
