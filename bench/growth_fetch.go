package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

func fetchGrowthRows() []Row {
	side := func(name string, partitions int) Side {
		return Side{Name: name, Peer: oncelogPeer(1), Run: func(t *Trial) error { return oneAmongMany(t, partitions) }}
	}
	return []Row{{
		Name: "grow-fetch", Work: "one record at a time to a consumer of 20,000 partitions instead of 200", Order: 805, Cold: true, Rounds: 1,
		Sides:   []Side{side("oncelog", 20_000), side("a hundredth", 200)},
		Targets: []Target{atMost(CPU, 2, "a hundredth")},
	}}
}

// oneAmongMany writes each record once the last has been read. The same 200 partitions take the
// writes on both sides, so that only the consumer differs.
func oneAmongMany(t *Trial, partitions int) error {
	const written = 200
	topic, err := t.Topic(partitions)
	if err != nil {
		return err
	}
	producer, err := t.Client(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	consumer, err := t.Client(kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	sent := 0
	pass := func(ctx context.Context) error {
		sent++
		if err := producer.ProduceSync(ctx, &kgo.Record{Partition: int32(sent % written), Value: payload(100)}).FirstErr(); err != nil {
			return err
		}
		read, err := poll(ctx, consumer)
		if err == nil && read != 1 {
			err = fmt.Errorf("one record was written, and %d were read", read)
		}
		return err
	}
	for range written { // The session opens, and each partition gets its first segment.
		if err := pass(t.Ctx); err != nil {
			return err
		}
	}
	return t.Repeat(1, func(int) (int64, error) { return 1, pass(t.Ctx) })
}
