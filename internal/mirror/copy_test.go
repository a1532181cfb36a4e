//go:build linux

package mirror_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
)

var codecs = []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}

func events(topic string, partition int32, n int) (records []*kgo.Record) {
	for i := range n {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Key: fmt.Append(nil, i), Value: bytes.Repeat([]byte("event "), 20+i),
			Timestamp: time.UnixMilli(1_700_000_000_000 - int64(i)), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{byte(i)}}, {Key: "h"}}})
	}
	records[1].Key, records[2].Value = nil, nil
	return records
}

func TestRecordsKeepAllTheyHaveInEveryCodec(t *testing.T) {
	p := newPair(t)
	topic := p.from.create("events", oncelog.TopicOptions{Partitions: int32(len(codecs))})
	for i, codec := range codecs {
		c := p.from.kafka(kgo.ProducerBatchCompression(codec))
		for range 2 {
			check(c.ProduceSync(p.ctx, events("events", int32(i), 20)...).FirstErr())
		}
		check(topic.Partition(int32(i)).TruncateBefore(p.ctx, 7)) // It lies inside a batch.
	}
	p.mirror(oncelog.MirrorOptions{})
	p.awaitCopy("events")
	p.awaitState("", "caught_up", "")

	reader := p.to.kafka(kgo.ConsumeTopics("events"))
	for read := 0; read < len(codecs)*33; {
		fetches := reader.PollFetches(p.ctx)
		check(fetches.Err())
		for _, r := range fetches.Records() {
			read++
			want(t, "the codec", int32(r.Attrs.CompressionType()), r.Partition)
			want(t, "the producer", r.ProducerID, -1)
		}
	}
}

func TestOnlyCommittedRecordsAreCopied(t *testing.T) {
	p := newPair(t)
	p.from.create("orders", oncelog.TopicOptions{})
	a, b := p.from.kafka(kgo.TransactionalID("a")), p.from.kafka(kgo.TransactionalID("b"))
	write := func(c *kgo.Client) {
		check(c.BeginTransaction())
		check(c.ProduceSync(p.ctx, events("orders", 0, 5)...).FirstErr())
	}
	for i := range 4 {
		write(a)
		write(b)
		check(a.EndTransaction(p.ctx, i%2 == 0))
		check(b.EndTransaction(p.ctx, i < 2))
	}
	write(a)
	p.from.fill("orders", 0, "behind the open one", 3)
	p.mirror(oncelog.MirrorOptions{})
	p.awaitCopy("orders")
	want(t, "records", len(must(p.to.records("orders"))), 20)
	want(t, "the end for readers, which follows the last record", p.to.end("orders"), 29)

	// A promotion waits for the open transaction, and so for the records behind it.
	time.AfterFunc(300*time.Millisecond, func() { check(a.EndTransaction(p.ctx, kgo.TryCommit)) })
	want(t, "warnings", p.promote(oncelog.PromoteOptions{}).Warnings, nil)
	want(t, "records", must(p.to.records("orders")), must(p.from.records("orders")))
	want(t, "records", len(must(p.to.records("orders"))), 28)
	want(t, "the first new offset", p.to.fill("orders", 0, "new", 1), p.from.fill("orders", 0, "new", 1))
}

func TestACompactedTopicKeepsItsGapsAndTombstones(t *testing.T) {
	p := newPair(t)
	topic := p.from.create("state", oncelog.TopicOptions{Compact: true})
	p.from.fill("state", 0, "old", 20)
	for _, key := range []string{"key0", "key7", "key19"} {
		must(topic.Append(p.ctx, oncelog.Record{Key: []byte(key), Value: []byte("new")}))
	}
	must(topic.Clean(p.ctx))
	must(topic.Append(p.ctx, oncelog.Record{Key: []byte("gone")}))
	p.mirror(oncelog.MirrorOptions{})
	p.awaitCopy("state")
	want(t, "records", len(must(p.to.records("state"))), 21)
}

func TestNewTopicsPartitionsSettingsAndTheStartAreFollowed(t *testing.T) {
	p := newPair(t, func(s *site) { s.cfg.Settings = map[string]string{"log.retention.hours": "168"} })
	orders := p.from.create("orders", oncelog.TopicOptions{})
	p.from.create("other", oncelog.TopicOptions{})
	p.from.fill("orders", 0, "first", 10)
	p.mirror(oncelog.MirrorOptions{Topics: "orders.*"})
	p.awaitCopy("orders")
	want(t, "an inherited setting", must(p.to.topic("orders").Settings(p.ctx))["retention.ms"], "604800000")

	check(orders.AddPartitions(p.ctx, 3))
	check(orders.Alter(p.ctx, map[string]string{"retention.ms": "5000000"}))
	check(orders.Partition(0).TruncateBefore(p.ctx, 4))
	p.from.fill("orders", 2, "more", 5)
	p.from.create("orders-eu", oncelog.TopicOptions{Partitions: 2})
	p.from.fill("orders-eu", 1, "eu", 5)
	p.awaitCopy("orders", "orders-eu")
	eventually(t, func() error {
		return same("a setting", must(p.to.topic("orders").Settings(p.ctx))["retention.ms"], "5000000")
	})
	want(t, "the start", must(p.to.topic("orders").Partition(0).Start(p.ctx)), 4)
	want(t, "topics", len(must(p.to.Store().Topics(p.ctx))), 2)
}

