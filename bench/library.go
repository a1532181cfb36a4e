package main

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/tidwall/wal"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
)

const (
	libraryBatchRecords = 1000
	libraryReadBatches  = 2000 // 200 MB of values.
)

// An embeddedLog is a log in this process, of 100 B records.
type embeddedLog struct {
	appendBatch func() error                    // It returns once the batch is synced.
	readAll     func() (bytes int64, err error) // The caller would own each record.
}

func libraryRows() []Row {
	sides := func(run func(*Trial, func(*Trial) (embeddedLog, error)) error) []Side {
		return []Side{
			{Name: "oncelog", Run: func(t *Trial) error { return run(t, openLibrary) }},
			{Name: "tidwall/wal", Run: func(t *Trial) error { return run(t, openWAL) }},
		}
	}
	return []Row{
		{
			Name: "library-append", Work: "the library appending synced batches of 1,000 records of 100 B", Order: 500,
			Sides:   sides(appendEmbedded),
			Targets: []Target{atLeast(Rate, 1.5, "tidwall/wal")},
		},
		{
			Name: "library-read", Work: "the library reading them", Order: 501,
			Sides:   sides(readEmbedded),
			Targets: []Target{atLeast(Rate, 1, "tidwall/wal"), atLeast(Rate, 1.5, "tidwall/wal")},
		},
		{
			Name: "test-server", Work: "`oncelogtest.Start` and a first record written and read", Order: 502,
			Sides: []Side{
				{Name: "oncelog", Run: timeTestServer(startOncelogtest)},
				{Name: "kfake", Run: timeTestServer(startKfake)},
			},
			Targets: []Target{{Metric: Elapsed, Against: "kfake", Bound: 3, AtMost: true, OrUnder: 50}},
		},
	}
}

func openLibrary(t *Trial) (embeddedLog, error) {
	dir, err := t.TempDir()
	if err != nil {
		return embeddedLog{}, err
	}
	store, err := oncelog.Open(dir, nil)
	if err != nil {
		return embeddedLog{}, err
	}
	t.Cleanup(store.Close)
	topic, err := store.CreateTopic(t.Ctx, "bench", oncelog.TopicOptions{})
	if err != nil {
		return embeddedLog{}, err
	}
	log, value, records := topic.Partition(0), payload(100), make([]oncelog.Record, libraryBatchRecords)
	ctx := context.WithoutCancel(t.Ctx) // The log may outlast this run.
	return embeddedLog{
		appendBatch: func() error {
			for i := range records {
				records[i] = oncelog.Record{Value: value}
			}
			_, err := log.Append(ctx, records...)
			return err
		},
		readAll: func() (bytes int64, err error) {
			for r, err := range log.Read(ctx) {
				if err != nil {
					return 0, err
				}
				bytes += int64(len(r.Value))
			}
			return bytes, nil
		},
	}, nil
}

func openWAL(t *Trial) (embeddedLog, error) {
	dir, err := t.TempDir()
	if err != nil {
		return embeddedLog{}, err
	}
	log, err := wal.Open(dir, nil)
	if err != nil {
		return embeddedLog{}, err
	}
	t.Cleanup(log.Close)
	var batch wal.Batch
	var last uint64
	value := payload(100)
	return embeddedLog{
		appendBatch: func() error {
			for range libraryBatchRecords {
				last++
				batch.Write(last, value)
			}
			return log.WriteBatch(&batch)
		},
		readAll: func() (bytes int64, err error) {
			for index := range last {
				value, err := log.Read(index + 1)
				if err != nil {
					return 0, err
				}
				bytes += int64(len(value))
			}
			return bytes, nil
		},
	}, nil
}

func appendEmbedded(t *Trial, open func(*Trial) (embeddedLog, error)) error {
	log, err := open(t)
	if err != nil {
		return err
	}
	return t.Repeat(1, func(int) (int64, error) { return libraryBatchRecords, log.appendBatch() })
}

func readEmbedded(t *Trial, open func(*Trial) (embeddedLog, error)) error {
	log, err := once(t, func() (embeddedLog, error) {
		log, err := open(t)
		for i := 0; err == nil && i < libraryReadBatches; i++ {
			err = log.appendBatch()
		}
		return log, err
	})
	if err != nil {
		return err
	}
	return t.Repeat(1, func(int) (int64, error) {
		const records = libraryReadBatches * libraryBatchRecords
		bytes, err := log.readAll()
		if err == nil && bytes != records*100 {
			err = fmt.Errorf("read %d bytes of %d", bytes, records*100)
		}
		return records, err
	})
}

// timeTestServer reports the mean of several starts, each of a new server.
func timeTestServer(start func(*Trial) (addr string, err error)) func(*Trial) error {
	const starts = 10
	return func(t *Trial) error {
		var total time.Duration
		for range starts {
			began := time.Now()
			addr, err := start(t)
			if err != nil {
				return err
			}
			cl, err := t.Client(kgo.SeedBrokers(addr), kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0))
			if err != nil {
				return err
			}
			if err := cl.ProduceSync(t.Ctx, &kgo.Record{Topic: "first", Value: payload(100)}).FirstErr(); err != nil {
				return err
			}
			cl.AddConsumePartitions(map[string]map[int32]kgo.Offset{"first": {0: kgo.NewOffset().At(0)}})
			if _, err := poll(t.Ctx, cl); err != nil {
				return err
			}
			total += time.Since(began)
		}
		t.Report(Elapsed, millis(total/starts))
		return nil
	}
}

func startKfake(t *Trial) (string, error) {
	c, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1))
	if err != nil {
		return "", err
	}
	t.Cleanup(func() error { c.Close(); return nil })
	return c.ListenAddrs()[0], nil
}

func startOncelogtest(t *Trial) (string, error) {
	dir, err := t.TempDir()
	if err != nil {
		return "", err
	}
	return oncelogtest.Start(trialTB{trial: t, dir: dir}).KafkaAddr(), nil
}

// trialTB is as much of testing.TB as oncelogtest uses.
type trialTB struct {
	testing.TB
	trial *Trial
	dir   string
}

func (tb trialTB) Helper()                           {}
func (tb trialTB) TempDir() string                   { return tb.dir }
func (tb trialTB) Cleanup(f func())                  { tb.trial.Cleanup(func() error { f(); return nil }) }
func (tb trialTB) Errorf(format string, args ...any) { log.Fatalf(format, args...) }
func (tb trialTB) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
