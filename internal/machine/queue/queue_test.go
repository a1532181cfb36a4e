package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func with(change func(*queue.Policy)) queue.Policy {
	p := plain
	change(&p)
	return p
}

func wantCode(t *testing.T, err error, code fault.Code) {
	t.Helper()
	if !errors.Is(err, code) {
		t.Fatalf("got %v, want %s", err, code)
	}
}

func TestAReceiptNeverTouchesAnotherLease(t *testing.T) {
	r := newRig(t, plain, nil)
	r.add(nil, "a")
	first := r.given(1, "0#1")
	r.Clock.Advance(plain.Lease)
	second := r.given(1, "0#2")
	refused := func(lease queue.Lease, want queue.Why) {
		t.Helper()
		reply := must(r, queue.Settle, queue.SettleRequest{Queue: mail, Acks: []queue.Ack{{To: 1, Action: queue.Accept, Lease: lease}}})
		if len(reply.Refused) != 1 || reply.Refused[0].Why != want {
			t.Fatalf("%+v gave %+v, want reason %d", lease, reply, want)
		}
	}
	refused(first.Lease, queue.Expired)
	refused(queue.Lease{Epoch: second.Lease.Epoch + 1, Number: second.Lease.Number}, queue.Unknown)
	r.counts(0, 1, 0, 0)
	r.settle(second, queue.Accept)
	r.Crash(memfs.DropUnsynced, 0)
	r.settle(second, queue.Accept)
	refused(first.Lease, queue.Expired)
	refused(queue.Lease{Epoch: second.Lease.Epoch, Number: 1 << 40}, queue.Unknown)
}

func TestAJobThatCrashesItsNodeEndsUpDead(t *testing.T) {
	r := newRig(t, plain, nil)
	r.add(nil, "a")
	for _, want := range []string{"0#1", "0#2", "0#3", ""} {
		r.given(1, want)
		r.Crash(memfs.DropUnsynced, 0)
	}
	if d := must(r, queue.ListDead, queue.ListDeadRequest{Queue: mail}).Dead; len(d) != 1 || d[0].Cause != queue.Interrupted {
		t.Fatalf("the dead are %+v", d)
	}
}

func TestAWrongClockNeitherEndsNorFreezesALeaseOrABackoff(t *testing.T) {
	r := newRig(t, with(func(p *queue.Policy) { p.Backoff = time.Minute }), nil)
	r.add(nil, "a", "b")
	r.settle(r.given(2, "0#1 1#1"), queue.Release, 0)
	r.Clock.Step(400 * 24 * time.Hour)
	r.given(2, "")
	r.counts(0, 1, 1, 0)
	r.Clock.Step(-800 * 24 * time.Hour)
	r.Clock.Advance(plain.Lease + time.Minute)
	r.given(2, "0#2 1#2")
}

func TestAWaitingWorkerIsWokenOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, with(func(p *queue.Policy) { p.Backoff, p.BackoffMax, p.InFlight = time.Second, time.Hour, 1 }), nil, shard.SystemClock())
		after := func(d time.Duration, want string) *queue.ReceiveReply {
			t.Helper()
			began := time.Now()
			got := must(r, queue.Receive, queue.ReceiveRequest{Queue: mail, MaxRecords: 5, Wait: time.Minute})
			if show(got) != want || time.Since(began) != d {
				t.Fatalf("received %q after %v, want %q after %v", show(got), time.Since(began), want, d)
			}
			return got
		}
		after(time.Minute, "")
		time.AfterFunc(3*time.Second, func() { r.add(nil, "a") })
		r.settle(after(3*time.Second, "0#1"), queue.Release)
		after(time.Second, "0#2")
		last := after(plain.Lease+2*time.Second, "0#3")
		r.add(nil, "b")
		if s := r.stats(); !strings.Contains(s.Paused, "share.partition.max.record.locks") {
			t.Errorf("the queue says %q", s.Paused)
		}
		time.AfterFunc(time.Second, func() { r.settle(last, queue.Accept) })
		applied := r.Replica(spec.ID).Status().Applied
		if !must(r, queue.Await, queue.AwaitRequest{Queue: mail, Wait: time.Minute}).Ready || r.Replica(spec.ID).Status().Applied > applied+1 {
			t.Error("Await did not see the free lease, or wrote an entry")
		}
		after(0, "1#1")
	})
}

