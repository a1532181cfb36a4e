package main

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	batches16KiB  = load{partitions: 6, perRequest: 1, connections: 6, inFlight: 5, records: 149, valueBytes: 100}
	batches512KiB = load{partitions: 6, perRequest: 1, connections: 6, inFlight: 2, records: 507, valueBytes: 1024}
	singleRecords = load{partitions: 6, perRequest: 1, connections: 64, inFlight: 1, records: 1, valueBytes: 100}
	loneWriter    = load{partitions: 1, perRequest: 1, connections: 1, inFlight: 1, records: 1, valueBytes: 100}
	sharedWriter  = load{partitions: 1, perRequest: 1, connections: 1, inFlight: 4, records: 1, valueBytes: 100}
	wideRequests  = load{partitions: 1000, perRequest: 100, connections: 5, inFlight: 2, records: 9, valueBytes: 100}
)

var (
	timeEach    = Metric{"time each", "µs"}
	writtenEach = Metric{"bytes written for each byte of values, on each node", ""}
)

func produceRows() []Row {
	sides := []Side{oncelogSide, kafkaSide, kafkaFlushSide}
	targets := func(rate float64, more ...Target) []Target {
		return append([]Target{atLeast(Rate, rate, "kafka"), atLeast(Rate, 0, "kafka-flush"), atMost(Memory, 0.15, "kafka")}, more...)
	}
	return []Row{
		{
			Name: "produce", Work: "franz-go producing 100 B records to 6 partitions", Order: 100,
			Sides: sides, Run: produceWithClient(100), Targets: targets(1.2, atMost(CPU, 0.25, "kafka")),
		},
		{
			Name: "produce-1k", Work: "the same with 1 KiB records", Order: 100,
			Sides: []Side{oncelogSide, kafkaSide}, Run: produceWithClient(1024),
			Targets: []Target{atLeast(Rate, 0, "kafka"), atMost(writtenEach, 1.2, "")},
		},
		{
			Name: "produce-16k", Work: "ready-made 16 KiB batches, 6 connections, 5 requests in flight on each", Order: 101,
			Sides: sides, Run: batches16KiB.runSustained, Targets: targets(1.3),
		},
		{
			Name: "produce-single", Work: "one record a request, 64 connections", Order: 102,
			Sides: sides, Run: singleRecords.run, Targets: targets(1.3),
		},
		{
			Name: "produce-lone", Work: "one record a request, one connection", Order: 103,
			Sides: []Side{oncelogSide, kafkaSide, rawRoundTripSide},
			Run: func(t *Trial) error {
				err := loneWriter.run(t)
				reportTimeEach(t)
				return err
			},
			Targets: []Target{atMost(timeEach, 1.3, "raw"), atMost(timeEach, 0, "kafka")},
		},
		{
			Name: "produce-shared", Work: "one record a request, 4 in flight on one connection", Order: 103,
			Sides: []Side{oncelogSide, kafkaSide}, Run: sharedWriter.run, Targets: []Target{atLeast(Rate, 1, "kafka")},
		},
		{
			Name: "produce-512k", Work: "512 KiB batches of 1 KiB records", Order: 104,
			Sides:   []Side{oncelogSide, kafkaSide, releaseSide, rawDiskSide},
			Run:     batches512KiB.runSustained,
			Targets: []Target{atLeast(Rate, 0.85, "kafka"), atLeast(Rate, 1.3, "release"), atLeast(Rate, 0, "disk")},
		},
		{
			// It comes after the other rows of the log, since Kafka takes long to delete so many partitions.
			Name: "produce-wide", Work: "1 KiB batches to 1,000 partitions, 100 partitions a request", Order: 150,
			Sides: sides, Run: produceWide, Targets: targets(2),
		},
	}
}

// sustain lengthens a full run to 30 s, which outlasts the page cache's grace.
func sustain(t *Trial) {
	if t.Full && !t.Warmup {
		t.Duration = 30 * time.Second
	}
	t.Note("for %v", t.Duration)
}

func (l load) runSustained(t *Trial) error {
	sustain(t)
	return l.run(t)
}

func reportTimeEach(t *Trial) { t.Report(timeEach, 1e6/t.values[Rate.Name]) }

// produceWide keeps its topic for the row, since Kafka takes many seconds to make one.
func produceWide(t *Trial) error {
	type wideTopic struct {
		name  string
		acked int64
	}
	topic, err := once(t, func() (*wideTopic, error) {
		name, err := t.Topic(wideRequests.partitions)
		return &wideTopic{name: name}, err
	})
	if err != nil {
		return err
	}
	acked, err := wideRequests.measure(t, topic.name)
	if err != nil {
		return err
	}
	topic.acked += acked
	return t.ExpectStored(topic.name, wideRequests.partitions, topic.acked)
}

// produceWithClient runs franz-go as it comes: idempotent, with acks=all.
func produceWithClient(valueBytes int) func(*Trial) error {
	const partitions = 6
	value := payload(valueBytes)
	return func(t *Trial) error {
		topic, err := t.Topic(partitions)
		if err != nil {
			return err
		}
		sustain(t)
		before, err := bytesWritten(t)
		if err != nil {
			return err
		}
		acked, err := t.Produce(topic, func(r *kgo.Record) { r.Value = value })
		if err != nil {
			return err
		}
		settle(t.Servers)
		after, err := bytesWritten(t)
		if err != nil {
			return err
		}
		t.Report(writtenEach, float64(after-before)/float64(acked*int64(valueBytes*len(t.Servers))))
		return t.ExpectStored(topic, partitions, acked)
	}
}

func bytesWritten(t *Trial) (sum int64, err error) {
	for _, n := range t.Servers {
		bytes, failed := n.BytesWritten()
		sum, err = sum+bytes, errors.Join(err, failed)
	}
	return sum, err
}

// Produce measures one franz-go client that sends records as fast as it can.
// fill sets each record's contents. It returns how many records were
// acknowledged, counting a first one that opens the connection.
func (t *Trial) Produce(topic string, fill func(*kgo.Record), opts ...kgo.Opt) (int64, error) {
	cl, err := t.Client(append(opts, kgo.DefaultProduceTopic(topic))...)
	if err != nil {
		return 0, err
	}
	var first kgo.Record
	fill(&first)
	if err := cl.ProduceSync(t.Ctx, &first).FirstErr(); err != nil {
		return 0, err
	}
	var failure firstFailure
	var sent int64
	promise := failure.promise
	err = t.Measure(func(until time.Time) (int64, error) {
		for time.Now().Before(until) && failure.err() == nil {
			records := make([]kgo.Record, 128)
			for i := range records {
				fill(&records[i])
				cl.Produce(t.Ctx, &records[i], promise)
			}
			sent += int64(len(records))
		}
		err := cl.Flush(t.Ctx)
		return sent, errors.Join(err, failure.err())
	})
	return sent + 1, err
}

// firstFailure keeps the first error that a producer's promises see.
type firstFailure struct{ first atomic.Pointer[error] }

func (f *firstFailure) promise(_ *kgo.Record, err error) {
	if err != nil {
		f.first.CompareAndSwap(nil, new(err))
	}
}

func (f *firstFailure) err() error {
	if err := f.first.Load(); err != nil {
		return *err
	}
	return nil
}
