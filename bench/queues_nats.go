package main

import (
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// natsBacklog is published anew for each run, since a work queue deletes what is accepted.
const natsBacklog = 400_000

func (t *Trial) jetStream() (jetstream.JetStream, error) {
	conn, err := nats.Connect("nats://" + t.Servers[0].Addr)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() error { conn.Close(); return nil })
	return jetstream.New(conn, jetstream.WithPublishAsyncTimeout(adminTimeout))
}

// workInNATS takes as many records at a time as lets all workers fit the default of 1,000 that
// may be pending, and waits only for the answer to the last acceptance of each lot.
func workInNATS(t *Trial) error {
	js, err := t.jetStream()
	if err != nil {
		return err
	}
	name, value := uniqueName(), payload(100)
	stream, err := js.CreateStream(t.Ctx, jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage, Retention: jetstream.WorkQueuePolicy})
	if err != nil {
		return err
	}
	t.Cleanup(func() error { return js.DeleteStream(t.Ctx, name) })
	for i := range natsBacklog {
		if _, err := js.PublishAsync(name, value); err != nil {
			return err
		}
		if i%1000 == 999 {
			<-js.PublishAsyncComplete()
		}
	}
	if _, err := stream.CreateConsumer(t.Ctx, jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckExplicitPolicy}); err != nil {
		return err
	}
	workers := make([]jetstream.Consumer, queueWorkers)
	for i := range workers {
		js, err := t.jetStream()
		if err == nil {
			workers[i], err = js.Consumer(t.Ctx, name, name)
		}
		if err != nil {
			return err
		}
	}
	const lot = 1000 / queueWorkers
	var taken atomic.Int64
	return t.Measure(func(until time.Time) (int64, error) {
		return inParallel(len(workers), func(i int) (total int64, err error) {
			for time.Now().Before(until) && taken.Add(lot) <= natsBacklog {
				batch, err := workers[i].Fetch(lot)
				if err != nil {
					return total, err
				}
				n := 0
				for m := range batch.Messages() {
					if n++; n < lot {
						err = m.Ack()
					} else {
						err = m.DoubleAck(t.Ctx)
					}
					if total++; err != nil {
						return total, err
					}
				}
				if err := batch.Error(); err != nil {
					return total, err
				}
			}
			return total, nil
		})
	})
}