func TestWorkersSideBySideGetEachRecordOnce(t *testing.T) {
	for _, byKey := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, with(func(p *queue.Policy) { p.ByKey, p.InFlight = byKey, 40 }), nil, shard.SystemClock())
			keys := strings.Split("abcdefghijklmnopqrstuvwxy", "")
			var (
				workers sync.WaitGroup
				times   [2000]atomic.Int32
			)
			for range 8 {
				workers.Go(func() {
					for {
						got, err := call(r, queue.Receive, queue.ReceiveRequest{Queue: mail, MaxRecords: 7, Wait: time.Second})
						if err != nil || len(got.Records) == 0 {
							return
						}
						for _, rec := range got.Records {
							if times[rec.Offset].Add(1); byKey && rec.Offset >= 25 && times[rec.Offset-25].Load() == 0 {
								t.Errorf("offset %d came before the last of its key", rec.Offset)
							}
						}
						r.settle(got, queue.Accept)
					}
				})
			}
			for range len(times) / len(keys) {
				r.add(nil, keys...)
			}
			workers.Wait()
			for offset := range times {
				if n := times[offset].Load(); n != 1 {
					t.Fatalf("offset %d was given out %d times", offset, n)
				}
			}
		})
	}
}

func TestRecordsThatNoWorkerGotSpendNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, plain, nil, shard.SystemClock())
		r.add(nil, "a", "b", "c")
		gone, cancel := context.WithCancel(ctx)
		cancel()
		for range 20 {
			if _, err := r.p().Serve(gone, queue.Receive.Code(), &queue.ReceiveRequest{Queue: mail, MaxRecords: 3}); err == nil {
				t.Fatal("a request that had ended was given records")
			}
		}
		synctest.Wait()
		r.settle(r.given(3, "0#1 1#1 2#1"), queue.Release)
		if got := must(r, queue.Receive, queue.ReceiveRequest{Queue: mail, MaxRecords: 3, MaxBytes: 1}); show(got) != "0#2" || !got.More {
			t.Fatalf("one byte of room gave %q", show(got))
		}
		r.given(3, "1#2 2#2")
	})
}

func TestAWorkerOwnsItsRecords(t *testing.T) {
	r := newRig(t, plain, nil)
	r.add(nil, "a")
	got := r.receive(1)
	clear(got.Records[0].Value)
	r.settle(got, queue.Release)
	if value := r.receive(1).Records[0].Value; string(value) != "job a" {
		t.Fatalf("the retry has %q", value)
	}
}

func TestKafkasMembersGetBatchesAndSettleByRange(t *testing.T) {
	r := newRig(t, plain, nil)
	r.add(nil, "a", "b", "c")
	aborted := r.begin()
	r.add(aborted, "x")
	r.end(aborted, false)
	r.add(nil, slices.Repeat([]string{strings.Repeat("k", 500)}, 10)...)
	fetch := func(owner string, n int, whole bool, want string, wantSent ...int64) {
		t.Helper()
		got := must(r, queue.Receive, queue.ReceiveRequest{Queue: mail, Owner: owner, MaxRecords: n, Batches: true, WholeBatches: whole})
		var (
			decoder batch.Decoder
			sent    []int64
		)
		for b := range batch.All(got.Batches) {
			_, damage := batch.Check(b)
			records, err := decoder.Append(nil, b)
			if err := errors.Join(damage, err); err != nil {
				t.Fatal(err)
			}
			for _, rec := range records {
				sent = append(sent, rec.Offset)
			}
		}
		if show(got) != want || !slices.Equal(sent, wantSent) {
			t.Fatalf("leased %q in batches of %v, want %q in %v", show(got), sent, want, wantSent)
		}
	}
	ack := func(owner string, from, to int64, action, rest queue.Action) error {
		_, err := call(r, queue.Settle, queue.SettleRequest{Queue: mail, Owner: owner, Rest: rest, Acks: []queue.Ack{{From: from, To: to, Action: action}}})
		return err
	}
	fetch("one", 1, true, "0#1 1#1 2#1", 0, 1, 2)
	fetch("two", 2, false, "5#1 6#1", 5, 6)
	wantCode(t, ack("two", 0, 1, queue.Accept, 0), fault.LeaseLost)
	wantCode(t, ack("two", 5, 8, queue.Accept, 0), fault.LeaseLost)
	wantCode(t, ack("two", 5, 1<<62, queue.Gap, 0), fault.LeaseLost)
	wantCode(t, ack("two", 6, 5, queue.Accept, 0), fault.InvalidRequest)
	r.counts(8, 5, 0, 0)
	if err := errors.Join(ack("one", 0, 1, queue.Accept, 0), ack("one", 0, 2, queue.Accept, 0), ack("two", 3, 6, queue.Gap, 0)); err != nil {
		t.Fatal(err)
	}
	wantCode(t, ack("one", 6, 7, queue.Accept, queue.Release), fault.LeaseLost)
	r.counts(8, 1, 1, 0)
	fetch("two", 2, false, "2#2 7#1", 0, 1, 2, 7)
}

