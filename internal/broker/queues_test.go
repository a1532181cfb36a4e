package broker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
)

func TestEachActionSettlesAJob(t *testing.T) {
	withQueueRig(t, 2, nil, func(r *queueRig) {
		r.put(0, "a", "b", "c")
		r.put(1, "d", "e", "f")
		jobs := r.get("a#1 b#1 c#1 d#1 e#1 f#1")
		verdicts, err := r.Settle(r.ctx, "mail", []Settlement{
			{Receipt: jobs[0].Receipt, Action: Accept},
			{Receipt: jobs[3].Receipt, Action: GiveBack},
			{Receipt: "nonsense", Action: Accept},
			{Receipt: jobs[1].Receipt, Action: Retry},
			{Receipt: jobs[2].Receipt, Action: Reject, Reason: "no such user"},
			{Receipt: jobs[4].Receipt, Action: Extend, Delay: new(time.Minute)},
			{Receipt: jobs[5].Receipt, Action: Retry, Delay: new(time.Duration(0))},
		})
		r.check(errors.Join(err, errors.Join(verdicts[:2]...), errors.Join(verdicts[3:]...)))
		r.refused("nonsense", verdicts[2], fault.LeaseLost, `"nonsense"`)
		time.Sleep(time.Millisecond)
		r.settle(Accept, r.get("d#1 f#2")...)
		time.Sleep(time.Second)
		r.settle(Accept, r.get("b#2")...)
		time.Sleep(40 * time.Second)
		if c := r.counts(0, 1, 0, 1); c.Oldest < 41*time.Second || c.Oldest > 42*time.Second {
			t.Errorf("the oldest job is %v old", c.Oldest)
		}
		r.settle(Accept, jobs[4], jobs[4])
		r.get("")
	})
}

func TestABadReceiptTouchesNoLease(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.put(0, "a", "b")
		old := r.get("a#1 b#1")
		time.Sleep(35 * time.Second)
		now := r.get("a#2 b#2")
		others, err := r.Receive(r.ctx, Queue{Name: "other", Topic: "hooks"}, ReceiveRequest{})
		r.check(err)
		bad := []string{old[0].Receipt, others.Jobs[0].Receipt, "", now[0].Receipt[1:], now[0].Receipt + "A"}
		for i := range now[0].Receipt {
			mistyped := []byte(now[0].Receipt)
			mistyped[i] ^= 1
			bad = append(bad, string(mistyped))
		}
		for _, text := range bad {
			r.refused("a bad receipt", r.try(Settlement{Receipt: text, Action: Accept}), fault.LeaseLost, fmt.Sprintf("%q", text))
		}
		r.refused("no action", r.try(Settlement{Receipt: now[0].Receipt}), fault.InvalidRequest, "action")
		r.refused("a negative delay", r.try(Settlement{Receipt: now[0].Receipt, Action: Retry, Delay: new(-time.Second)}), fault.InvalidRequest, "-1s")
		r.refused("a long lease", r.try(Settlement{Receipt: now[0].Receipt, Action: Extend, Delay: new(13 * time.Hour)}), fault.InvalidRequest, "group.share.max")
		r.set("share.renew.acknowledge.enable=false")
		r.refused("extending", r.try(Settlement{Receipt: now[0].Receipt, Action: Extend}), fault.PolicyViolation, "share.renew")
		r.counts(0, 2, 0, 0)

		verdicts, err := r.Settle(r.ctx, "mail", []Settlement{{Receipt: now[0].Receipt, Action: Accept}, {Receipt: old[1].Receipt, Action: Accept}})
		r.check(errors.Join(err, verdicts[0]))
		r.refused("the second of two", verdicts[1], fault.LeaseLost, "offset 1 of hooks-0")
	})
}

