package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	queueWorkers    = 16
	queuePartitions = 6
	queueBacklog    = 6_000_000
	queueRetrying   = 1_000_000
	// Every stuckEvery-th record has stuckKey, and the others take turns with queueKeys.
	stuckKey, stuckEvery, queueKeys = "stuck", 100, 100_000
)

// A queueLoad is a new share group that works through a topic of 100 B records.
type queueLoad struct {
	settings []string // Of the group.
	keyed    bool
	retrying int64 // How many records are released before the run.
	stuck    bool  // The records of stuckKey are released, not accepted.
}

func queueRows() []Row {
	const longBackoff = "share.retry.backoff.ms=3600000"
	side := func(name string, l queueLoad) Side { return Side{Name: name, Peer: oncelogSide.Peer, Run: l.run} }
	ordered := []string{longBackoff, "share.ordering=key"}
	return []Row{
		{
			Name: "queue", Work: "16 workers accepting 100 B records: franz-go in a share group, and a NATS work queue", Order: 320,
			Sides: []Side{oncelogSide, kafkaSide, {Name: "nats", Peer: natsPeer, Run: workInNATS}}, Run: queueLoad{}.run,
			Targets: []Target{atLeast(Rate, 1.5, "kafka"), atLeast(Rate, 1, "nats")},
		},
		{
			Name: "queue-retrying", Work: "the same while a million records wait for a retry", Order: 321,
			Sides: []Side{
				side("oncelog", queueLoad{settings: []string{longBackoff}, retrying: queueRetrying}),
				side("none waiting", queueLoad{settings: []string{longBackoff}}),
			},
			Targets: []Target{atLeast(Rate, 0.8, "none waiting")},
		},
		{
			Name: "queue-stuck", Work: "the same in order by key, while the key of every hundredth record is stuck", Order: 322,
			Sides: []Side{
				side("oncelog", queueLoad{settings: ordered, keyed: true, stuck: true}),
				side("none stuck", queueLoad{settings: ordered, keyed: true}),
			},
			Targets: []Target{atLeast(Rate, 0.8, "none stuck")},
		},
	}
}

// fill makes the topic, in batches of 16 KiB as Java's producer sends them.
func (l queueLoad) fill(t *Trial) (string, error) {
	topic, err := t.Topic(queuePartitions)
	if err != nil {
		return "", err
	}
	cl, err := t.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerBatchMaxBytes(16<<10))
	if err != nil {
		return "", err
	}
	var failure firstFailure
	value := payload(100)
	for i := 0; i < queueBacklog && failure.err() == nil; i++ {
		r := &kgo.Record{Value: value}
		if l.keyed && i%stuckEvery == 0 {
			r.Key = []byte(stuckKey)
		} else if l.keyed {
			r.Key = strconv.AppendInt(nil, int64(i%queueKeys), 10)
		}
		cl.Produce(t.Ctx, r, failure.promise)
	}
	return topic, errors.Join(cl.Flush(t.Ctx), failure.err())
}

func (l queueLoad) run(t *Trial) error {
	topic, err := once(t, func() (string, error) { return l.fill(t) })
	if err != nil {
		return err
	}
	group := uniqueName()
	if err := t.setGroup(group, append([]string{"share.auto.offset.reset=earliest"}, l.settings...)); err != nil {
		return err
	}
	var failure firstFailure
	workers := make([]*kgo.Client, queueWorkers)
	for i := range workers {
		workers[i], err = t.Client(kgo.ShareGroup(group), kgo.ConsumeTopics(topic),
			kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) { failure.promise(nil, results.Error()) }))
		if err != nil {
			return err
		}
	}

	// The run starts once every worker has had records, and enough of them wait for a retry.
	var taken, working atomic.Int64
	verdict := func(r *kgo.Record) kgo.AckStatus {
		if l.stuck && string(r.Key) == stuckKey {
			return kgo.AckRelease
		}
		return kgo.AckAccept
	}
	first := verdict
	if l.retrying > 0 {
		first = func(*kgo.Record) kgo.AckStatus { return kgo.AckRelease }
	}
	_, err = inParallel(len(workers), func(i int) (int64, error) {
		for began := false; working.Load() < queueWorkers || taken.Load() < l.retrying; {
			n, err := settleOnePoll(t.Ctx, workers[i], first)
			if err != nil {
				return 0, err
			}
			if taken.Add(n); n > 0 && !began {
				began = true
				working.Add(1)
			}
			if taken.Load() > l.retrying {
				time.Sleep(100 * time.Millisecond) // The backlog is for the run.
			}
		}
		return 0, nil
	})
	if err != nil {
		return err
	}
	err = t.Measure(func(until time.Time) (int64, error) {
		return inParallel(len(workers), func(i int) (total int64, err error) {
			// A run ends early before the backlog of any partition does.
			for err == nil && time.Now().Before(until) && taken.Load() < queueBacklog*3/4 {
				var n int64
				n, err = settleOnePoll(t.Ctx, workers[i], verdict)
				total += n
				taken.Add(n)
			}
			return total, err
		})
	})
	return errors.Join(err, failure.err())
}

// settleOnePoll returns how many records it got, once the broker has answered their verdicts.
func settleOnePoll(ctx context.Context, cl *kgo.Client, verdict func(*kgo.Record) kgo.AckStatus) (n int64, err error) {
	poll, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	fetches := cl.PollFetches(poll)
	if err := fetches.Err(); err != nil && (ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded)) {
		return 0, err
	}
	for r := range fetches.RecordsAll() {
		r.Ack(verdict(r))
		n++
	}
	return n, cl.FlushAcks(ctx)
}

// setGroup gives a group settings, as NAME=VALUE.
func (t *Trial) setGroup(group string, settings []string) error {
	cl, err := t.Client()
	if err != nil {
		return err
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, resource)
	resp, err := req.RequestWith(t.Ctx, cl)
	if err == nil {
		err = kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("set %v: %w", settings, err)
	}
	return nil
}