func TestCountsAreOfRecordsAndFollowTheIsolation(t *testing.T) {
	for uncommitted, want := range map[bool]string{false: "0#1 4#1", true: "0#1 1#1 2#1 4#1 5#1"} {
		r := newRig(t, with(func(p *queue.Policy) { p.Uncommitted = uncommitted }), nil)
		began := r.Clock.Now()
		r.add(nil, "a")
		r.Clock.Advance(time.Hour)
		aborted := r.begin()
		r.add(aborted, "b", "c")
		r.end(aborted, false)
		r.add(nil, "d")
		r.add(r.begin(), "e")
		r.counts(int64(len(strings.Fields(want))), 0, 0, 0)
		got := r.given(9, want)
		if oldest := r.stats().Oldest; !oldest.Equal(began) {
			t.Errorf("the oldest job is of %v, want %v", oldest, began)
		}
		if r.settle(got, queue.Accept); !r.stats().Oldest.IsZero() {
			t.Errorf("an empty queue has %+v", r.stats())
		}
	}
}

func TestCompactedRecordsNeedNoSettling(t *testing.T) {
	r := newRig(t, with(func(p *queue.Policy) { p.ByKey = true }), settings.Values{"cleanup.policy": "compact"})
	r.add(nil, "a", "b", "a", "c")
	got := r.given(2, "0#1 1#1")
	r.settle(got, queue.Release, 0)
	r.settle(got, queue.Reject, 1)
	r.add(nil, "b", "c")
	r.compact()
	r.given(9, "4#1")
	r.given(9, "2#1 5#1")
	if page := must(r, queue.ListDead, queue.ListDeadRequest{Queue: mail}); len(page.Dead) > 0 {
		t.Errorf("an erased record is listed: %+v", page.Dead)
	}
	r.counts(0, 3, 0, 0)
}

func TestAtALimitTheQueuePausesAndDropsNothing(t *testing.T) {
	r := newRig(t, with(func(p *queue.Policy) { p.Backoff, p.UnsettledMax, p.DeadMax = time.Hour, 3, 2 }), nil)
	paused := func(want string) {
		t.Helper()
		if r.given(9, ""); !strings.Contains(r.stats().Paused, want) {
			t.Fatalf("the queue says %q, want %q", r.stats().Paused, want)
		}
	}
	r.add(nil, "a", "b", "c", "d", "e")
	r.settle(r.given(9, "0#1 1#1 2#1"), queue.Release)
	paused("3 records that wait")
	r.Clock.Advance(time.Hour)
	r.settle(r.given(9, "0#2 1#2 2#2"), queue.Reject)
	paused("2 dead records")
	r.counts(2, 0, 0, 3)
	must(r, queue.RetryDead, queue.RetryDeadRequest{Queue: mail, To: 2, Discard: true})
	r.given(9, "3#1 4#1")
}

