package partition

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
)

func TestHoldVoidsATrimWorkedOutBeforeIt(t *testing.T) {
	r := newRig(t, settings.Values{"retention.cursors": "consume"})
	mustCall(r, Append, AppendRequest{Records: values("a", "b", "c")})
	position := int64(3)
	r.cursors = func(context.Context) ([]Position, error) {
		told := position
		if position == 3 { // The cursor is rewound while its old position is on its way.
			position = 1
			mustCall(r, Hold, shard.None{})
		}
		return []Position{{Name: "c", Offset: told}}, nil
	}
	if reply := mustCall(r, Retain, RetainRequest{}); reply.Start != 1 {
		t.Fatalf("the log starts at %d, and the cursor is at 1", reply.Start)
	}
}

func TestASilentCoordinatorStopsTrimsButNotAppends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, settings.Values{"retention.cursors": "consume", "backlog.quota.bytes": "1MiB"})
		r.cursors = func(ctx context.Context) ([]Position, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		maintained := make(chan error)
		go func() { maintained <- r.p().Maintain(ctx) }()
		synctest.Wait()
		began := time.Now()
		for range 10 {
			mustCall(r, Append, AppendRequest{Records: values("a")})
		}
		if took := time.Since(began); took > quotaCheckTimeout {
			t.Errorf("the appends waited %v", took)
		}
		if err := <-maintained; !errors.Is(err, context.DeadlineExceeded) || r.p().Ends().Start != 0 {
			t.Errorf("retention gave %v and left %+v", err, r.p().Ends())
		}
	})
}

func TestAnAppendIsJudgedByTheSettingsThatOvertookIt(t *testing.T) {
	r := newRig(t, nil)
	overtake := func(values settings.Values) {
		r.Replica(testSpec.ID).Propose(ctx, Configure.Code(), must(shard.Marshal(new(r.nextConfig(values)))), nil, newPending())
	}
	twice := []record.Record{{ID: "1", Value: []byte("a")}, {ID: "1", Value: []byte("a")}}

	overtake(settings.Values{"dedup.window.ms": "1h"})
	if reply, err := r.produce(r.kafkaBatch(twice, nil, 0)); err != nil || len(reply.Duplicates) != 1 {
		t.Fatalf("got %+v, %v; want one duplicate", reply, err)
	}

	overtake(settings.Values{"dedup.id": "header:other"})
	w := newPending()
	r.p().Append(ctx, &AppendRequest{Records: twice}, w)
	if reply, err := r.wait(w); !errors.Is(err, fault.InvalidRecord) {
		t.Fatalf("IDs that went unchecked gave %+v, %v", reply, err)
	}
}

func TestOneWaiterWatchesManyPartitions(t *testing.T) {
	a, b := newRig(t, nil), newRig(t, settings.Values{"dedup.window.ms": "1h"})
	w := NewWaiter()
	defer w.Stop()
	w.Watch(a.p())
	w.Watch(b.p())
	for _, step := range []struct {
		r     *rig
		line  string
		wakes bool
	}{
		{a, "append x", true},
		{b, "produce x#1", true},
		{b, "produce x#1", false},
		{a, "begin 1/0/1", false},
		{a, "truncate 1", true},
		{a, "restart", true},
	} {
		must(step.r.run(step.line))
		if woke := len(w.C) > 0; woke != step.wakes {
			t.Fatalf("%s: woke is %v", step.line, woke)
		} else if woke {
			<-w.C
		}
	}
	w.Stop()
	if must(b.run("append y")); len(w.C) > 0 {
		t.Fatal("a stopped waiter was woken")
	}
}

func TestAWaitingReadEnds(t *testing.T) {
	r := newRig(t, nil)
	p := r.p()
	if reply, err := p.Read(ctx, &ReadRequest{To: -1, Wait: time.Millisecond}); err != nil || len(reply.Records) > 0 {
		t.Fatalf("at its timeout: %+v, %v", reply, err)
	}
	short, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	if _, err := p.Read(short, &ReadRequest{To: -1, Wait: time.Hour}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("with its context: %v", err)
	}
	got := make(chan *ReadReply)
	go func() { got <- must(p.Read(ctx, &ReadRequest{To: -1, Wait: time.Hour})) }()
	for _, line := range []string{"begin 1/0/1", "produce x txn=1/0/0", "abort 1/0/1", "append a"} {
		must(r.run(line))
	}
	if reply := <-got; len(reply.Records) != 1 || reply.Records[0].Offset != 2 {
		t.Fatalf("with the first committed record: %+v", reply)
	}
}

func TestAReaderIsNeverSkippedPastATrim(t *testing.T) {
	const total = 400
	r := newRig(t, settings.Values{"segment.bytes": "14"})
	p := r.p()
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for next := int64(0); next < total; {
				reply, err := p.Read(ctx, &ReadRequest{From: next, To: -1, MaxRecords: 1, Wait: time.Minute})
				switch {
				case errors.Is(err, fault.OffsetOutOfRange):
					next = p.Ends().Start
				case err != nil || len(reply.Records) != 1 || reply.Records[0].Offset != next:
					t.Errorf("reading %d gave %+v, %v", next, reply, err)
					return
				default:
					next = reply.Next
				}
			}
		})
	}
	for i := range total {
		must(r.run(fmt.Sprint("append v", i)))
		if i%4 == 3 {
			must(r.run(fmt.Sprint("truncate ", i)))
		}
	}
	readers.Wait()
}

func TestAppendsWithoutTimesAscendFromAnyGoroutine(t *testing.T) {
	r := newRig(t, settings.Values{"message.timestamp.order": "ascending"})
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 100 {
				r.Clock.Advance(time.Millisecond)
				if _, err := call(r, Append, AppendRequest{Records: values("v")}); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
}