func FuzzReceipt(f *testing.F) {
	var c receiptCoder
	f.Add(string(c.write(receipt{partition: 20, incarnation: 3, offset: 1 << 40}, 7)))
	f.Add(string(c.write(receipt{math.MaxUint64, math.MaxUint64, queue.Lease{Epoch: math.MaxUint64, Number: math.MaxUint64}, 1 << 62}, 7)))
	f.Fuzz(func(t *testing.T, text string) {
		if r, ok := c.read(text); ok {
			if again, ok := c.read(string(c.write(r, 7))); !ok || again != r || r.offset+1 <= 0 {
				t.Errorf("%q gave %+v, and then %+v", text, r, again)
			}
		}
	})
}

func TestABusyPartitionStarvesNoOther(t *testing.T) {
	withQueueRig(t, 3, nil, func(r *queueRig) {
		r.put(0, strings.Split(strings.Repeat("a", 100), "")...)
		r.put(2, "z")
		var got []Job
		for range 2 {
			jobs, err := r.Receive(r.ctx, mail, ReceiveRequest{Max: 1})
			r.check(err)
			got = append(got, jobs.Jobs...)
		}
		if text := showJobs(got); !strings.Contains(text, "z") {
			t.Errorf("the first two jobs are %s", text)
		}
	})
}

func TestWaitingWorkersWakeForAnyPartitionAndShareTheJobs(t *testing.T) {
	withQueueRig(t, 40, nil, func(r *queueRig) {
		var mu sync.Mutex
		var got []string
		var workers sync.WaitGroup
		for range 8 {
			workers.Go(func() {
				jobs, err := r.Receive(r.ctx, mail, ReceiveRequest{Wait: 5 * time.Minute})
				if err != nil {
					t.Error(err)
					return
				}
				mu.Lock()
				defer mu.Unlock()
				got = append(got, showJobs(jobs.Jobs))
			})
		}
		time.Sleep(3 * queueSweepInterval)
		began := time.Now()
		r.put(37, "a", "b", "c", "d", "e", "f", "g")
		_, err := r.AddPartitions(r.ctx, "hooks", 41, nil, false)
		r.check(err)
		r.put(40, "h")
		workers.Wait()
		if slices.Sort(got); strings.Join(got, " ") != "a#1 b#1 c#1 d#1 e#1 f#1 g#1 h#1" || time.Since(began) > 50*time.Millisecond {
			t.Errorf("after %v the workers have %q", time.Since(began), got)
		}
		time.Sleep(2 * queueSweepInterval)
		if r.live.find("mail", r.partition("hooks", 0).Shard) != nil {
			t.Error("the node still watches a queue that nobody uses")
		}
	})
}

func TestACallerThatGoesAwayStrandsNoLease(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.get("")
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		r.driver = afterReceive{r.driver, cancel}
		r.put(0, "a")
		if _, err := r.Receive(ctx, mail, ReceiveRequest{}); !errors.Is(err, context.Canceled) {
			t.Errorf("the call gave %v", err)
		}
		r.counts(1, 0, 0, 0)
		r.get("a#1")
	})
}

// afterReceive runs then between a partition's grant and the broker's hearing of it.
type afterReceive struct {
	engine.Driver
	then func()
}

func (a afterReceive) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	if op.Code() == queue.Receive.Code() {
		defer a.then()
	}
	return a.Driver.Send(ctx, to, op, req)
}

func TestALimitOnBytesHoldsAcrossPartitions(t *testing.T) {
	withQueueRig(t, 8, nil, func(r *queueRig) {
		r.put(0, "small")
		r.get("small#1")
		r.put(0, "small")
		synctest.Wait()
		for i := range int32(7) {
			r.put(i+1, strings.Repeat("x", 10_000))
		}
		synctest.Wait()
		got, err := r.Receive(r.ctx, mail, ReceiveRequest{Max: 100, MaxBytes: 5000})
		if r.check(err); len(got.Jobs) != 2 {
			t.Errorf("got %d jobs", len(got.Jobs))
		}
		r.counts(6, 3, 0, 0)
	})
}

