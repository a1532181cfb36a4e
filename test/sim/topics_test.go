package sim

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

func newTopic(i int) broker.NewTopic {
	return broker.NewTopic{Name: fmt.Sprint("t", i), Partitions: 1, Replicas: broker.Default}
}

// allocations counts the objects that the whole process allocates during work.
func allocations(work func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs - before.Mallocs)
}

func TestATopicCostsNoMoreAmongMany(t *testing.T) {
	simulate(t, 15, func(w *world) {
		w.eventually(w.settled)
		b := w.on(1)
		churn := func() {
			for i := range 20 {
				topic, _, err := b.CreateTopic(ctx, newTopic(-i))
				w.check(err)
				w.check(b.DeleteTopic(ctx, topic))
			}
		}
		amongNone := allocations(churn)
		var many []broker.NewTopic
		for i := range 500 {
			many = append(many, newTopic(1+i))
		}
		_, _, errs := b.CreateTopics(ctx, many, false)
		w.check(errors.Join(errs...))
		time.Sleep(10 * time.Second) // Their Raft groups fall asleep.
		if amongMany := allocations(churn); amongMany > 1.5*amongNone {
			t.Errorf("20 topics take %.0f allocations among 500 others, and %.0f among none", amongMany, amongNone)
		}
	})
}

func TestARequestsTopicsAreOneChange(t *testing.T) {
	simulate(t, 15, func(w *world) {
		w.eventually(w.settled)
		b := w.on(2)
		topics := []broker.NewTopic{newTopic(0), {Name: "no/slash"}, newTopic(0), newTopic(1)}
		for _, dryRun := range []bool{true, false} {
			created, _, errs := b.CreateTopics(ctx, topics, dryRun)
			if errs[0] != nil || !errors.Is(errs[1], fault.InvalidTopic) || !errors.Is(errs[2], fault.TopicExists) || errs[3] != nil {
				t.Fatalf("with dry run %v, the results are %v", dryRun, errs)
			}
			if !dryRun {
				if created[0].Version != created[3].Version {
					t.Errorf("the topics were made by entries %d and %d", created[0].Version, created[3].Version)
				}
				w.check(errors.Join(b.DeleteTopics(ctx, []*meta.Topic{created[0], created[3]})...))
			}
			if left := b.View().Topics.Len(); left > 0 {
				t.Fatalf("with dry run %v, %d topics are left", dryRun, left)
			}
		}
	})
}
