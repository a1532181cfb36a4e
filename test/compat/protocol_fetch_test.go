package compat

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func caseFetch(s *session) {
	topic := s.topic(2)
	s.note("an empty log", s.fetch(topic, 0))
	s.store(topic, newBatch("a", "b"), newBatch("c", "d", "e"), newBatch(strings.Repeat("f", 500)))
	s.everyVersion(kmsg.Fetch, func(v int16) {
		s.note("from the start", s.fetch(topic, 0))
		s.note("from inside a batch", s.fetch(topic, 3))
		s.note("from the end", s.fetch(topic, 6))
		s.note("past the end", s.fetch(topic, 7))
		s.note("a negative offset", s.fetch(topic, -5))

		req, p := s.fetchRequest(topic, 0)
		p.Partition = 2
		s.note("an unknown partition", s.fetched(call(s, req)))
		req.Topics[0].Topic, req.Topics[0].TopicID, p.Partition = "absent", [16]byte{1, 2, 3}, 0
		s.note(words("an unknown topic, by ID", v >= 13), s.fetched(call(s, req)))
	})

	req, p := s.fetchRequest(topic, 0)
	p.PartitionMaxBytes = 1
	s.note("the first batch comes whole past the partition's limit", s.fetched(call(s, req)))
	p.PartitionMaxBytes = 300
	s.note("later batches keep to the limit", s.fetched(call(s, req)))

	call(s, produceRequest(topic, 1, newBatch("other").bytes()))
	second := *p
	second.Partition = 1
	req.MaxBytes, req.Topics[0].Partitions = 1, append(req.Topics[0].Partitions, second)
	s.note("only one batch comes past the request's limit", s.fetched(call(s, req)))
	req.Topics[0].Partitions[0].FetchOffset = 6
	s.note("that batch may be of a later partition", s.fetched(call(s, req)))

	req, _ = s.fetchRequest(topic, 0)
	req.SessionID, req.SessionEpoch = 12345, 1
	s.note("an unknown session", s.fetched(call(s, req)))
}

func caseFetchWaiting(s *session) {
	topic, writer := s.topic(1), s.another()
	ask := func(offset int64, minBytes int32, wait time.Duration) func() string {
		req, _ := s.fetchRequest(topic, offset)
		req.MinBytes, req.MaxWaitMillis = minBytes, int32(wait.Milliseconds())
		began, reply := time.Now(), post(s, req)
		return func() string {
			return words(s.fetched(reply()), "waited it out", time.Since(began) >= wait-10*time.Millisecond)
		}
	}
	const brief, endless = 300 * time.Millisecond, time.Hour
	s.note("nothing comes", ask(0, 1, brief)())
	s.note("no minimum", ask(0, 0, endless)())
	s.note("an error does not wait", ask(9, 1, endless)())

	reply := ask(0, 1, endless)
	writer.store(topic, newBatch("a"))
	s.note("a write wakes it", reply())
	s.note("less than the minimum", ask(0, 1000, brief)())

	reply = ask(0, 1000, endless)
	writer.store(topic, newBatch("b"), newBatch(strings.Repeat("c", 1000)))
	s.note("it waits for the minimum", reply())
}

func caseLeaderEpochs(s *session) {
	topic := s.topic(1)
	s.store(topic, newBatch("a", "b", "c"))
	epoch := s.leaderEpoch(topic)
	endOf := func(current, asked int32) string {
		p := call(s, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: current, LeaderEpoch: asked}}},
		}}).Topics[0].Partitions[0]
		return words(code(p.ErrorCode), "end", p.EndOffset, "of this epoch", p.LeaderEpoch == epoch)
	}
	s.everyVersion(kmsg.OffsetForLeaderEpoch, func(int16) {
		s.note("the end of the present epoch", endOf(epoch, epoch))
		s.note("the end of a future epoch", endOf(-1, epoch+5))
		s.note("asked by a client from the future", endOf(epoch+1, epoch))
	})

	fetch, fetchPartition := s.fetchRequest(topic, 0)
	list, listPartition := listOffsetsRequest(topic, latest)
	for ahead := range int32(2) {
		fetchPartition.CurrentLeaderEpoch, listPartition.CurrentLeaderEpoch = epoch+ahead, epoch+ahead
		s.note(words("Fetch with the epoch ahead by", ahead), s.fetched(call(s, fetch)))
		s.note(words("ListOffsets with the epoch ahead by", ahead), listed(call(s, list)))
	}
	list, _ = listOffsetsRequest(topic, earliest)
	s.note("ListOffsets names the epoch", call(s, list).Topics[0].Partitions[0].LeaderEpoch == epoch)
}

