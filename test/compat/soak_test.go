package compat

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// soakPace is the time between a workload's rounds. At a fixed rate, a topic's size depends only
// on what the server keeps, and not on how busy the machine is.
const soakPace = 50 * time.Millisecond

// TestSoak runs everything at once for COMPAT_SOAK, and checks that what a server and its
// mirror hold stays flat. Windows and limits are sized to fill in the first quarter.
func TestSoak(t *testing.T) {
	length := durationFromEnv("COMPAT_SOAK", 0)
	if length == 0 {
		t.Skip("run by make soak")
	}
	b, standby := private(t, brokerKinds[0]), private(t, brokerKinds[0])
	window := fmt.Sprint((length / 10).Milliseconds())
	expiring := []string{"retention.ms=" + window, "segment.ms=" + fmt.Sprint((length / 60).Milliseconds())}
	byReaders := []string{"retention.cursors=consume", "segment.bytes=4194304"}
	deduplicating, transactional := b.topic(4, append(slices.Clone(expiring), "dedup.window.ms="+window)...), b.topic(4, expiring...)
	standby.cli(nil, "mirror", "create", "standby", "--from", b.bootstrap(), "--topics", deduplicating+"|"+transactional)
	tr := b.startTraffic(0,
		b.soakTopic("retention", b.topic(4, expiring...), ""),
		b.soakTopic("retention by cursor", b.topic(4, byReaders...), ""),
		b.soakTopic("compaction", b.topic(4, "cleanup.policy=compact", "segment.bytes=1048576", "max.compaction.lag.ms="+window), ""),
		b.soakTopic("deduplication", deduplicating, ""),
		b.soakTopic("transactions", transactional, b.name()),
		b.soakQueue("queue", b.topic(4, byReaders...)),
		b.soakQueue("queue in order by key", b.topic(4, byReaders...), "share.ordering=key"),
	)

	gauges := slices.Concat(b.gauges(""), standby.gauges("mirror's "))
	const samples = 120
	tick := time.NewTicker(length / samples)
	defer tick.Stop()
	for i := range samples {
		<-tick.C
		tr.awaitProgress()
		var line []string
		for _, g := range gauges {
			value := g.read()
			g.samples, line = append(g.samples, value), append(line, fmt.Sprintf("%s %.0f", g.name, value))
		}
		if i%10 == 9 {
			t.Log(strings.Join(line, ", "))
		}
	}
	for _, g := range gauges {
		early, late := slices.Max(g.samples[samples/4:samples/2]), slices.Sorted(slices.Values(g.samples[samples*3/4:]))[samples/8]
		if late > 1.1*early+g.slack {
			t.Errorf("%s: at most %.0f in the second quarter, but typically %.0f in the last", g.name, early, late)
		}
	}
	tr.stopAndVerify()
	standby.cli(nil, "mirror", "verify", "standby")
	standby.cli(nil, "mirror", "promote", "standby")
	for _, topic := range []string{deduplicating, transactional} {
		want, got := b.scan(topic), standby.scan(topic)
		if len(got) == 0 || len(want) > 0 && !slices.ContainsFunc(got, func(r *kgo.Record) bool { return bytes.Equal(r.Value, want[len(want)-1].Value) }) {
			t.Errorf("the mirror of %s has %d records, and not the last of %d", topic, len(got), len(want))
		}
	}
}

// A gauge is something that a server holds, which must not grow.
type gauge struct {
	name    string
	read    func() float64
	slack   float64 // Growth that is too small to count.
	samples []float64
}

func (b *broker) gauges(prefix string) []*gauge {
	node := b.nodes[0]
	return []*gauge{
		{name: prefix + "anonymous MB", read: func() float64 { return float64(node.Usage().AnonBytes) / 1e6 }, slack: 8},
		{name: prefix + "goroutines", read: func() float64 { return b.metric("go_goroutines") }, slack: 10},
		{name: prefix + "open files", read: func() float64 { return float64(len(node.OpenFiles())) }, slack: 10},
		{name: prefix + "journal MB", read: func() float64 { return b.metric("oncelog_journal_disk_bytes") / 1e6 }, slack: 64},
		{name: prefix + "topics MB", read: func() float64 { return b.metric("oncelog_topic_disk_bytes") / 1e6 }, slack: 32},
	}
}

