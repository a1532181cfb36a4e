package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/shard"
)

var copying = []string{"errors.deadletterqueue.topic.name=dlq.mail", "errors.deadletterqueue.copy.record.enable=true"}

func takingLetters(pairs ...string) settings.Values {
	values := settings.Values{settings.DeadLetterEnable: "true"}
	for _, c := range changes(pairs...).Changes {
		values[c.Name] = c.Value
	}
	return values
}

// letters fails unless a partition of "dlq.mail" holds these values.
func (r *queueRig) letters(index int32, want string) []record.Record {
	r.t.Helper()
	all := r.stored("dlq.mail", index)
	var values []string
	for _, letter := range all {
		values = append(values, string(letter.Value))
	}
	if got := strings.Join(values, " "); got != want {
		r.t.Fatalf("the dead letters are %q, want %q", got, want)
	}
	return all
}

// stuck fails unless the queue and the status say why one dead record has no copy.
func (r *queueRig) stuck(says string) {
	r.t.Helper()
	time.Sleep(time.Second)
	status, err := r.Status(r.ctx)
	r.check(err)
	if q := status.Queues[0]; q.DeadLettersDue != 1 || !strings.Contains(q.DeadLetterError, says) || !strings.Contains(fmt.Sprint(status.Problems), says) {
		r.t.Fatalf("the queue has %+v and the problems are %q, want one letter stuck with %q", q.QueueCounts, status.Problems, says)
	}
}

func TestADeadLetterHasKafkasHeadersAndIsNeverDeduplicated(t *testing.T) {
	withQueueRig(t, 4, nil, func(r *queueRig) {
		r.create("dlq.mail", 2, takingLetters("dedup.window.ms=1d", "dedup.id=key", "dedup.missing=refuse"))
		r.set(append(copying, "share.delivery.count.limit=2")...)
		r.put(3, "a", "b")
		r.settle(Reject, r.get("a#1 b#1")[0])
		time.Sleep(35 * time.Second)
		r.get("b#2")
		time.Sleep(31 * time.Second) // Its last lease ends with no worker there.
		const want = "__dlq.errors.topic=hooks __dlq.errors.partition=3 __dlq.errors.offset=%d __dlq.errors.group=mail __dlq.errors.delivery.count=%d __dlq.errors.message=%s "
		for i, letter := range r.letters(1, "a b") {
			got := ""
			for _, h := range letter.Headers {
				got += h.Key + "=" + string(h.Value) + " "
			}
			if got != fmt.Sprintf(want, i, i+1, []string{"Offset rejected by client.", "Offset delivery count exceeded the threshold."}[i]) || string(letter.Key) != "k" {
				t.Errorf("letter %d has the key %q and %s", i, letter.Key, got)
			}
		}

		r.set("errors.deadletterqueue.copy.record.enable=false")
		_, err := r.RetryDead(r.ctx, QueueScope{Name: "mail"}, nil)
		r.check(err)
		r.settle(Reject, r.get("a#1 b#1")[0])
		if last := r.letters(1, "a b ")[2]; last.Key != nil || last.Value != nil {
			t.Errorf("a letter without a copy is %+v", last)
		}
	})
}

func TestARecordStaysDeadWhileItsLetterCannotBeStored(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.refused("a name without the prefix", r.AlterQueue(r.ctx, "mail", changes("errors.deadletterqueue.topic.name=orders")), fault.InvalidSetting, `"dlq."`)
		r.create("orders", 1, takingLetters())
		r.check(r.AlterGroup(r.ctx, "mail", changes("errors.deadletterqueue.topic.name=orders")))
		large := strings.Repeat("a", 2000)
		r.put(0, large, "b")
		jobs := r.get(large + "#1 b#1")
		r.settle(Reject, jobs[0])
		r.stuck("must start with")
		r.set(copying...)
		r.stuck("does not exist")
		r.create("dlq.mail", 1, settings.Values{"max.message.bytes": "1000"})
		r.stuck("errors.deadletterqueue.group.enable=true")
		alter := func(pair string) {
			_, err := r.AlterTopic(r.ctx, "dlq.mail", changes(pair))
			r.check(err)
		}
		r.settle(Reject, jobs[1])
		alter("errors.deadletterqueue.group.enable=true")
		r.stuck("max.message.bytes")
		r.letters(0, "b")
		alter("max.message.bytes=10000")
		r.letters(0, "b "+large)
		if c := r.counts(0, 0, 0, 2); c.DeadLettersDue != 0 || c.DeadLetterError != "" {
			t.Errorf("afterwards the queue has %+v", c)
		}
	})
}

