package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const adminTimeout = 3 * time.Minute

var nameCount atomic.Int64

// uniqueName names a topic, group or transaction that no other run uses.
func uniqueName() string { return fmt.Sprintf("bench-%d", nameCount.Add(1)) }

// Client returns a franz-go client of the side's servers, closed on cleanup. It
// does not compress, so that both sides move the same bytes.
func (t *Trial) Client(opts ...kgo.Opt) (*kgo.Client, error) {
	cl, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(t.Servers.Addrs()...),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.DisableClientMetrics(),
	}, opts...)...)
	if err == nil {
		t.Cleanup(func() error { cl.Close(); return nil })
	}
	return cl, err
}

// Topic creates a topic with a replica on each node, and waits until all its
// partitions answer. Settings are NAME=VALUE. It is deleted on cleanup.
func (t *Trial) Topic(partitions int, settings ...string) (string, error) {
	cl, err := t.Client()
	if err != nil {
		return "", err
	}
	admin := kadm.NewClient(cl)
	admin.SetTimeoutMillis(int32(adminTimeout.Milliseconds()))
	configs := map[string]*string{}
	for _, s := range slices.Concat(t.Side.Topics, settings) {
		name, value, _ := strings.Cut(s, "=")
		configs[name] = &value
	}
	topic := uniqueName()
	if _, err := admin.CreateTopic(t.Ctx, int32(partitions), int16(len(t.Servers)), configs, topic); err != nil {
		return "", fmt.Errorf("create topic: %w", err)
	}
	t.Cleanup(func() error { return t.deleteTopic(cl, topic) })
	return topic, t.Retry(func() error {
		_, err := t.endOffsets(cl, topic, partitions)
		return err
	})
}

func (t *Trial) deleteTopic(cl *kgo.Client, topic string) error {
	if !t.Servers[0].Running() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), adminTimeout)
	defer cancel()
	admin := kadm.NewClient(cl)
	admin.SetTimeoutMillis(int32(adminTimeout.Milliseconds()))
	_, err := admin.DeleteTopic(ctx, topic)
	return err
}

// endOffsets returns the sum of the ends of a topic's partitions.
func (t *Trial) endOffsets(cl *kgo.Client, topic string, partitions int) (int64, error) {
	ends, err := kadm.NewClient(cl).ListEndOffsets(t.Ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return 0, err
	}
	if len(ends[topic]) != partitions {
		return 0, fmt.Errorf("%d of %d partitions answer", len(ends[topic]), partitions)
	}
	var sum int64
	ends.Each(func(o kadm.ListedOffset) { sum += o.Offset })
	return sum, nil
}

// ExpectStored fails unless a topic holds exactly the records that were counted.
func (t *Trial) ExpectStored(topic string, partitions int, records int64) error {
	cl, err := t.Client()
	if err != nil {
		return err
	}
	stored, err := t.endOffsets(cl, topic, partitions)
	if err == nil && stored != records {
		err = fmt.Errorf("%d records were acknowledged, but the topic holds %d", records, stored)
	}
	return err
}

// Retry calls f until it succeeds, and returns its last error after three minutes.
func (t *Trial) Retry(f func() error) error {
	for began := time.Now(); ; {
		err := f()
		waited := time.Since(began)
		if err == nil || t.Ctx.Err() != nil || waited > adminTimeout {
			return err
		}
		time.Sleep(min(max(waited/20, time.Millisecond), 200*time.Millisecond))
	}
}
