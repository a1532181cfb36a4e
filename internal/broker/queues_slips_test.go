package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
)

// problems fails unless the status has one problem with queues that says something, or with empty text has none.
func (r *queueRig) problems(says string) {
	r.t.Helper()
	status, err := r.Status(r.ctx)
	r.check(err)
	found := slices.DeleteFunc(status.Problems, func(p string) bool { return !strings.Contains(p, "queue") })
	if len(found) != min(len(says), 1) || !strings.Contains(fmt.Sprint(found), says) {
		r.t.Errorf("the problems are %q, want %q", found, says)
	}
}

func TestASettlementThatComesAfterARestartTouchesNoNewLease(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.put(0, "a", "b")
		old := r.get("a#1 b#1")
		r.settle(Accept, old[0])
		r.check(r.node.Close())
		r.start()
		r.settle(Accept, old[0]) // Its first answer was lost.
		now := r.get("b#2")
		for _, action := range []Action{Accept, Retry, Reject, Extend, GiveBack} {
			r.refused("a late settlement", r.try(Settlement{Receipt: old[1].Receipt, Action: action}), fault.LeaseLost, old[1].Receipt)
		}
		_, err := r.Transact(r.ctx, nil, []TxnAck{{Queue: "mail", Receipts: []string{old[1].Receipt}}})
		r.refused("a late transaction", err, fault.LeaseLost, old[1].Receipt)
		r.counts(0, 1, 0, 0)
		r.settle(Accept, now...)
		r.refused("accepting what another has", r.try(Settlement{Receipt: old[1].Receipt, Action: Accept}), fault.LeaseLost, "has ended")
	})
}

func TestTruncatedJobsAreCountedAndTheQueueGoesOn(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		truncate := func(before int64) {
			_, err := r.Truncate(r.ctx, r.partition("hooks", 0), record.AtOffset(before), false)
			r.check(err)
		}
		r.put(0, "a", "b", "c", "d")
		jobs := r.get("a#1 b#1 c#1 d#1")
		r.settle(Reject, jobs[0])
		truncate(1)
		r.problems("") // Retention is how a Kafka client's rejected records go.
		r.settle(Retry, jobs[1])
		r.put(0, "e", "f")
		truncate(5)
		r.settle(Accept, jobs[2])
		r.settle(Retry, jobs[3])
		time.Sleep(time.Minute)
		r.settle(Accept, r.get("f#1")...)
		if missed := r.counts(0, 0, 0, 0).Missed; missed != 4 {
			r.t.Errorf("%d records were missed, want a, b, d and e", missed)
		}
		r.problems("missed up to 4")
		r.check(r.node.Close())
		time.Sleep(overtakenShown)
		r.start()
		r.problems("")
	})
}

func TestCompactionLeavesNoKeyWaitingForARecordThatIsGone(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		topic, err := r.AlterTopic(r.ctx, "hooks", changes("cleanup.policy=compact"))
		r.check(err)
		r.set("share.ordering=key")
		r.put(0, "dead", "retried", "behind", "last")
		r.settle(Reject, r.get("dead#1")...)
		r.settle(Retry, r.get("retried#1")...)
		_, err = r.Clean(r.ctx, topic, false)
		r.check(err)
		time.Sleep(time.Second)
		r.settle(Accept, r.get("last#1")...)
		page, err := r.DeadJobs(r.ctx, QueueScope{Name: "mail"}, "", 0)
		if r.check(err); len(page.Jobs) > 0 {
			r.t.Errorf("%+v are dead", page.Jobs)
		}
		r.counts(0, 0, 0, 0)
	})
}

func TestBusyWorkersAreNoProblemOfTheStatus(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.set("share.partition.max.record.locks=100")
		r.put(0, make([]string, 150)...)
		_, first := r.Receive(r.ctx, mail, ReceiveRequest{Max: 150})
		_, second := r.Receive(r.ctx, mail, ReceiveRequest{Max: 150})
		r.check(errors.Join(first, second))
		if c := r.counts(50, 100, 0, 0); !strings.Contains(c.Paused, "share.partition.max.record.locks") || c.Full {
			r.t.Errorf("the queue says %+v", c)
		}
		r.problems("")
	})
}

// beforeQueues is a node whose metadata has yet to say that the cluster has queues.
type beforeQueues struct{ nodeAccess }

func (beforeQueues) Rules() uint16 { return shard.Rules2 - 1 }

func TestANodeWhoseMetadataIsBehindDropsNoQueue(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.put(0, "a", "b", "c")
		jobs := r.get("a#1 b#1 c#1")
		r.settle(Accept, jobs[0])
		r.settle(Reject, jobs[1])
		synctest.Wait()
		r.nodeAccess = beforeQueues{r.node}
		r.check(r.dropOrphans(r.ctx))
		synctest.Wait()
		r.nodeAccess = r.node
		r.check(r.dropOrphans(r.ctx))
		r.counts(0, 1, 0, 1)
		r.settle(Accept, jobs[2])
	})
}
