package main

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	txnProducers  = 16
	txnPartitions = 3
	txnRecords    = 10
)

func txnRows() []Row {
	return []Row{
		{
			Name: "transactions", Work: "transactions of 10 records across 3 partitions, from 16 producers", Order: 400,
			Sides: []Side{oncelogSide, kafkaSide}, Run: transactions,
			Targets: []Target{atLeast(Rate, 2.5, "kafka"), {Metric: CPU, Against: "kafka"}},
		},
	}
}

func transactions(t *Trial) error {
	clients, err := once(t, func() ([]*kgo.Client, error) { return txnClients(t) })
	if err != nil {
		return err
	}
	value := make([]byte, 100)
	return t.Repeat(len(clients), func(worker int) (int64, error) {
		cl := clients[worker]
		if err := cl.BeginTransaction(); err != nil {
			return 0, err
		}
		produced := kgo.AbortingFirstErrPromise(cl)
		for i := range int32(txnRecords) {
			cl.Produce(t.Ctx, &kgo.Record{Partition: i % txnPartitions, Value: value}, produced.Promise())
		}
		if err := errors.Join(cl.Flush(t.Ctx), produced.Err()); err != nil {
			return 0, err
		}
		return 1, cl.EndTransaction(t.Ctx, kgo.TryCommit)
	})
}

func txnClients(t *Trial) ([]*kgo.Client, error) {
	topic, err := t.Topic(txnPartitions)
	if err != nil {
		return nil, err
	}
	clients := make([]*kgo.Client, txnProducers)
	for i := range clients {
		// Kafka answers CONCURRENT_TRANSACTIONS while it writes markers, so a short backoff is its best case.
		clients[i], err = t.Client(kgo.TransactionalID(uniqueName()), kgo.DefaultProduceTopic(topic), kgo.ManualFlushing(),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ConcurrentTransactionsBackoff(time.Millisecond))
		if err == nil {
			err = t.Retry(func() error { _, _, err := clients[i].ProducerID(t.Ctx); return err })
		}
		if err != nil {
			return nil, err
		}
	}
	return clients, nil
}
