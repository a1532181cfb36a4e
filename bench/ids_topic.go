package main

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"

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
		{
			Name: "ids-topic-size", Work: "30 million IDs held by a topic of 6 partitions", Order: 205, Cold: true, Rounds: 1,
			Sides: sides(1)[:1], Run: sizeTopicIDs, Targets: []Target{atMost(diskEach, 24, ""), atMost(memoryEach, 6, "")},
		},
	}
}

// sizeTopicIDs counts all of the server's anonymous memory, and the IDs' files after a clean stop.
func sizeTopicIDs(t *Trial) error {
	topic, err := t.Topic(6)
	if err != nil {
		return err
	}
	fill, held := keyedIDs([]byte{}), int64(0)
	for held < manyIDs {
		acked, err := t.Produce(topic, fill)
		if err != nil {
			return err
		}
		held += acked
	}
	t.Report(memoryEach, t.values[Memory.Name]*1e6/float64(held))
	if err := errors.Join(t.ExpectStored(topic, 6, held), t.Servers[0].Stop()); err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(t.Servers[0].DataDir(), "topics", topic+"-*", "ids", "*"))
	bytes := int64(0)
	for _, name := range files {
		info, err := os.Stat(name)
		if err != nil {
			return err
		}
		bytes += info.Size()
	}
	t.Report(diskEach, float64(bytes)/float64(held))
	return errors.Join(err, t.Servers[0].Start())
}

func produceKeyedIDs(partitions int) func(*Trial) error {
	value := payload(100)
	return func(t *Trial) error {
		topic, err := t.Topic(partitions)
		if err != nil {
			return err
		}
		acked, err := t.Produce(topic, keyedIDs(value))
		if err != nil {
			return err
		}
		return t.ExpectStored(topic, partitions, acked)
	}
}

// keyedIDs returns a function that gives each record a new ID and a random key.
func keyedIDs(value []byte) func(*kgo.Record) {
	type parts struct {
		id     [16]byte
		header [1]kgo.RecordHeader
	}
	var spare []parts
	sent := uint64(0)
	return func(r *kgo.Record) {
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
	}
}
