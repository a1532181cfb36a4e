package main

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	manyConnections = 10_000
	// largestRequest is socket.request.max.bytes, and largestSenders how many send one at once.
	largestRequest = 100 << 20
	largestSenders = 8

	// connectionsBudgetMB is the bound that docs/kafka.md states for this work.
	connectionsBudgetMB = 1024
)

var perConnection = Metric{"memory a connection", "KB"}

func connectionRows() []Row {
	return []Row{
		{
			Name: "connections", Work: "10,000 connections, half of them in a long poll, while 8 more send requests of 100 MiB", Order: 160,
			Sides: []Side{{Name: "oncelog", Peer: oncelogPeer(1)}}, Run: holdConnections, Cold: true, Rounds: 1,
			Targets: []Target{{Metric: perConnection}, atMost(Memory, connectionsBudgetMB, "")},
		},
	}
}

func holdConnections(t *Trial) error {
	quiet, err := t.Topic(1)
	if err != nil {
		return err
	}
	before := t.Servers.Usage().AnonBytes
	if err := openConnections(t, quiet); err != nil {
		return err
	}
	t.Report(perConnection, float64(t.Servers.Usage().AnonBytes-before)/manyConnections/1e3)

	const recordBytes = 1 << 10
	large := load{partitions: 100, perRequest: 100, connections: largestSenders, inFlight: 1, records: 1010, valueBytes: recordBytes}
	topic, err := t.Topic(large.partitions)
	if err != nil {
		return err
	}
	if size := len(large.requests(topic)[0]); size > largestRequest || size < largestRequest*99/100 {
		return fmt.Errorf("a request has %d bytes, which is not just under the limit", size)
	}
	acked, err := large.measure(t, topic)
	if err != nil {
		return err
	}
	return t.ExpectStored(topic, large.partitions, acked)
}

// openConnections has each connection write a record, so that it has done real work, and
// leaves every other one waiting for records that never come.
func openConnections(t *Trial, quiet string) error {
	busy, err := t.Topic(1)
	if err != nil {
		return err
	}
	conns, err := load{partitions: 1, perRequest: 1, connections: manyConnections, inFlight: 1, records: 1, valueBytes: 100}.connect(t, busy)
	if err != nil {
		return err
	}
	poll := kmsg.NewPtrFetchRequest()
	poll.Version, poll.MinBytes, poll.MaxWaitMillis = 12, 1, 300_000
	poll.Topics = []kmsg.FetchRequestTopic{{Topic: quiet, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	frame := kmsg.NewRequestFormatter().AppendRequest(nil, poll, 0)
	_, err = inParallel(len(conns), func(i int) (int64, error) {
		left := 1
		_, err := conns[i].pump(func() bool { left--; return left >= 0 })
		if err == nil && i%2 == 0 {
			_, err = conns[i].Write(frame)
		}
		return 0, err
	})
	return err
}
