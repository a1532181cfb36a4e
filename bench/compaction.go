package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func compactionRows() []Row {
	// Neither cleaner sleeps or is throttled, so that the time is all work.
	const eager = "log.cleaner.backoff.ms=10"
	return []Row{
		{
			Name: "compaction", Work: "compacting 100 B records, ten for each key", Order: 410, Rounds: 3,
			Sides: []Side{
				{Name: "oncelog", Peer: oncelogPeer(1, eager, "log.cleaner.io.max.bytes.per.second=1099511627776")},
				{Name: "kafka", Peer: kafkaPeer(1, eager)},
			},
			Run: compact, Targets: []Target{atMost(Elapsed, 1, "kafka"), atMost(CPU, 0, "kafka")},
		},
	}
}

// compact fills a topic, and times it from cleanup.policy=compact until it has shrunk.
func compact(t *Trial) error {
	records := t.Size(10_000_000, 2_000_000)
	t.Note("%d million records", records/1_000_000)
	topic, err := t.Topic(1, "retention.ms=-1", "min.cleanable.dirty.ratio=0.0")
	if err != nil {
		return err
	}
	cl, err := t.Client(kgo.DefaultProduceTopic(topic))
	if err != nil {
		return err
	}
	admin := kadm.NewClient(cl)
	keys, err := fillKeyed(t.Ctx, cl, records)
	if err == nil {
		err = sealSegment(t.Ctx, cl, topic)
	}
	if err != nil {
		return err
	}
	before, err := topicBytes(t.Ctx, admin, topic)
	if err != nil {
		return err
	}

	err = t.Measure(func(time.Time) (int64, error) {
		began := time.Now()
		defer func() { t.Report(Elapsed, millis(time.Since(began))) }()
		if err := setTopic(t.Ctx, admin, topic, "cleanup.policy", "compact"); err != nil {
			return 0, err
		}
		return int64(records), t.Retry(func() error {
			size, err := topicBytes(t.Ctx, admin, topic)
			if err == nil && size > before*11/100 {
				err = fmt.Errorf("the topic still has %d of %d bytes", size, before)
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	return t.Retry(func() error { return expectLeft(t, topic, keys+1, int64(records)) })
}

// fillKeyed writes records with random keys, and returns how many of the keys differ.
func fillKeyed(ctx context.Context, cl *kgo.Client, records int) (keys int, err error) {
	rng, seen := rand.New(rand.NewPCG(1, 2)), make([]bool, records/10)
	value, failure := make([]byte, 100), kgo.AbortingFirstErrPromise(cl)
	for range records {
		key := rng.IntN(len(seen))
		if !seen[key] {
			seen[key], keys = true, keys+1
		}
		cl.Produce(ctx, &kgo.Record{Key: fmt.Appendf(nil, "key-%07d", key), Value: value}, failure.Promise())
	}
	return keys, errors.Join(cl.Flush(ctx), failure.Err())
}

// sealSegment has both sides roll, which Kafka does only for an append.
func sealSegment(ctx context.Context, cl *kgo.Client, topic string) error {
	if err := setTopic(ctx, kadm.NewClient(cl), topic, "segment.ms", "1"); err != nil {
		return err
	}
	time.Sleep(500 * time.Millisecond) // Kafka applies the setting after it answers.
	return cl.ProduceSync(ctx, kgo.KeyStringRecord("last", "")).FirstErr()
}

func setTopic(ctx context.Context, admin *kadm.Client, topic, name, value string) error {
	results, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	for _, r := range results {
		err = errors.Join(err, r.Err)
	}
	return err
}

func topicBytes(ctx context.Context, admin *kadm.Client, topic string) (size int64, err error) {
	all, err := admin.DescribeAllLogDirs(ctx, kadm.TopicsSet{topic: {0: {}}})
	for _, dirs := range all {
		size += dirs.Size()
	}
	if err == nil && size == 0 {
		err = errors.New("the topic has no size")
	}
	return size, err
}

// expectLeft reads a topic through the offset last, and fails unless it has just so many records.
func expectLeft(t *Trial, topic string, want int, last int64) error {
	cl, err := t.Client(kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer cl.Close()
	got := 0
	for at := int64(-1); at < last; {
		fetches := cl.PollFetches(t.Ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { got, at = got+1, r.Offset })
	}
	if got != want {
		return fmt.Errorf("compaction left %d records of %d keys", got, want)
	}
	return nil
}