func TestAQueueStartsWhereItIsTold(t *testing.T) {
	for name, c := range map[string]struct {
		reset string
		start record.Position
		want  string
	}{
		"by default":   {want: "added#1 later#1 new#1 old#1"},
		"latest":       {reset: "latest", want: "added#1 later#1"},
		"by duration":  {reset: "by_duration:PT30S", want: "added#1 later#1 new#1"},
		"as asked":     {reset: "earliest", start: record.Latest, want: "added#1 later#1"},
		"at an offset": {start: record.AtOffset(1), want: "added#1 later#1 new#1"},
	} {
		t.Run(name, func(t *testing.T) {
			withQueueRig(t, 1, nil, func(r *queueRig) {
				r.put(0, "old")
				time.Sleep(time.Minute)
				r.put(0, "new")
				if c.reset != "" {
					r.set("share.auto.offset.reset=" + c.reset)
				}
				_, err := r.OpenQueue(r.ctx, "mail", "hooks", c.start)
				r.check(err)
				r.put(0, "later")
				_, err = r.AddPartitions(r.ctx, "hooks", 2, nil, false)
				r.check(err)
				r.put(1, "added")
				_, err = r.OpenQueue(r.ctx, "mail", "hooks", record.Latest)
				r.check(err)
				r.get(c.want)
			})
		})
	}
}

func TestAQueueThatIsMadeAgainInheritsNothing(t *testing.T) {
	for name, remove := range map[string]func(*queueRig){
		"the queue": func(r *queueRig) { r.check(r.DeleteQueue(r.ctx, "mail", "")) },
		"its state": func(r *queueRig) { r.check(r.DeleteQueue(r.ctx, "mail", "hooks")) },
		"its topic": func(r *queueRig) {
			r.check(r.DeleteTopic(r.ctx, r.View().Topics.Get("hooks")))
			r.create("hooks", 1, nil)
			r.put(0, "a", "b", "c")
		},
		"only its record": func(r *queueRig) { // As a crash in the middle of deleting leaves it.
			_, err := group.DeleteQueue.Call(r.ctx, r.router, r.View().GroupShard("mail"), &group.DeleteQueueRequest{Group: "mail", Whole: true})
			r.check(err)
			time.Sleep(queueSweepInterval)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withQueueRig(t, 1, nil, func(r *queueRig) {
				r.put(0, "a", "b", "c")
				r.set("share.record.lock.duration.ms=1h")
				q, err := r.OpenQueue(r.ctx, "mail", "hooks", record.Position{})
				r.check(err)
				old := r.get("a#1 b#1 c#1")
				r.settle(Accept, old[0])
				r.settle(Reject, old[1])
				waiter := make(chan error)
				go func() {
					_, err := r.Receive(r.ctx, q, ReceiveRequest{Wait: 5 * time.Minute})
					waiter <- err
				}()
				synctest.Wait()
				remove(r)
				if err := <-waiter; err == nil || !strings.Contains(err.Error(), "deleted") {
					r.t.Errorf("a waiting worker got %v", err)
				}
				r.get("a#1 b#1 c#1")
				r.refused("an old receipt", r.try(Settlement{Receipt: old[2].Receipt, Action: Accept}), fault.LeaseLost, old[2].Receipt)
				_, err = r.Receive(r.ctx, q, ReceiveRequest{})
				r.refused("the old queue", err, fault.UnknownQueue, "deleted")
				r.counts(0, 3, 0, 0)
				if kept := len(r.View().GroupSettings["mail"]) > 0; kept == (name == "the queue") {
					r.t.Errorf("its settings are kept: %v", kept)
				}
			})
		})
	}
}

