package main

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

var (
	latencyP50 = Metric{"median latency", "ms"}
	latencyP99 = Metric{"p99 latency", "ms"}
)

func consumeRows() []Row {
	sides := []Side{oncelogSide, kafkaSide}
	targets := []Target{atLeast(Rate, 1, "kafka"), atMost(CPU, 0.5, "kafka")}
	return []Row{
		{
			Name: "consume", Work: "franz-go consuming 100 B records", Order: 110,
			Sides: sides, Run: consumeStored, Targets: targets,
		},
		{
			Name: "consume-tail", Work: "100 franz-go readers tailing a partition of 100 B records", Order: 111,
			Sides: sides, Run: consumeTail, Targets: targets,
		},
		{
			Name: "latency", Work: "produce to consume at 10,000 records a second, from when each was due", Order: 112,
			Sides: sides, Run: measureLatency,
			Targets: []Target{atMost(latencyP99, 1, "kafka"), atMost(latencyP50, 0, "kafka"), atMost(Stolen, 0, "kafka")},
		},
	}
}

// poll waits for records, and counts them.
func poll(ctx context.Context, cl *kgo.Client) (int64, error) {
	fetches := cl.PollFetches(ctx)
	return int64(fetches.NumRecords()), fetches.Err()
}

// consumeStored reads a topic from its start, again and again.
func consumeStored(t *Trial) error {
	type filled struct {
		topic   string
		records int64
	}
	f, err := once(t, func() (f filled, err error) {
		if f.topic, err = t.Topic(batches16KiB.partitions); err == nil {
			f.records, err = batches16KiB.fill(t, f.topic, 200e6)
		}
		return f, err
	})
	if err != nil {
		return err
	}
	return t.Repeat(1, func(int) (read int64, err error) {
		// A partition that is read to its end must not hold up the fetch for the others.
		cl, err := t.Client(kgo.ConsumeTopics(f.topic), kgo.FetchMaxWait(10*time.Millisecond))
		if err != nil {
			return 0, err
		}
		defer cl.Close()
		for err == nil && read < f.records {
			var n int64
			n, err = poll(t.Ctx, cl)
			read += n
		}
		return read, err
	})
}

// consumeTail writes a 16 KiB batch each time that all readers have the last, so
// that they stay at the end of the log. It counts each delivery.
func consumeTail(t *Trial) error {
	const readers = 100
	writer := load{partitions: 1, perRequest: 1, connections: 1, inFlight: 1, records: batches16KiB.records, valueBytes: 100}
	topic, err := t.Topic(1)
	if err != nil {
		return err
	}
	conns, err := writer.connect(t, topic)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(t.Ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel(nil)
	delivered := make(chan int64, readers)
	for range readers {
		cl, err := t.Client(kgo.ConsumeTopics(topic))
		if err != nil {
			return err
		}
		wg.Go(func() {
			for ctx.Err() == nil {
				if n, err := poll(ctx, cl); err != nil {
					cancel(err)
				} else if n > 0 {
					delivered <- n
				}
			}
		})
	}
	step := func(int) (int64, error) {
		sent := false
		written, err := conns[0].pump(func() bool { first := !sent; sent = true; return first })
		for left := written * readers; left > 0 && err == nil; {
			select {
			case n := <-delivered:
				left -= n
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		return written * readers, err
	}
	if _, err := step(0); err != nil { // Every reader connects.
		return err
	}
	return t.Repeat(1, step)
}

// measureLatency times each record from when it was due, so that a stall counts
// against all the records that it delays.
func measureLatency(t *Trial) error {
	const interval = time.Second / 10_000
	topic, err := t.Topic(1)
	if err != nil {
		return err
	}
	producer, err := t.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	consumer, err := t.Client(kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	if err := producer.ProduceSync(t.Ctx, &kgo.Record{}).FirstErr(); err != nil {
		return err
	}
	if _, err := poll(t.Ctx, consumer); err != nil {
		return err
	}

	count := int(t.Duration / interval)
	delays := make([]time.Duration, 0, count)
	err = t.Measure(func(time.Time) (int64, error) {
		began := time.Now()
		g, ctx := errgroup.WithContext(t.Ctx)
		g.Go(func() error {
			var failure firstFailure
			for i := range count {
				due := time.Duration(i) * interval
				time.Sleep(due - time.Since(began))
				value := make([]byte, 100)
				binary.BigEndian.PutUint64(value, uint64(due))
				producer.Produce(t.Ctx, &kgo.Record{Value: value}, failure.promise)
			}
			err := producer.Flush(ctx)
			return errors.Join(err, failure.err())
		})
		g.Go(func() error {
			for len(delays) < count {
				fetches := consumer.PollFetches(ctx)
				if err := fetches.Err(); err != nil {
					return err
				}
				now := time.Since(began)
				fetches.EachRecord(func(r *kgo.Record) {
					delays = append(delays, now-time.Duration(binary.BigEndian.Uint64(r.Value)))
				})
			}
			return nil
		})
		return int64(count), g.Wait()
	})
	if err != nil {
		return err
	}
	slices.Sort(delays)
	t.Report(latencyP50, millis(delays[count/2]))
	t.Report(latencyP99, millis(delays[count*99/100]))
	return nil
}
