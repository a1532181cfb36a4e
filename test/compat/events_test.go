package compat

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// An event is what a test writes. Its value is unique in its topic.
type event struct{ key, value, id string }

// A record is an event as a client read it.
type record struct {
	event
	partition, offset int64
	time              time.Time
}

// makeEvents returns n events with IDs, over 50 keys.
func makeEvents(prefix string, n int) []event {
	events := make([]event, n)
	for i := range events {
		id := fmt.Sprintf("%s-%d", prefix, i)
		events[i] = event{key: fmt.Sprint("key-", i%50), value: id + " größe " + strings.Repeat("z", 20+i%40), id: id}
	}
	return events
}

// records parses what a consumer has printed.
func (p *process) records() []record {
	p.t.Helper()
	lines := p.output()
	records := make([]record, len(lines))
	for i, line := range lines {
		f := strings.Split(line, "\t")
		if len(f) != 6 {
			p.t.Fatalf("%s printed %q", p.name, line)
		}
		partition, partitionErr := strconv.ParseInt(f[0], 10, 32)
		offset, offsetErr := strconv.ParseInt(f[1], 10, 64)
		millis, millisErr := strconv.ParseInt(f[2], 10, 64)
		must(p.t, errors.Join(partitionErr, offsetErr, millisErr))
		e := event{key: f[3], id: strings.TrimPrefix(f[4], "id="), value: f[5]}
		records[i] = record{e, partition, offset, time.UnixMilli(millis)}
	}
	return records
}

// expectOnce checks that got holds each event of want once and nothing else,
// with rising offsets in each partition.
func expectOnce(t *testing.T, got []record, want []event) {
	t.Helper()
	unread := make(map[event]bool, len(want))
	for _, e := range want {
		unread[e] = true
	}
	next := map[int64]int64{}
	for _, r := range got {
		switch isUnread, isWanted := unread[r.event]; {
		case !isWanted:
			t.Fatalf("read %+v, which should not be there", r)
		case !isUnread:
			t.Fatalf("read %+v a second time", r)
		case r.offset < next[r.partition]:
			t.Fatalf("read %+v after offset %d", r, next[r.partition]-1)
		}
		unread[r.event], next[r.partition] = false, r.offset+1
	}
	for _, e := range want {
		if unread[e] {
			t.Fatalf("read %d of %d events; the first one missed is %+v", len(got), len(want), e)
		}
	}
}

func (e event) toFranz(topic string) *kgo.Record {
	r := &kgo.Record{Topic: topic, Key: []byte(e.key), Value: []byte(e.value)}
	if e.id != "" {
		r.Headers = []kgo.RecordHeader{{Key: "id", Value: []byte(e.id)}}
	}
	return r
}

func fromFranz(records []*kgo.Record) []record {
	converted := make([]record, len(records))
	for i, r := range records {
		converted[i] = record{event: event{key: string(r.Key), value: string(r.Value)}, partition: int64(r.Partition), offset: r.Offset}
		if len(r.Headers) > 0 {
			converted[i].id = string(r.Headers[0].Value)
		}
	}
	return converted
}

func toFranz(topic string, events []event) []*kgo.Record {
	records := make([]*kgo.Record, len(events))
	for i, e := range events {
		records[i] = e.toFranz(topic)
	}
	return records
}

// write stores events from this process, with franz-go.
func (b *broker) write(topic string, events []event, opts ...kgo.Opt) {
	b.t.Helper()
	cl := b.client(append([]kgo.Opt{kgo.ProducerBatchCompression(kgo.GzipCompression())}, opts...)...)
	defer cl.Close()
	must(b.t, cl.ProduceSync(b.ctx(), toFranz(topic, events)...).FirstErr())
}

// scan returns the committed records of a topic up to its present end, read in
// this process.
func (b *broker) scan(topic string) (records []*kgo.Record) {
	b.t.Helper()
	ends := b.offsets(topic, b.admin.ListCommittedOffsets)
	unfinished := map[int32]kgo.Offset{}
	for p, start := range b.starts(topic) {
		if start < ends[p] {
			unfinished[int32(p)] = kgo.NewOffset().AtStart()
		}
	}
	cl := b.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: unfinished}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(50*time.Millisecond))
	defer cl.Close()
	reached := map[int32]bool{}
	for len(reached) < len(unfinished) {
		fetches := cl.PollFetches(b.ctx())
		if err := fetches.Err(); err != nil {
			b.t.Fatalf("scan %s to %v, with %v reached: %v", topic, ends, reached, err)
		}
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() && r.Offset < ends[r.Partition] {
				records = append(records, r)
			}
			if r.Offset+1 >= ends[r.Partition] {
				reached[r.Partition] = true
			}
		}
	}
	return records
}
