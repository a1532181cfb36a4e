package compat

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/test/compat/driver"
)

const dedupOn = "dedup.window.ms=86400000"

// every returns every nth event.
func every(n int, events []event) (some []event) {
	for i := 0; i < len(events); i += n {
		some = append(some, events[i])
	}
	return some
}

// Three clients send the same 100,000 events, and the server is killed while
// they do. Each partition ends in thousands of duplicates.
func TestEventsSentThreeTimesAreReadOnce(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	const partitions = 3
	var fetches fetchCounter
	b := private(t, brokerKinds[0], fetches.intercept(t))
	topic := b.topic(partitions, dedupOn)
	events := makeEvents("e", 100_000)
	sender := func(name, codec string) *process {
		return b.start(clientNamed(name), driver.Job{Op: driver.Produce, Topic: topic, Codec: codec, Murmur2: true})
	}

	// Stored batches use gzip, which every client reads. The first sender runs
	// ahead with every third event, so that duplicates are cut out of the second's batches.
	first, second := sender("confluent-kafka", "gzip"), sender("java", "gzip")
	first.send(every(3, events[:60_000]))
	eventually(t, func() error { return need(sum(b.ends(topic)) > 10_000, "the first sender has stored too little") })
	second.send(events[:50_000])
	b.crash()
	second.send(events[50_000:])
	first.send(slices.Concat(every(3, events[60_000:]), every(3, events[1:]), every(3, events[2:])))
	must(t, second.finish())
	must(t, first.finish())

	b.crash()
	ends := b.ends(topic)
	must(t, b.produce(clientNamed("franz-go"), driver.Job{Topic: topic, Codec: "zstd"}, events))
	if after := b.ends(topic); !slices.Equal(after, ends) {
		t.Fatalf("duplicates moved the ends from %v to %v", ends, after)
	}

	b.eachClient(func(b *broker, c client) {
		reader := b.read(c, topic)
		reader.awaitLines(len(events))

		// At the end of the log, each fetch should wait for its full time. One that
		// spins makes hundreds of requests a second.
		before, began := fetches.count(c.name), time.Now()
		time.Sleep(3 * driver.FetchWait)
		made := fetches.count(c.name) - before
		if allowed := 3 * partitions * int(2+time.Since(began)/driver.FetchWait); before == 0 || made > allowed {
			b.t.Errorf("%d fetches to read the log, then %d at its end in %v; want at most %d there", before, made, time.Since(began), allowed)
		}
		reader.kill()
		expectOnce(b.t, reader.records(), events)
	})
}

// With each codec, a client's batch loses records from its head, middle and
// tail, and the client still reads what is left.
func TestEveryClientDeduplicates(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	shared(t).eachClient(func(b *broker, c client) {
		settings := []string{dedupOn}
		if c.noIDs {
			settings = append(settings, "dedup.id=key")
		}
		topic := b.topic(1, settings...)
		var all []event
		for _, codec := range c.codecs {
			events := makeEvents(codec, 301)
			for i, e := range events {
				if c.noIDs {
					events[i] = event{key: e.id, value: e.value}
				}
			}
			b.write(topic, every(3, events))
			must(b.t, b.produce(c, driver.Job{Topic: topic, Codec: codec}, events))
			all = append(all, events...)
		}
		expectOnce(b.t, b.readAll(c, topic, len(all)), all)
		if stored := len(b.scan(topic)); stored != len(all) {
			b.t.Errorf("%d records are stored, want %d", stored, len(all))
		}
	})
}

// With dedup.routing=murmur2 each partition remembers its own IDs, so all producers must route alike.
func TestOtherRoutingIsRefusedUntilFixed(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	const routing = "dedup.routing=murmur2"
	events := makeEvents("e", 500)
	b := shared(t)

	t.Run("the message names each cure", func(t *testing.T) {
		s := dial(b.in(t), nil)
		topic := s.topic(6, dedupOn, routing)
		keyed := newBatch("key=value")
		keyed.records[0].Headers = []kmsg.Header{{Key: "id", Value: []byte("1")}}
		var refusals []string
		for p := range int32(6) {
			if answer := call(s, produceRequest(topic, p, keyed.bytes())).Topics[0].Partitions[0]; answer.ErrorCode != 0 {
				refusals = append(refusals, quoted(answer.ErrorMessage))
			}
		}
		if len(refusals) != 5 {
			t.Fatalf("%d of 6 partitions refused one key, want 5: %q", len(refusals), refusals)
		}
		for _, cure := range []string{"partitioner=murmur2_random", "NewMurmur2Partitioner", "Murmur2Balancer"} {
			if !strings.Contains(refusals[0], cure) {
				t.Errorf("the refusal does not name %s: %s", cure, refusals[0])
			}
		}
	})

	b.eachClient(func(b *broker, c client) {
		if c.noIDs {
			b.t.Skip("it cannot send IDs in headers; confluent-kafka covers its library")
		}
		topic := b.topic(6, dedupOn, routing)
		if err := b.produce(c, driver.Job{Topic: topic}, events); (err == nil) != c.murmur2 {
			b.t.Fatalf("with its own routing the client ended with %v; want success: %v", err, c.murmur2)
		}
		if !c.murmur2 {
			must(b.t, b.produce(c, driver.Job{Topic: topic, Murmur2: true}, events))
		}
		if stored := len(b.scan(topic)); stored != len(events) {
			b.t.Errorf("%d records are stored, want %d", stored, len(events))
		}
	})
}