// soakQueue writes to a topic for three workers, who release every tenth record once.
func (b *broker) soakQueue(name, topic string, settings ...string) *workload {
	queue := b.name()
	alter := []string{"queue", "alter", queue, "--set", "share.auto.offset.reset=earliest", "--set", "share.retry.backoff.ms=500"}
	for _, s := range settings {
		alter = append(alter, "--set", s)
	}
	b.cli(nil, alter...)
	var written, accepted atomic.Int64
	for range 3 {
		worker := b.client(kgo.ConsumeTopics(topic), kgo.ShareGroup(queue))
		go func() {
			for ctx := b.t.Context(); ctx.Err() == nil; {
				fetches := worker.PollFetches(ctx)
				for r := range fetches.RecordsAll() {
					if r.Offset%10 == 0 && r.DeliveryCount() == 1 {
						r.Ack(kgo.AckRelease)
					} else {
						r.Ack(kgo.AckAccept)
						accepted.Add(1)
					}
				}
				if err := errors.Join(fetches.Err(), worker.FlushAcks(ctx)); err != nil && ctx.Err() == nil {
					b.t.Errorf("%s: a worker: %v", name, err)
					return
				}
			}
		}()
	}
	cl, pace := b.client(kgo.ProducerBatchCompression(kgo.NoCompression())), time.Tick(soakPace)
	return &workload{
		name: name,
		step: func(round int) error {
			<-pace
			records := toFranz(topic, makeEvents(fmt.Sprint(round), 100))
			for i, r := range records {
				r.Key = fmt.Append(nil, round%50, "-", i)
			}
			written.Add(int64(len(records)))
			return cl.ProduceSync(b.t.Context(), records...).FirstErr()
		},
		verify: func() {
			eventually(b.t, func() error {
				return need(accepted.Load() == written.Load(), "%s: %d records were written, and %d accepted", name, written.Load(), accepted.Load())
			})
		},
	}
}

// soakTopic writes to a topic, each event twice, while two groups tail it. With
// a transactional ID it aborts every fifth round.
func (b *broker) soakTopic(name, topic, transactionalID string) *workload {
	groups := []string{b.name(), b.name()}
	for _, group := range groups {
		reader := b.client(kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group), kgo.AutoCommitInterval(200*time.Millisecond),
			kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
		go func() {
			for ctx := b.t.Context(); ctx.Err() == nil; {
				if err := reader.PollFetches(ctx).Err(); err != nil && ctx.Err() == nil {
					b.t.Errorf("%s: a reader: %v", name, err)
					return
				}
			}
		}()
	}
	opts := []kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression())}
	if transactionalID != "" {
		opts = append(opts, kgo.TransactionalID(transactionalID))
	}
	cl, pace := b.client(opts...), time.Tick(soakPace)
	return &workload{
		name: name,
		step: func(round int) error {
			<-pace
			ctx := b.t.Context()
			records := toFranz(topic, slices.Concat(makeEvents(fmt.Sprint(round), 100), makeEvents(fmt.Sprint(round+1), 100)))
			if transactionalID == "" {
				return cl.ProduceSync(ctx, records...).FirstErr()
			}
			return errors.Join(cl.BeginTransaction(), cl.ProduceSync(ctx, records...).FirstErr(), cl.EndTransaction(ctx, round%5 != 0))
		},
		verify: func() {
			for _, group := range groups {
				b.awaitNoLag(group, topic)
			}
		},
	}
}

// metric sums the series of one metric of the first node.
func (b *broker) metric(name string) (total float64) {
	b.t.Helper()
	resp, err := http.Get(b.nodes[0].URL() + "/metrics")
	must(b.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(b.t, err)
	series := regexp.MustCompile(`(?m)^`+name+`(?:\{.*\})? (\S+)$`).FindAllSubmatch(text, -1)
	if len(series) == 0 {
		b.t.Fatalf("/metrics has no %s", name)
	}
	for _, s := range series {
		value, err := strconv.ParseFloat(string(s[1]), 64)
		must(b.t, err)
		total += value
	}
	return total
}
