package compat

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func caseProduce(s *session) {
	topic := s.topic(2)
	s.everyVersion(kmsg.Produce, func(v int16) { s.note(words("version", v), s.produce(topic, newBatch("a", "k=b"))) })

	for _, acks := range []int16{1, 2} {
		req := produceRequest(topic, 0, newBatch("c").bytes())
		req.Acks = acks
		s.note(words("acks", acks), produced(call(s, req)))
	}
	s.note("an unknown topic", s.produce(s.name(), newBatch("x")))

	req := produceRequest(topic, 0, newBatch("d").bytes())
	req.Topics[0].Partitions = append(req.Topics[0].Partitions,
		kmsg.ProduceRequestTopicPartition{Partition: 1, Records: newBatch("e").bytes()},
		kmsg.ProduceRequestTopicPartition{Partition: 2, Records: newBatch("f").bytes()})
	s.note("each partition has its own verdict", produced(call(s, req)))

	s.deleteRecords(topic, 3)
	p := call(s, produceRequest(topic, 0, newBatch("g").bytes())).Topics[0].Partitions[0]
	s.note("the answer's other fields", "start", p.LogStartOffset, "append time", p.LogAppendTime)
}

func caseProduceBadBatches(s *session) {
	topic := s.topic(1, "max.message.bytes=2000")
	send := func(label string, raw []byte) { s.note(label, produced(call(s, produceRequest(topic, 0, raw)))) }
	changed := func(label string, change func(*batch)) { send(label, newBatch("a", "b").with(change).bytes()) }
	good := newBatch("a", "b").bytes()

	damaged := slices.Clone(good)
	damaged[len(damaged)-2]++
	send("a wrong CRC", damaged)
	send("two batches", slices.Concat(good, good))
	send("no batch", []byte{})
	send("a batch cut short", good[:len(good)-3])
	send("a batch of no records", newBatch().bytes())
	send("a batch over max.message.bytes", newBatch(strings.Repeat("x", 2000)).bytes())
	changed("a control batch", func(b *batch) { b.Attributes = attrControl })
	changed("a count that disagrees with the last offset", func(b *batch) { b.NumRecords = 3 })
	changed("fewer records than the count", func(b *batch) { b.NumRecords, b.LastOffsetDelta = 3, 2 })
	changed("more records than the count", func(b *batch) { b.NumRecords, b.LastOffsetDelta = 1, 0 })
	changed("a producer ID without a sequence", func(b *batch) { b.ProducerID, b.ProducerEpoch = 7, 0 })
	s.at(kmsg.Produce, 6, func() { changed("zstd before v7", func(b *batch) { b.codec = "zstd" }) })
	s.note("nothing was stored", s.fetch(topic, 0))
	s.note("the limit is on the compressed size", s.produce(topic, newBatch(strings.Repeat("x", 50_000)).compressed("gzip")))

	compacted := s.topic(1, "cleanup.policy=compact")
	s.note("no key on a compacted topic", s.produce(compacted, newBatch("k=a", "b")))
	s.note("a tombstone on a compacted topic", s.produce(compacted, newBatch("k=")))
}

func caseProduceCodecs(s *session) {
	topic := s.topic(1)
	for _, codec := range allCodecs {
		b := newBatch(codec, "key=value", "tombstone=", "").compressed(codec)
		b.records[0].Headers = []kmsg.Header{{Key: "h", Value: []byte("1")}, {Key: "h", Value: nil}, {Key: "", Value: []byte{}}}
		s.store(topic, b)
	}
	for _, b := range s.batches(topic) {
		s.note(b.codec, b.describe())
		h := b.records[0].Headers
		s.note("headers", h, "null kept", h[1].Value == nil)
		s.note("null and empty values differ", b.records[2].Value == nil, b.records[3].Value == nil)
		s.note("a batch has its leader's epoch", b.PartitionLeaderEpoch == s.leaderEpoch(topic))
	}
}

func caseProduceTimes(s *session) {
	topic := s.topic(1)
	for _, codec := range []string{"none", "lz4"} {
		s.store(topic, newBatch("a", "b", "c").at(10, 30, 20).compressed(codec).with(func(b *batch) { b.MaxTimestamp = -1 }))
	}
	for _, b := range s.batches(topic) {
		s.note("an unset maximum time is worked out", b.MaxTimestamp-baseTime)
	}
	s.note("a day in the future", s.produce(topic, newBatch("x").at(sinceBase()+24*3600_000)))
	recent := s.topic(1, "message.timestamp.before.max.ms=3600000")
	s.note("older than message.timestamp.before.max.ms", s.produce(recent, newBatch("x")))

	stamped, began := s.topic(1, "message.timestamp.type=LogAppendTime"), time.Now().UnixMilli()
	answered := call(s, produceRequest(stamped, 0, newBatch("a", "b").compressed("gzip").bytes())).Topics[0].Partitions[0].LogAppendTime
	b := s.batches(stamped)[0]
	s.note("LogAppendTime", "is now", began <= answered && answered <= time.Now().UnixMilli(),
		"is stored", b.MaxTimestamp == answered, "is flagged", b.Attributes&attrLogAppendTime != 0)
	s.note("a look-up uses the append time", strings.HasPrefix(s.listOffset(stamped, answered), "ok offset 0"), s.listOffset(stamped, answered+1))
}

func caseIdempotence(s *session) {
	seen := map[int64]bool{}
	s.everyVersion(kmsg.InitProducerID, func(int16) {
		p, c := s.initProducer(nil, time.Minute)
		s.note("a new producer", c, "epoch", p.epoch, "ID used before", seen[p.id])
		seen[p.id] = true
	})

	topic := s.topic(1)
	p, _ := s.initProducer(nil, time.Minute)
	numbered := func(n int32) batch { return newBatch("a", "b").from(p, 2*n) }
	for n := range int32(7) {
		s.store(topic, numbered(n))
	}
	s.note("a retry of the last batch", s.produce(topic, numbered(6)))
	s.note("a retry of the fifth last", s.produce(topic, numbered(2)))
	s.note("a retry of the sixth last", s.produce(topic, numbered(1)))
	s.note("a gap", s.produce(topic, numbered(8)))
	s.note("an overlap", s.produce(topic, newBatch("b", "c").from(p, 13)))
	s.note("the next batch", s.produce(topic, numbered(7)))

	s.deleteRecords(topic, -1)
	s.note("a gap after its records are deleted", s.produce(topic, numbered(9)))
	s.note("the next batch after its records are deleted", s.produce(topic, numbered(8)))

	newer := producer{id: p.id, epoch: 1}
	s.note("a new epoch that does not start at 0", s.produce(topic, newBatch("c").from(newer, 18)))
	s.note("a new epoch", s.produce(topic, newBatch("c").from(newer, 0)))
	s.note("the old epoch", s.produce(topic, numbered(9)))

	stranger, _ := s.initProducer(nil, time.Minute)
	s.note("an unknown producer starts anywhere", s.produce(topic, newBatch("d", "e", "f").from(stranger, math.MaxInt32-1)))
	s.note("sequences wrap", s.produce(topic, newBatch("g").from(stranger, 1)))
}