func caseListOffsets(s *session) {
	topic := s.topic(1)
	s.note("an empty log", s.listOffset(topic, earliest), s.listOffset(topic, latest), s.listOffset(topic, 0), s.listOffset(topic, maxTimestamp))
	s.store(topic,
		newBatch("a", "b", "c").at(100, 200, 300),
		newBatch("d", "e", "f").at(400, 900, 500).compressed("zstd"),
		newBatch("g", "h").at(250, 900).compressed("snappy"))
	s.everyVersion(kmsg.ListOffsets, func(v int16) {
		s.note("earliest", s.listOffset(topic, earliest))
		s.note("latest", s.listOffset(topic, latest))
		for _, at := range []int64{0, 100, 101, 250, 301, 450, 900, 901} {
			s.note(words("time", at), s.listOffset(topic, baseTime+at))
		}
		if v >= 7 {
			s.note("the greatest time", s.listOffset(topic, maxTimestamp))
		}
		if v >= 8 {
			s.note("earliest local", s.listOffset(topic, earliestLocal))
		}
		s.note("an unknown topic", s.listOffset("absent", latest))
	})
}

func caseDeleteRecords(s *session) {
	topic := s.topic(1)
	s.store(topic, newBatch("a", "b", "c").at(10, 20, 30), newBatch("d", "e", "f").at(40, 50, 60))
	s.everyVersion(kmsg.DeleteRecords, func(int16) { s.note("to inside a batch", s.deleteRecords(topic, 4)) })
	s.note("earliest", s.listOffset(topic, earliest))
	s.note("a time before the start", s.listOffset(topic, baseTime))
	s.note("a fetch of deleted records", s.fetch(topic, 3))
	s.note("a fetch from the start", s.fetch(topic, 4))
	req, _ := s.fetchRequest(topic, 4)
	s.note("a fetch names the start", call(s, req).Topics[0].Partitions[0].LogStartOffset)
	s.note("backwards", s.deleteRecords(topic, 1))
	s.note("past the end", s.deleteRecords(topic, 7))
	s.note("a negative offset", s.deleteRecords(topic, -2))
	s.note("an unknown topic", s.deleteRecords("absent", 0))
	s.note("everything", s.deleteRecords(topic, -1))
	s.note("a fetch from the emptied log", s.fetch(topic, 6))
	s.note("offsets go on", s.produce(topic, newBatch("g")))
	s.note("a compacted topic", s.deleteRecords(s.topic(1, "cleanup.policy=compact"), 0))
}

func caseRetention(s *session) {
	topic := s.topic(1)
	s.store(topic, newBatch("a", "b"), newBatch("c"))
	s.note("setting retention.ms", s.alterConfig(topic, kmsg.IncrementalAlterConfigOpSet, "retention.ms", "1000"))
	s.noteSoon("a quiet topic empties", func() any { return s.listOffset(topic, earliest) })
	s.note("a fetch of expired records", s.fetch(topic, 0))
	s.note("a fetch from the start", s.fetch(topic, 3))
}

func caseCompaction(s *session) {
	topic := s.topic(1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0", "max.compaction.lag.ms=100")
	s.store(topic, newBatch("a=1", "b=1", "c=1").compressed("lz4"), newBatch("a=2", "d=1", "b="), newBatch("a=3"))
	// Kafka cleans a segment only when a later record has closed it.
	s.store(topic, newBatch("z=1").at(1000))
	s.noteSoon("the last value of each key stays, at its offset", func() any { return s.contents(topic) })
	s.note("the start does not move", s.listOffset(topic, earliest))
	s.note("a time finds the first survivor", s.listOffset(topic, baseTime))
}