func TestADeadLetterIsDueUntilOneTransactionHasCopiedIt(t *testing.T) {
	r := newRig(t, with(func(p *queue.Policy) { p.DeadMax = 1 }), nil)
	due := func() []queue.Dead {
		return must(r, queue.ListDead, queue.ListDeadRequest{Queue: mail, Due: true}).Dead
	}
	begin := func(d queue.Dead) (*partition.Txn, error) {
		txn := r.begin()
		_, err := call(r, queue.Copied, queue.CopiedRequest{Queue: mail, Txn: queue.Txn(*txn), Deaths: []queue.Death{d.Death}})
		return txn, err
	}
	r.add(nil, "a", "b")
	reject := acks(r.receive(1), queue.Reject)
	reject[0].Reason = strings.Repeat("€", 100)
	must(r, queue.Settle, queue.SettleRequest{Queue: mail, Acks: reject})
	first := due()[0]
	if first.Reason != strings.Repeat("€", 85) || first.Cause != queue.Rejected || !first.Time.Equal(r.Clock.Now()) || len(r.p().QueuesWithDueLetters()) != 1 {
		t.Fatalf("the dead record is %+v", first)
	}

	txn, err := begin(first)
	r.Restart()
	if _, rival := begin(first); err != nil || !errors.Is(rival, fault.LeaseLost) || len(due()) > 0 {
		t.Fatalf("one copy gave %v, and a second %v", err, rival)
	}
	if reply := must(r, queue.RetryDead, queue.RetryDeadRequest{Queue: mail, To: -1}); reply.Count != 0 || reply.Copying != 1 {
		t.Fatalf("a retry during the copy gave %+v", reply)
	}
	r.end(txn, false)
	_, err = call(r, queue.Copied, queue.CopiedRequest{Queue: mail, Txn: queue.Txn(*txn), Deaths: []queue.Death{first.Death}})
	wantCode(t, err, fault.InvalidTxnState)

	must(r, queue.RetryDead, queue.RetryDeadRequest{Queue: mail, To: -1})
	r.settle(r.given(1, "0#1"), queue.Reject)
	_, err = begin(first)
	wantCode(t, err, fault.LeaseLost)
	txn, _ = begin(due()[0])
	if r.end(txn, true); len(due()) > 0 || r.stats().Dead != 1 {
		t.Fatalf("after the copy the queue has %+v", r.stats())
	}
	r.settle(r.given(1, "1#1"), queue.Reject) // The copied one makes room.
	if all := must(r, queue.ListDead, queue.ListDeadRequest{Queue: mail}).Dead; len(all) != 1 || all[0].Record.Offset != 1 {
		t.Fatalf("the dead are %+v", all)
	}
}

func TestRetentionWaitsForUnsettledAndDeadRecords(t *testing.T) {
	r := newRig(t, plain, settings.Values{"retention.cursors": "consume"})
	start := func(want int64) {
		t.Helper()
		if reply := must(r, partition.Retain, partition.RetainRequest{}); reply.Start != want || reply.HeldBy != `queue "mail"` {
			t.Fatalf("retention gave %+v, want a start of %d", reply, want)
		}
	}
	r.add(nil, "a", "b", "c", "d", "e", "f")
	start(0)
	got := r.receive(5)
	r.settle(got, queue.Accept, 0)
	r.settle(got, queue.Reject, 1)
	r.settle(got, queue.Release, 2)
	start(1)
	must(r, queue.RetryDead, queue.RetryDeadRequest{Queue: mail, To: -1, Discard: true})
	start(2)

	must(r, partition.Truncate, partition.TruncateRequest{Before: 6})
	r.settle(got, queue.Accept, 3)
	r.settle(got, queue.Release, 4)
	if r.counts(0, 0, 0, 0); r.stats().Missed != 3 {
		t.Errorf("after truncation the queue has %+v", r.stats())
	}
	r.add(nil, "g")
	r.given(9, "6#1")
}