func TestACopyRefusesEveryWrite(t *testing.T) {
	p := newPair(t).copying()
	topic, record := p.to.topic("orders"), oncelog.Record{Value: []byte("local")}
	_, appended := topic.Append(p.ctx, record)
	_, opened := topic.Partition(0).OpenWriter(p.ctx)
	for what, err := range map[string]error{
		"an append": appended, "a writer": opened,
		"a transaction":   p.to.Store().Transact(p.ctx, func(tx *oncelog.Txn) error { tx.Append(topic, record); return nil }),
		"a truncation":    topic.Partition(0).TruncateBefore(p.ctx, 5),
		"more partitions": topic.AddPartitions(p.ctx, 2),
		"compaction":      topic.Alter(p.ctx, map[string]string{"cleanup.policy": "compact"}),
	} {
		if !errors.Is(err, oncelog.ErrMirrored) {
			t.Errorf("%s: %v", what, err)
		}
	}
	wantError(t, appended, "oncelog mirror promote standby")
	if err := p.to.kafka().ProduceSync(p.ctx, events("orders", 0, 3)...).FirstErr(); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("a Kafka producer: %v", err)
	}
	p.from.fill("orders", 0, "later", 5)
	p.awaitCopy("orders")
}

func TestIDsAreRememberedAcrossTheTopicAndTheCopyDropsNothing(t *testing.T) {
	for _, partitions := range []int32{1, 3} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			p := newPair(t)
			topic := p.from.create("orders", oncelog.TopicOptions{Partitions: partitions})
			order := func(id string) oncelog.Record {
				return oncelog.Record{Value: []byte(id), Headers: []oncelog.Header{{Key: "event", Value: []byte(id)}}}
			}
			for i := range partitions {
				for range 2 {
					must(topic.Partition(i).Append(p.ctx, order("all"), order("all"), order(fmt.Sprint("only", i))))
				}
			}
			p.mirror(oncelog.MirrorOptions{Settings: map[string]string{"dedup.window.ms": "3600000", "dedup.id": "header:event"}})
			p.promote(oncelog.PromoteOptions{})
			want(t, "records", len(must(p.to.records("orders"))), 6*int(partitions))

			var duplicates []bool
			for _, r := range must(p.to.topic("orders").Partition(0).Append(p.ctx, order("all"), order(fmt.Sprint("only", partitions-1)), order("new"))) {
				duplicates = append(duplicates, r.Duplicate)
			}
			want(t, "duplicates", duplicates, []bool{true, true, false})
		})
	}
}

func TestTheCopyGoesOnAfterEitherSideRestarts(t *testing.T) {
	p := newPair(t).copying()
	p.to.stop()
	p.from.fill("orders", 0, "while the copy was down", 5)
	p.to.start()
	p.awaitCopy("orders")

	p.from.stop()
	p.awaitState("", "retrying", "the source")
	p.awaitState("orders", "retrying", "the source")
	hasty := must(client.Dial(p.to.URL(), client.WithRetryFor(time.Millisecond)))
	defer hasty.Close()
	_, err := must(hasty.Mirrors()).Promote(p.ctx, name, oncelog.PromoteOptions{})
	wantError(t, err, "--force")
	p.from.start()
	p.from.fill("orders", 0, "after the source was down", 5)
	p.awaitCopy("orders")
	p.awaitState("", "caught_up", "")
}

func TestARestoredBackupGoesOnCopying(t *testing.T) {
	p := newPair(t).copying()
	backup := t.TempDir()
	check(p.to.Store().Backup(p.ctx, backup))
	p.from.fill("orders", 0, "after the backup", 5)
	p.awaitCopy("orders")
	p.to.stop()
	p.to.dir = t.TempDir()
	check(oncelog.Restore(p.ctx, backup, p.to.dir))
	p.to.start()
	p.from.fill("orders", 0, "after the restore", 5)
	p.awaitCopy("orders")
}

func TestAThrottledCopyShowsItsLagAndLargeOnesAreWrittenOnce(t *testing.T) {
	p := newPair(t)
	const batches, batchBytes = 200, 30 << 10
	topic := p.from.create("bulk", oncelog.TopicOptions{})
	for range batches {
		must(topic.Append(p.ctx, oncelog.Record{Value: make([]byte, batchBytes)}))
	}
	began := time.Now()
	p.mirror(oncelog.MirrorOptions{Throttle: 2 * batchBytes})
	eventually(t, func() error {
		if s := must(p.Status(p.ctx, name)); s.State != "copying" || s.Lag < batches/2 || s.TimeLeft <= 0 || s.Bytes < 3*batchBytes {
			return fmt.Errorf("no progress is shown: %+v", s)
		} else if allowed := (2*time.Since(began).Seconds() + 2) * batchBytes; float64(s.Bytes) > allowed {
			t.Fatalf("%d bytes were copied, and the throttle allows %.0f", s.Bytes, allowed)
		}
		return nil
	})
	check(p.Alter(p.ctx, name, oncelog.MirrorChange{Throttle: new(int64)}))
	p.awaitState("", "caught_up", "")
	if adopted := p.to.metric("oncelog_segment_adopted_bytes_total"); adopted < batches*batchBytes/3 {
		t.Errorf("only %.0f bytes were written once", adopted)
	}
	p.to.stop()
	p.to.start()
	p.awaitCopy("bulk")
}
