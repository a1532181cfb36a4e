package txn

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

func (r *rig) advance(p Producer, commit bool, want error) Producer {
	r.t.Helper()
	req := AdvanceRequest{ID: "x", Producer: p, Commit: commit}
	if p.Exhausted() {
		r.spare++
		req.Spare = new(r.spare)
	}
	return call(r, Advance, req, want)
}

func (r *rig) expectProducer(got, want Producer) {
	r.t.Helper()
	if got != want {
		r.t.Fatalf("the producer is %v, want %v", got, want)
	}
}

// initAt returns a producer that is at an epoch, as if after many transactions.
func (r *rig) initAt(epoch int16) Producer {
	p := r.init(nil, nil)
	c := shardtest.Machine[*Coordinator](r.Harness, self)
	c.mu.Lock()
	c.state.txns["x"].Producer.Epoch = epoch
	c.mu.Unlock()
	return Producer{p.ID, epoch}
}

func TestEachTransactionHasAnEpochOfItsOwn(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.init(nil, nil)
		r.add(first, nil, logA)
		second := r.advance(first, true, nil)
		r.expectProducer(second, Producer{first.ID, 1})
		r.expect(logA, "begin e0, commit e1")
		r.add(first, fault.ProducerFenced, logB)

		r.Crash(memfs.DropUnsynced, 1)
		r.expectProducer(r.advance(first, true, nil), second)
		r.advance(first, false, fault.InvalidTxnState)
		r.advance(second, true, fault.InvalidTxnState)

		r.add(second, nil, logB)
		r.advance(first, true, fault.ProducerFenced)
		r.expectState(Ongoing)
		r.expectProducer(r.advance(second, false, nil), Producer{first.ID, 2})
		r.expect(logB, "begin e1, abort e2")
	})
}

func TestAbortOfNothingStillEndsTheEpoch(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.init(nil, nil)
		r.advance(first, true, fault.InvalidTxnState)
		second := r.advance(first, false, nil)
		r.expectProducer(r.advance(first, false, nil), second)
		r.add(first, fault.ProducerFenced, logA)

		r.add(second, nil, logA)
		r.setDown(logA, true)
		third := r.advance(second, true, nil)
		r.expectProducer(r.advance(second, true, nil), third)
		r.advance(third, false, fault.ConcurrentTxn)
		r.setDown(logA, false)
		r.expectProducer(r.advance(third, false, nil), Producer{first.ID, 3})
		r.expect(logA, "begin e1, commit e2")
	})
}

func TestOnlyATimeoutLetsAnAbortedProducerAdvance(t *testing.T) {
	withRig(t, func(r *rig) {
		p := r.init(nil, nil)
		r.add(p, nil, logA)
		time.Sleep(2 * time.Minute)
		r.advance(p, true, fault.InvalidTxnState)
		p = r.advance(p, false, nil)

		call(r, Abort, AbortRequest{"x", r.add(p, nil, logA)}, nil)
		r.advance(p, false, fault.ProducerFenced)

		p = r.init(nil, nil)
		r.add(p, nil, logA)
		next := r.advance(p, true, nil)
		r.init(nil, nil)
		r.advance(p, true, fault.ProducerFenced)
		r.advance(next, false, fault.ProducerFenced)
	})
}

func TestProducerThatMissedItsNewEpochCanAskForIt(t *testing.T) {
	withRig(t, func(r *rig) {
		p := r.init(nil, nil)
		r.add(p, nil, logA)
		next := r.advance(p, true, nil)
		r.expectProducer(r.init(&p, nil), next)
		r.advance(p, true, fault.ProducerFenced)
		r.add(next, nil, logA)
	})
}

func TestAdvancePastTheLastEpochTakesANewProducerID(t *testing.T) {
	for _, epoch := range []int16{epochMax - 1, epochMax} {
		withRig(t, func(r *rig) {
			last := r.initAt(epoch)
			r.add(last, nil, logA)
			call(r, Advance, AdvanceRequest{ID: "x", Producer: last, Commit: true}, fault.InvalidRequest)
			r.setDown(logA, true)
			next := r.advance(last, true, nil)
			r.expectProducer(next, Producer{ID: r.spare})
			r.Restart()

			r.expectProducer(call(r, Describe, Name{"x"}, nil).Producer, Producer{last.ID, epoch + 1})
			r.expectProducer(r.advance(last, true, nil), next)
			r.add(next, fault.ConcurrentTxn, logA)
			r.init(&next, fault.ConcurrentTxn)
			r.setDown(logA, false)
			r.expectProducer(r.advance(last, true, nil), next)
			r.add(last, fault.InvalidProducerID, logA)
			r.add(next, nil, logA)
			r.expect(logA, fmt.Sprintf("begin e%d, commit e%d, begin e0", epoch, epoch+1))
		})
	}
}

func TestTimeoutAtTheLastEpochTakesANewProducerID(t *testing.T) {
	withRig(t, func(r *rig) {
		last := r.initAt(epochMax)
		r.add(last, nil, logA)
		time.Sleep(2 * time.Minute)
		r.expect(logA, fmt.Sprintf("begin e%d, abort e%d", epochMax, math.MaxInt16))
		next := r.advance(last, false, nil)
		r.expectProducer(next, Producer{ID: r.spare})
		r.add(next, nil, logA)
	})
}

func TestRestoreFencesTheNextProducerIDToo(t *testing.T) {
	next := Producer{ID: 2}
	c := &Coordinator{state: newState([]Info{{ID: "x", Producer: Producer{1, epochMax}, Next: &next, State: PrepareCommit, Number: 5}})}
	c.RetireProducers()
	_, err := c.state.add(&shard.Entry{Rules: shard.RulesNewest}, &addCommand{AddRequest{ID: "x", Producer: next}, 5})
	if !errors.Is(err, fault.ProducerFenced) {
		t.Fatalf("its first transaction got %v", err)
	}
}

func TestStoredFormatOfAdvanceIsUnchanged(t *testing.T) {
	last := Producer{1, epochMax - 1}
	c := &Coordinator{state: newState([]Info{{ID: "x", Producer: last, State: Ongoing, Number: 5}})}
	checkFixture(t, c, "testdata/advance-v1.txt", []shard.Entry{
		fixtureEntry(t, 6, advanceEntry, advanceCommand{AdvanceRequest{"x", last, true, new(int64(2))}, 4}),
	})
}
