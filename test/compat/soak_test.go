package compat

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// TestSoak runs everything at once for COMPAT_SOAK, and checks that what the
// server holds stays flat. Windows and limits are sized to fill in the first quarter.
func TestSoak(t *testing.T) {
	length := durationFromEnv("COMPAT_SOAK", 0)
	if length == 0 {
		t.Skip("run by make soak")
	}
	b := private(t, brokerKinds[0])
	window := fmt.Sprint((length / 10).Milliseconds())
	expiring := []string{"retention.ms=" + window, "segment.ms=" + fmt.Sprint((length / 60).Milliseconds())}
	tr := b.startTraffic(10*time.Millisecond,
		b.soakTopic("retention", expiring, ""),
		b.soakTopic("retention by cursor", []string{"retention.cursors=consume", "segment.bytes=4194304"}, ""),
		b.soakTopic("compaction", []string{"cleanup.policy=compact", "segment.bytes=1048576", "max.compaction.lag.ms=" + window}, ""),
		b.soakTopic("deduplication", append(slices.Clone(expiring), "dedup.window.ms="+window), ""),
		b.soakTopic("transactions", expiring, b.name()),
	)

	node := b.nodes[0]
	gauges := []struct {
		name    string
		read    func() float64
		slack   float64 // Growth that is too small to count.
		samples []float64
	}{
		{name: "anonymous MB", read: func() float64 { return float64(node.Usage().AnonBytes) / 1e6 }, slack: 8},
		{name: "goroutines", read: func() float64 { return b.metric("go_goroutines") }, slack: 10},
		{name: "open files", read: func() float64 { return float64(len(node.OpenFiles())) }, slack: 10},
		{name: "journal MB", read: func() float64 { return b.metric("oncelog_journal_disk_bytes") / 1e6 }, slack: 64},
		{name: "topics MB", read: func() float64 { return b.metric("oncelog_topic_disk_bytes") / 1e6 }, slack: 32},
	}
	const samples = 120
	tick := time.NewTicker(length / samples)
	defer tick.Stop()
	for i := range samples {
		<-tick.C
		tr.awaitProgress()
		var line []string
		for g := range gauges {
			value := gauges[g].read()
			gauges[g].samples, line = append(gauges[g].samples, value), append(line, fmt.Sprintf("%s %.0f", gauges[g].name, value))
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
}

// soakTopic writes to a topic, each event twice, while two groups tail it. With
// a transactional ID it aborts every fifth round.
func (b *broker) soakTopic(name string, settings []string, transactionalID string) *workload {
	topic, groups := b.topic(4, settings...), []string{b.name(), b.name()}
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
	cl := b.client(opts...)
	return &workload{
		name: name,
		step: func(round int) error {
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