func TestANameIsAQueueOrACursor(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.get("")
		_, err := r.OpenCursor(r.ctx, "mail", r.partition("hooks", 0), record.Earliest)
		r.refused("a cursor", err, fault.WrongGroupKind, "is a queue")
		_, err = r.OpenCursor(r.ctx, "audit", r.partition("hooks", 0), record.Earliest)
		r.check(err)
		_, err = r.Receive(r.ctx, Queue{Name: "audit", Topic: "hooks"}, ReceiveRequest{})
		r.refused("a queue", err, fault.WrongGroupKind, "is a cursor")
		r.refused("its settings", r.AlterQueue(r.ctx, "audit", changes("share.ordering=key")), fault.WrongGroupKind, "is a cursor")
		r.refused("deleting it", r.DeleteQueue(r.ctx, "audit", ""), fault.UnknownQueue, "audit")
	})
}

func TestSettingsReachAQueueThatHasNoWorker(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.put(0, "a")
		r.settle(Retry, r.get("a#1")...)
		time.Sleep(time.Second)
		last := r.get("a#2")
		r.set("share.delivery.count.limit=2", "share.ordering=key")
		r.settle(Retry, last...)
		r.counts(0, 0, 0, 1)

		r.check(r.AlterGroup(r.ctx, "mail", Alteration{Replace: true}))
		info, err := r.DescribeQueue(r.ctx, "mail")
		r.check(err)
		for name, want := range map[string]string{"share.delivery.count.limit": "5", "share.ordering": "key", "share.isolation.level": "read_committed"} {
			if i := slices.IndexFunc(info.Settings, func(s meta.Setting) bool { return s.Name == name }); info.Settings[i].Value != want {
				t.Errorf("after Kafka's tools replaced the settings, %s is %s", name, info.Settings[i].Value)
			}
		}
	})
}

func TestSeekingGivesRecordsOutAgain(t *testing.T) {
	withQueueRig(t, 2, nil, func(r *queueRig) {
		r.put(0, "a", "b")
		r.put(1, "c")
		all, first := QueueScope{Name: "mail"}, QueueScope{Name: "mail", Partition: new(int32(0))}
		_, err := r.SeekQueue(r.ctx, all, record.Earliest, false)
		r.refused("seeking no queue", err, fault.UnknownQueue, "mail")
		_, err = r.SeekQueue(r.ctx, QueueScope{Name: "mail", Topic: "hooks"}, record.Latest, false)
		r.check(err)
		moves, err := r.SeekQueue(r.ctx, all, record.Earliest, true)
		if r.check(err); fmt.Sprint(moves) != "[{hooks-0 2 0} {hooks-1 1 0}]" {
			t.Errorf("a dry run gave %v", moves)
		}
		r.get("")
		_, err = r.SeekQueue(r.ctx, all, record.AtOffset(1), false)
		r.refused("an offset in every partition", err, fault.InvalidRequest, "one partition")
		_, err = r.SeekQueue(r.ctx, first, record.AtOffset(3), false)
		r.refused("an offset past the end", err, fault.OffsetOutOfRange, "0 to 2")
		_, err = r.SeekQueue(r.ctx, first, record.AtOffset(1), false)
		r.check(err)
		held := r.get("b#1")
		_, err = r.SeekQueue(r.ctx, all, record.Earliest, false)
		r.check(err)
		r.refused("a receipt from before", r.try(Settlement{Receipt: held[0].Receipt, Action: Accept}), fault.LeaseLost, "")
		r.get("a#1 b#1 c#1")
	})
}

