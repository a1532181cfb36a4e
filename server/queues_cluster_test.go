package server_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
)

func TestAQueueWorksThroughAnyNodeAndOutlivesOne(t *testing.T) {
	t.Parallel()
	const jobs, poisoned = 60, 10 // Every tenth is rejected.
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	nodes := foundCluster(t, 3)
	store := nodes[0].Store()
	hooks := must(store.CreateTopic(ctx, "hooks", oncelog.TopicOptions{Partitions: 6}))
	must(store.CreateTopic(ctx, "sent", oncelog.TopicOptions{Partitions: 3}))
	must(store.CreateTopic(ctx, "dlq.mail", oncelog.TopicOptions{Partitions: 2, DedupWindow: time.Hour, Settings: map[string]string{
		"errors.deadletterqueue.group.enable": "true", "dedup.id": "json:same",
	}}))
	must(hooks.Queue(ctx, "mail", oncelog.QueueLease(2*time.Second), oncelog.QueueSettings(map[string]string{
		"errors.deadletterqueue.topic.name": "dlq.mail", "errors.deadletterqueue.copy.record.enable": "true",
		"share.retry.backoff.ms": "0", "share.delivery.count.limit": "100", "share.record.lock.duration.ms": "2s",
	})))

	var workers sync.WaitGroup
	defer workers.Wait()
	working, stop := context.WithCancel(ctx)
	defer stop()
	for _, m := range nodes[:2] {
		store := m.Store()
		q, sent := must(must(store.Topic(ctx, "hooks")).Queue(ctx, "mail")), must(store.Topic(ctx, "sent"))
		workers.Go(func() {
			for working.Err() == nil {
				got, _ := q.Receive(working, 3) // After any failure, the jobs come again.
				for _, job := range got {
					if must(strconv.Atoi(string(job.Key)))%poisoned == 0 {
						_ = job.Reject(working, "poison")
						continue
					}
					_ = store.Transact(working, func(tx *oncelog.Txn) error {
						tx.Append(sent, oncelog.Record{Key: job.Key})
						tx.Accept(job)
						return nil
					})
				}
			}
		})
	}
	for i := range jobs {
		if i == jobs/2 {
			nodes[2].stop()
		}
		must(hooks.Append(ctx, oncelog.Record{Key: fmt.Append(nil, i), Value: []byte(`{"same":1}`)}))
	}

	for topic, want := range map[string]int{"sent": jobs - jobs/poisoned, "dlq.mail": jobs / poisoned} {
		for seen := map[string]bool{}; len(seen) < want; time.Sleep(20 * time.Millisecond) {
			clear(seen)
			for rec, err := range must(store.Topic(ctx, topic)).Read(ctx) {
				if check(err); seen[string(rec.Key)] {
					t.Fatalf("%s has job %s twice", topic, rec.Key)
				}
				seen[string(rec.Key)] = true
			}
		}
	}
	status := oncelogv1connect.NewStatusServiceClient(http.DefaultClient, nodes[1].URL())
	for ; ; time.Sleep(20 * time.Millisecond) {
		queues := must(status.GetStatus(ctx, &oncelogv1.GetStatusRequest{})).Queues
		if len(queues) == 1 && queues[0].Counts.Dead == jobs/poisoned && queues[0].Counts.InFlight == 0 && queues[0].Counts.DeadLettersDue == 0 {
			break
		}
	}
	var metrics []byte
	for _, m := range nodes[:2] {
		res := must(http.Get(m.URL() + "/metrics"))
		metrics = append(metrics, must(io.ReadAll(res.Body))...)
		check(res.Body.Close())
	}
	if series := `oncelog_queue_dead{queue="mail",topic="hooks"} 6`; strings.Count(string(metrics), series) != 1 {
		t.Errorf("the cluster does not report %s once", series)
	}
}