func TestASeekEndsLeasesAndKeepsEarlierDeadRecords(t *testing.T) {
	r := newRig(t, plain, nil)
	r.add(nil, "a", "b", "c", "d")
	old := r.receive(4)
	r.settle(old, queue.Reject, 0, 2)
	r.settle(old, queue.Accept, 1)
	seek := queue.SeekRequest{Queue: mail, Start: 1, Token: 9}
	must(r, queue.Seek, seek)
	r.given(9, "1#1 2#1 3#1")
	must(r, queue.Seek, seek)
	if reply := must(r, queue.Settle, queue.SettleRequest{Queue: mail, Acks: acks(old, queue.Accept, 3)}); len(reply.Refused) != 1 {
		t.Error("a receipt outlived a seek")
	}
	r.counts(0, 3, 0, 1)
}

func TestANameThatIsUsedAgainStartsAfresh(t *testing.T) {
	r := newRig(t, plain, nil)
	r.add(nil, "a")
	r.settle(r.receive(1), queue.Accept)
	next := queue.Ref{Name: mail.Name, Incarnation: mail.Incarnation + 1}
	must(r, queue.Open, queue.OpenRequest{Queue: next, Policy: plain, Start: queue.Earliest})
	_, err := call(r, queue.Open, queue.OpenRequest{Queue: mail, Policy: plain})
	wantCode(t, err, fault.UnknownQueue)
	must(r, queue.Drop, mail)
	if got := must(r, queue.Receive, queue.ReceiveRequest{Queue: next, MaxRecords: 1}); show(got) != "0#1" {
		t.Fatalf("the new queue gave %q", show(got))
	}
	must(r, queue.Drop, next)
	r.Restart()
	_, err = call(r, queue.Open, queue.OpenRequest{Queue: next, Policy: plain})
	wantCode(t, err, fault.UnknownQueue)
}

func TestRecordsBehindOneKeyStallNoOther(t *testing.T) {
	count := queue.Scaled(50_000, 1_000_000)
	r := newRig(t, with(func(p *queue.Policy) { p.ByKey, p.Backoff = true, time.Hour }), nil)
	records := slices.Repeat([]record.Record{{Key: []byte("stuck"), Value: []byte{}}}, 10_000)
	for range count / len(records) {
		must(r, partition.Append, partition.AppendRequest{Records: records})
	}
	r.settle(r.given(9, "0#1"), queue.Release)
	r.add(nil, "other")
	r.settle(r.given(9, fmt.Sprint(count, "#1")), queue.Accept)
	r.Restart()
	r.counts(int64(count-1), 0, 1, 0)
	r.Clock.Advance(time.Hour)
	r.settle(r.given(9, "0#2"), queue.Accept)
	r.given(9, "1#1")
}

func TestALongBacklogOfAbortedRecordsCountsWhereTheyAreJobs(t *testing.T) {
	const batches = 80 // of a megabyte, which is more than one count may read
	r := newRig(t, with(func(p *queue.Policy) { p.Uncommitted = true }), nil)
	r.add(nil, "a")
	r.settle(r.given(1, "0#1"), queue.Accept)
	aborted, large := r.begin(), strings.Repeat("k", 500_000)
	for range batches {
		r.add(aborted, large)
	}
	r.end(aborted, false)
	r.add(r.begin(), "open")
	if s := r.stats(); s.Start != 1 || s.Waiting < batches || s.Waiting > batches+2 {
		t.Errorf("the first count is %+v", s)
	}
	r.counts(batches+1, 0, 0, 0)
}

func TestTheKeysOfLargeRecordsAreLearnedInSteps(t *testing.T) {
	const records = 20 // of a megabyte
	r := newRig(t, plain, nil)
	large := strings.Repeat("k", 500_000)
	for range records {
		r.add(nil, large)
	}
	var before *queue.ReceiveReply
	for range records {
		before = r.receive(1)
		r.settle(before, queue.Reject)
	}
	r.add(nil, "a", "a")
	ordered := with(func(p *queue.Policy) { p.Version, p.ByKey = 2, true })
	must(r, queue.Open, queue.OpenRequest{Queue: mail, Policy: ordered})
	// A lease's number is its entry's. Three are this test's own, and one is the take that leases.
	if steps := r.given(9, "20#1").Lease.Number - before.Lease.Number - 4; steps != 3 {
		t.Errorf("20 MB were read for %d entries, want 3", steps)
	}
}