func TestATopicNeverTakesItsOwnDeadLetters(t *testing.T) {
	anyName := func(cfg *node.Config) {
		cfg.Settings = new(settings.DefaultBroker())
		cfg.Settings.DeadLetterPrefix, cfg.Settings.DeadLetterAutoCreate = "", true
	}
	withQueueRig(t, 1, anyName, func(r *queueRig) {
		r.set("errors.deadletterqueue.topic.name=hooks")
		r.put(0, "a")
		r.settle(Reject, r.get("a#1")...)
		r.stuck("its own dead letters")
		r.set(copying...)
		time.Sleep(time.Second)
		r.letters(0, "a")
	})
}

func TestADeadLetterIsStoredOnceWhereverTheNodeStops(t *testing.T) {
	for stop := 1; ; stop++ {
		stopped := false
		withQueueRig(t, 1, nil, func(r *queueRig) {
			r.create("dlq.mail", 1, takingLetters())
			r.put(0, "a")
			r.settle(Reject, r.get("a#1")...)
			synctest.Wait()
			cut := &cutRouter{Router: r.router}
			cut.left.Store(int32(stop))
			r.router = cut
			r.check(node.Command(r.ctx, r.node, meta.AlterGroup, &meta.GroupAlteration{Group: "mail", Changes: changes(copying...).Changes}))
			time.Sleep(time.Second)
			stopped = cut.left.Load() <= 0
			r.check(r.node.Close())
			r.start()
			time.Sleep(2 * transactTimeout)
			r.letters(0, "a")
		})
		if !stopped {
			if stop < 5 {
				t.Errorf("a copy took only %d messages", stop-1)
			}
			return
		}
	}
}

// cutRouter delivers some messages, loses the answer to the last of them, and then delivers none.
type cutRouter struct {
	shard.Router
	left atomic.Int32
}

func (c *cutRouter) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (reply any, err error) {
	left := c.left.Add(-1)
	if left >= 0 {
		reply, err = c.Router.Send(ctx, to, op, req)
	}
	if left > 0 {
		return reply, err
	}
	return nil, fault.New(fault.OutcomeUnknown, "cut off")
}

func TestARestoreBringsBackAQueue(t *testing.T) {
	withQueueRig(t, 2, nil, func(r *queueRig) {
		r.create("dlq.mail", 1, takingLetters())
		r.set(copying...)
		r.put(0, "accepted", "dead", "held")
		r.put(1, "later")
		jobs := r.get("accepted#1 dead#1 held#1 later#1")
		r.settle(Accept, jobs[0])
		r.settle(Reject, jobs[1])
		r.check(r.try(Settlement{Receipt: jobs[3].Receipt, Action: Retry, Delay: new(time.Minute)}))
		r.put(1, "new")
		r.letters(0, "dead")

		_, err := backup.Store(r.ctx, r.cfg.FS, "backup", r.Backup)
		r.check(errors.Join(err, r.node.Close()))
		r.cfg.Dir = "restored"
		_, err = backup.Restore(r.cfg.FS, "backup", r.cfg.Dir, func(int64) error { return nil })
		r.check(err)
		r.start()
		r.refused("a receipt from before", r.try(Settlement{Receipt: jobs[2].Receipt, Action: Accept}), fault.LeaseLost, "")
		time.Sleep(2 * time.Second)
		r.settle(Accept, r.get("held#2 new#1")...)
		time.Sleep(time.Minute)
		r.get("later#2")
		r.counts(0, 1, 0, 1)
		r.letters(0, "dead")
	})
}
