package main

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func startupRows() []Row {
	// These servers are stopped and killed, so they are not the shared ones.
	sides := []Side{{Name: "oncelog", Peer: oncelogPeer(1)}, {Name: "kafka", Peer: kafkaPeer(1)}}
	return []Row{
		{
			Name: "start", Work: "start on an empty store, until the first answer", Order: 600,
			Sides: sides, Run: timeStart, Cold: true,
			Targets: []Target{atMost(Elapsed, 1.0/20, "kafka"), atMost(Elapsed, 1.0/50, "kafka")},
		},
		{
			Name: "restart", Work: "restart after SIGKILL, until every partition takes a write", Order: 601,
			Sides: sides, Run: timeRestart, Cold: true, Rounds: 1,
			Targets: []Target{atMost(Elapsed, 1.0/10, "kafka")},
		},
	}
}

// timeStart starts a server that was stopped cleanly, so Kafka's formatting of
// its directory does not count.
func timeStart(t *Trial) error {
	node := t.Servers[0]
	if err := node.Stop(); err != nil {
		return err
	}
	began := time.Now()
	err := node.Start()
	t.Report(Elapsed, millis(time.Since(began)))
	return err
}

// timeRestart kills the server as soon as the last write is acknowledged.
func timeRestart(t *Trial) error {
	gigabytes := t.Size(10, 1)
	t.Note("%d GB stored", gigabytes)
	partitions := batches512KiB.partitions
	topic, err := t.Topic(partitions)
	if err != nil {
		return err
	}
	stored, err := batches512KiB.fill(t, topic, gigabytes*1e9)
	if err != nil {
		return err
	}
	node := t.Servers[0]
	node.Kill()

	began := time.Now()
	if err := node.Start(); err != nil {
		return err
	}
	cl, err := t.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	if err := cl.ProduceSync(t.Ctx, oneForEach(topic, partitions)...).FirstErr(); err != nil {
		return err
	}
	t.Report(Elapsed, millis(time.Since(began)))
	return t.ExpectStored(topic, partitions, stored+int64(partitions))
}

// oneForEach returns a record for each partition of a topic.
func oneForEach(topic string, partitions int) []*kgo.Record {
	records := make([]*kgo.Record, partitions)
	for p := range records {
		records[p] = &kgo.Record{Topic: topic, Partition: int32(p), Value: payload(100)}
	}
	return records
}