func TestDeadRecordsAreListedInPagesAndRetried(t *testing.T) {
	withQueueRig(t, 3, nil, func(r *queueRig) {
		r.put(0, "a", "b", "c")
		r.put(2, "d", "e")
		for _, j := range r.get("a#1 b#1 c#1 d#1 e#1") {
			r.check(r.try(Settlement{Receipt: j.Receipt, Action: Reject, Reason: "!"}))
		}
		all, listed := QueueScope{Name: "mail"}, ""
		for page := (&DeadPage{}); listed == "" || page.Next != ""; listed += "|" {
			var err error
			page, err = r.DeadJobs(r.ctx, all, page.Next, 2)
			r.check(err)
			for _, d := range page.Jobs {
				listed += string(d.Record.Value) + d.Reason
			}
		}
		if listed != "a!b!|c!d!|e!|" {
			t.Errorf("the pages are %s", listed)
		}
		_, err := r.DeadJobs(r.ctx, all, "page 2", 0)
		r.refused("a made-up page", err, fault.InvalidRequest, "page 2")
		_, err = r.RetryDead(r.ctx, all, []int64{0})
		r.refused("an offset with no partition", err, fault.InvalidRequest, "one partition")
		discarded, err := r.DiscardDead(r.ctx, QueueScope{Name: "mail", Partition: new(int32(0))}, []int64{1, 7})
		r.check(err)
		retried, err := r.RetryDead(r.ctx, all, nil)
		if r.check(err); discarded != 1 || retried != 4 {
			t.Errorf("%d were discarded and %d retried", discarded, retried)
		}
		r.get("a#1 c#1 d#1 e#1")
	})
}

func TestRetentionWaitsForAQueueInAPartitionThatNoWorkerHasSeen(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.get("")
		_, err := r.AlterTopic(r.ctx, "hooks", changes("retention.cursors=consume"))
		r.check(err)
		time.Sleep(2 * queueSweepInterval)
		_, err = r.AddPartitions(r.ctx, "hooks", 2, nil, false)
		r.check(err)
		r.put(1, "a", "b")
		added := r.partition("hooks", 1)
		_, err = r.SeekCursor(r.ctx, Cursor{Name: "quick", Partition: added}, record.Latest, false)
		r.check(err)
		startIs := func(want int64) {
			t.Helper()
			if trimmed, err := r.Trim(r.ctx, added, false); err != nil || trimmed.Start != want {
				r.t.Fatalf("retention gave %+v and %v, want a start of %d", trimmed, err, want)
			}
		}
		startIs(0)
		jobs := r.get("a#1 b#1")
		r.settle(Accept, jobs[0])
		r.settle(Reject, jobs[1])
		startIs(1)
		r.check(r.DeleteQueue(r.ctx, "mail", ""))
		startIs(2)
	})
}

func TestAJobsOutputAndItsAcceptanceHappenTogether(t *testing.T) {
	withQueueRig(t, 2, nil, func(r *queueRig) {
		output := []TxnAppend{{Topic: r.create("sent", 1, nil), Records: []record.Record{{Value: []byte("done")}}}}
		r.put(0, "a", "b")
		r.put(1, "c")
		jobs := r.get("a#1 b#1 c#1")
		accept := func(jobs ...Job) (acks []TxnAck) {
			for _, j := range jobs {
				acks = append(acks, TxnAck{Queue: "mail", Receipts: []string{j.Receipt}})
			}
			return acks
		}
		_, err := r.Transact(r.ctx, output, accept(jobs[0], jobs[0]))
		r.check(err)
		_, err = r.Transact(r.ctx, output, accept(jobs[0], jobs[2]))
		r.refused("accepting again", err, fault.LeaseLost, jobs[0].Receipt)
		_, err = r.Transact(r.ctx, output, accept(jobs[1], Job{Receipt: "nonsense"}))
		r.refused("a bad receipt", err, fault.LeaseLost, "nonsense")

		_, _, err = r.PrepareTxn(r.ctx, 1, output, accept(jobs[1:]...))
		r.check(errors.Join(err, r.AbortSession(r.ctx, 1)))
		r.counts(0, 2, 0, 0)
		prepared, _, err := r.PrepareTxn(r.ctx, 1, output, accept(jobs[1:]...))
		r.check(err)
		if committed, err := r.CommitTxn(r.ctx, prepared); !committed {
			t.Fatalf("the commit gave %v", err)
		}
		if sent := r.stored("sent", 0); len(sent) != 2 {
			t.Errorf("%d outputs are stored", len(sent))
		}
		r.counts(0, 0, 0, 0)
	})
}
