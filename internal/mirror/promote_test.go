//go:build linux

package mirror_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
)

func TestPositionsFollowTheSourceUntilAGroupMovesHere(t *testing.T) {
	p := newPair(t).copying()
	p.from.commit("billing", "orders", 7)
	p.from.commit("audit", "orders", 7)
	eventually(t, func() error {
		return same("positions", []int64{p.to.position("billing"), p.to.position("audit")}, []int64{7, 7})
	})
	p.to.commit("audit", "orders", 9)
	p.from.commit("audit", "orders", 8)
	p.from.commit("past-the-end", "orders", 1000)
	p.from.commit("billing", "orders", 2) // A rewind is followed too.

	warnings := p.promote(oncelog.PromoteOptions{}).Warnings
	want(t, "positions", []int64{p.to.position("billing"), p.to.position("audit"), p.to.position("past-the-end")}, []int64{2, 9, 10})
	if len(warnings) != 1 || !strings.Contains(warnings[0], `"audit"`) {
		t.Errorf("the warnings are %q", warnings)
	}
	p.awaitState("", "promoted", "")
	want(t, "a repeat", p.promote(oncelog.PromoteOptions{}).Topics, []string{"orders"})
}

func TestSomeTopicsArePromotedWhileOthersGoOn(t *testing.T) {
	p := newPair(t).copying()
	p.from.create("payments", oncelog.TopicOptions{})
	p.from.fill("orders", 0, "last", 5)
	want(t, "the promotion", p.promote(oncelog.PromoteOptions{Topics: "orders"}), oncelog.Promoted{Topics: []string{"orders"}})
	want(t, "the first new offset", p.to.fill("orders", 0, "local", 1), 15)

	p.from.fill("orders", 0, "too late", 5)
	p.from.commit("billing", "orders", 20)
	p.from.fill("payments", 0, "more", 5)
	p.from.commit("audit", "payments", 5)
	p.awaitCopy("payments")
	eventually(t, func() error { return same("the position", p.to.position("audit"), 5) })
	want(t, "records", len(must(p.to.records("orders"))), 16)
	want(t, "a position in the promoted topic", p.to.position("billing"), -1)
}

func TestAPromotionWarnsOfASourceInUse(t *testing.T) {
	p := newPair(t).copying()
	ctx, stop := context.WithCancel(p.ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			p.from.fill("orders", 0, "more", 1)
		}
	})
	defer writer.Wait()
	defer stop()
	if warnings := fmt.Sprint(p.promote(oncelog.PromoteOptions{}).Warnings); !strings.Contains(warnings, "still being written to") {
		t.Errorf("the warnings are %s", warnings)
	}
}

func TestAForcedPromotionPutsNothingBelowACopiedPosition(t *testing.T) {
	p := newPair(t).copying()
	check(p.Alter(p.ctx, name, oncelog.MirrorChange{Throttle: new(int64(1))}))
	for range 5 {
		p.from.fill("orders", 0, "perhaps never copied", 10)
	}
	p.from.commit("billing", "orders", 55)
	eventually(t, func() error { return same("the position", p.to.position("billing"), 55) })
	p.from.stop()

	if warnings := fmt.Sprint(p.promote(oncelog.PromoteOptions{Force: true}).Warnings); !strings.Contains(warnings, "lacks at least") {
		t.Errorf("the warnings are %s", warnings)
	}
	want(t, "the first new offset", p.to.fill("orders", 0, "new", 1), 60)
	cursor := must(p.to.topic("orders").Partition(0).Cursor(p.ctx, "billing"))
	want(t, "what the group reads next", string(must(cursor.Next(p.ctx, 1))[0].Value), "new0")
}

func TestAQueueGoesOnWhereTheSourcesWas(t *testing.T) {
	p := newPair(t)
	topic := p.from.create("jobs", oncelog.TopicOptions{})
	p.from.fill("jobs", 0, "job", 10)
	queues := map[string]*oncelog.Queue{}
	for _, name := range []string{"mail", "tried-here"} {
		queues[name] = must(topic.Queue(p.ctx, name, oncelog.QueueSettings(map[string]string{"share.delivery.count.limit": "3"})))
	}
	work := func(q *oncelog.Queue, n int) (last int64) {
		for range n {
			job := must(q.Receive(p.ctx, 1))[0]
			check(job.Accept(p.ctx))
			last = job.Offset
		}
		return last
	}
	work(queues["mail"], 2)
	work(queues["tried-here"], 2)
	p.mirror(oncelog.MirrorOptions{})
	p.awaitCopy("jobs")
	here := must(p.to.topic("jobs").Queue(p.ctx, "tried-here"))
	want(t, "the job that is next here", work(here, 1), 2)
	work(queues["mail"], 4)
	work(queues["tried-here"], 4)

	if warnings := p.promote(oncelog.PromoteOptions{}).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], `"tried-here"`) {
		t.Errorf("the warnings are %q", warnings)
	}
	want(t, "the next job", work(must(p.to.topic("jobs").Queue(p.ctx, "mail")), 1), 6)
	want(t, "the next job of the queue in use", work(here, 1), 3)
	want(t, "settings", must(p.to.Store().DescribeQueue(p.ctx, "mail")).Settings, must(p.from.Store().DescribeQueue(p.ctx, "mail")).Settings)
}

func TestATopicThatIsGoneIsForcedAloneAndTheOthersCatchUp(t *testing.T) {
	p := newPair(t)
	p.from.create("scratch.1", oncelog.TopicOptions{})
	p.copying()
	check(p.from.Store().DeleteTopic(p.ctx, "scratch.1"))
	_, err := p.Promote(p.ctx, name, oncelog.PromoteOptions{})
	wantError(t, err, `--force --topics 'scratch\.1'`)
	p.promote(oncelog.PromoteOptions{Force: true, Topics: `scratch\.1`})
	p.from.fill("orders", 0, "last", 5)
	p.promote(oncelog.PromoteOptions{})
	want(t, "records", len(must(p.to.records("orders"))), 15)
}
