package main

import (
	"encoding/binary"
	"encoding/hex"

	"github.com/twmb/franz-go/pkg/kgo"
)

// idTopicRows measure what it costs to store an ID once across a topic's partitions.
func idTopicRows() []Row {
	const window = "dedup.window.ms=86400000"
	sides := func(nodes int) []Side {
		peer := oncelogPeer(nodes)
		return []Side{
			{Name: "oncelog", Peer: peer, Topics: []string{window}},
			{Name: "no-dedup", Peer: peer},
			{Name: "murmur2", Peer: peer, Topics: []string{window, "dedup.routing=murmur2"}},
		}
	}
	one := sides(1)
	return []Row{
		{
			Name: "ids-topic", Work: "franz-go producing 100 B records with new IDs, under random keys, to 6 partitions", Order: 202,
			Sides: one, Run: produceKeyedIDs(6), Targets: []Target{atLeast(Rate, 0.6, "no-dedup"), atLeast(Rate, 0, "murmur2")},
		},
		{
			Name: "ids-topic-wide", Work: "the same to 100 partitions", Order: 203, Run: produceKeyedIDs(100),
			Sides:   []Side{one[0], one[1], {Name: "six", Peer: one[0].Peer, Topics: []string{window}, Run: produceKeyedIDs(6)}},
			Targets: []Target{atLeast(Rate, 0.7, "six"), atLeast(Rate, 0, "no-dedup")},
		},
		{
			Name: "ids-topic-cluster", Work: "three nodes: the same to 6 partitions", Order: 204,
			Sides: sides(3), Run: produceKeyedIDs(6), Targets: []Target{atLeast(Rate, 0.5, "no-dedup"), atLeast(Rate, 0, "murmur2")},
		},
	}
}

func produceKeyedIDs(partitions int) func(*Trial) error {
	value := payload(100)
	return func(t *Trial) error {
		topic, err := t.Topic(partitions)
		if err != nil {
			return err
		}
		type parts struct {
			id     [16]byte
			header [1]kgo.RecordHeader
		}
		var spare []parts
		sent := uint64(0)
		acked, err := t.Produce(topic, func(r *kgo.Record) {
			if len(spare) == 0 {
				spare = make([]parts, 128)
			}
			p := &spare[0]
			spare, sent = spare[1:], sent+1
			var number [8]byte
			binary.BigEndian.PutUint64(number[:], sent*0x9e3779b97f4a7c15)
			hex.Encode(p.id[:], number[:])
			p.header[0] = kgo.RecordHeader{Key: "id", Value: p.id[:]}
			r.Key, r.Value, r.Headers = p.id[:8], value, p.header[:]
		})
		if err != nil {
			return err
		}
		return t.ExpectStored(topic, partitions, acked)
	}
}
