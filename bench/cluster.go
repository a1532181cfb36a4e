package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	nodeCPU    = Metric{"CPU of the busiest node", "% of a core"}
	nodeMemory = Metric{"anonymous memory of the largest node", "MB"}
)

func clusterRows() []Row {
	// Kafka has acks=all and min.insync.replicas=2, and does not sync.
	sides := []Side{{Name: "oncelog", Peer: oncelogPeer(3)}, {Name: "kafka", Peer: kafkaPeer(3)}}
	return []Row{
		{
			Name: "cluster-produce", Work: "three nodes: franz-go producing 100 B records to 6 partitions", Order: 700,
			Sides: sides, Run: produceWithClient(100),
			Targets: []Target{atLeast(Rate, 1.5, "kafka")},
		},
		{
			Name: "cluster-produce-1k", Work: "three nodes: the same with 1 KiB records", Order: 701,
			Sides: sides, Run: produceWithClient(1024),
			Targets: []Target{atLeast(Rate, 0.9, "kafka"), atMost(writtenEach, 1.2, ""), atMost(Memory, 0, "kafka")},
		},
		{
			Name: "cluster-failover", Work: "three nodes: writes resume after the leader is killed", Order: 702,
			Sides: sides, Run: timeFailover, Cold: true, Rounds: 2,
			Targets: []Target{atMost(Elapsed, 3000, ""), atMost(Elapsed, 0.5, "kafka")},
		},
		{
			Name: "cluster-idle", Work: "three nodes: 3,000 idle partitions of three replicas each", Order: 703,
			// New servers, so that memory left from the loads above does not count.
			Sides: []Side{{Name: "oncelog", Peer: oncelogPeer(3)}, {Name: "kafka", Peer: kafkaPeer(3)}},
			Run:   measureIdlePartitions, Cold: true, Rounds: 1,
			Targets: []Target{
				atMost(nodeCPU, 10, ""), atMost(nodeCPU, 0, "kafka"), atMost(nodeMemory, 300, ""), atMost(nodeMemory, 0, "kafka"),
			},
		},
	}
}

// impatient makes a client retry at once, so that it times the servers and not its own back-off.
var impatient = []kgo.Opt{
	kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
	kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
}

func timeFailover(t *Trial) error {
	topic, err := t.Topic(1)
	if err != nil {
		return err
	}
	cl, err := t.Client(impatient...)
	if err != nil {
		return err
	}
	write := func() error { return cl.ProduceSync(t.Ctx, oneForEach(topic, 1)...).FirstErr() }
	if err := write(); err != nil {
		return err
	}
	partition, err := t.awaitInSync(cl, topic)
	if err != nil {
		return err
	}
	leader := t.Servers[partition.Leader-1]

	ctx, stopAsking := context.WithCancel(t.Ctx)
	defer stopAsking()
	go func() { // Left alone, franz-go waits longer after each failed refresh.
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			cl.ForceMetadataRefresh()
		}
	}()
	began := time.Now()
	leader.Kill()
	err = write()
	t.Report(Elapsed, millis(time.Since(began)))
	stopAsking()

	if err := errors.Join(err, leader.Start()); err != nil {
		return err
	}
	if _, err := t.awaitInSync(cl, topic); err != nil {
		return err
	}
	return t.ExpectStored(topic, 1, 2)
}

// awaitInSync waits until every node is in sync on a topic's first partition.
func (t *Trial) awaitInSync(cl *kgo.Client, topic string) (p kadm.PartitionDetail, err error) {
	err = t.Retry(func() error {
		m, err := kadm.NewClient(cl).Metadata(t.Ctx, topic)
		if p = m.Topics[topic].Partitions[0]; err == nil && (p.Leader < 1 || len(p.ISR) < len(t.Servers)) {
			err = fmt.Errorf("the leader is %d, and %v are in sync", p.Leader, p.ISR)
		}
		return err
	})
	return p, err
}

func measureIdlePartitions(t *Trial) error {
	const partitions, perTopic, rest, watch = 3000, 100, 10 * time.Second, 5 * time.Second
	cl, err := t.Client(impatient...)
	if err != nil {
		return err
	}
	for range partitions / perTopic {
		topic, err := t.Topic(perTopic)
		if err != nil {
			return err
		}
		if err := cl.ProduceSync(t.Ctx, oneForEach(topic, perTopic)...).FirstErr(); err != nil {
			return err
		}
	}
	time.Sleep(rest)

	before := make([]time.Duration, len(t.Servers))
	for i, n := range t.Servers {
		before[i] = n.Usage().CPU
	}
	time.Sleep(watch)
	var cpu time.Duration
	var memory int64
	for i, n := range t.Servers {
		u := n.Usage()
		cpu, memory = max(cpu, u.CPU-before[i]), max(memory, u.AnonBytes)
	}
	t.Report(nodeCPU, 100*cpu.Seconds()/watch.Seconds())
	t.Report(nodeMemory, float64(memory)/1e6)
	t.Servers.Kill() // Idle as they are, they would slow the other side; and it is quicker than deleting the topics.
	return nil
}
