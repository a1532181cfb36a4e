package compat

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A txnV2 is a raw producer that speaks transactions v2.
type txnV2 struct{ txn }

// txnV2 has a connection of its own, on which it pins the versions.
func (s *session) txnV2(transactionalID, topic string, timeout time.Duration) *txnV2 {
	s.t.Helper()
	own := s.another()
	own.pinned = map[kmsg.Key]int16{kmsg.Produce: 12, kmsg.EndTxn: 5, kmsg.TxnOffsetCommit: 5}
	return &txnV2{*own.txn(transactionalID, topic, timeout)}
}

// end takes up the producer that EndTxn gives, and says how it differs from the last.
func (x *txnV2) end(outcome bool) string {
	x.t.Helper()
	var next producer
	c := x.unhurried(func() int16 {
		resp := call(x.session, &kmsg.EndTxnRequest{TransactionalID: x.transactionalID, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: outcome})
		next = producer{resp.ProducerID, resp.ProducerEpoch}
		return resp.ErrorCode
	})
	if c != 0 {
		return words(c, next)
	}
	x.awaitState("CompleteCommit", "CompleteAbort")
	answer := words(c, "same ID", next.id == x.id, "epoch up by", next.epoch-x.epoch)
	x.producer, x.sequence = next, 0
	return answer
}

// copied returns the producer as it is now, to send what arrives late or twice.
func (x *txnV2) copied() *txnV2 { return new(*x) }

func caseTxnV2(s *session) {
	topic := s.topic(1)
	x := s.txnV2(s.name(), topic, ample)
	s.note("committing nothing", x.end(commit))
	empty := x.copied()
	s.note("aborting nothing", x.end(abort))
	s.note("that again", empty.copied().end(abort))
	s.note("a write of the aborted epoch", empty.send("late"), x.state().State)

	s.note("a write adds its partition", x.send("a"), x.state().State)
	first := x.copied()
	s.note("committing", x.end(commit))
	s.note("committing again", first.copied().end(commit))
	s.note("aborting after that", first.copied().end(abort))
	s.note("committing the new epoch", x.end(commit))
	s.note("a late write", first.send("late"), x.state().State)

	s.note("the next transaction", x.send("b"))
	s.note("a late write while it is open", first.send("late"))
	s.note("a late commit while it is open", first.copied().end(commit), x.state().State)
	second := x.copied()
	s.note("aborting", x.end(abort))
	s.note("aborting again", second.copied().end(abort))
	s.note("committing after that", second.copied().end(commit))
	s.note("committing two epochs late", first.copied().end(commit))
	s.note("the log", s.fetchCommitted(topic, 0))

	skipping := x.copied()
	skipping.sequence = 3
	s.note("a first batch past sequence 0", skipping.send("skips"))
	skipping.target = s.filledTopic()
	s.note("the same in a partition new to the producer", skipping.send("skips"))
	s.note("aborting those", x.end(abort))

	impostor := x.copied()
	impostor.id += 1000
	s.note("another producer ID", impostor.send("no"), impostor.end(abort))
	impostor.transactionalID = s.name()
	s.note("an unknown transactional ID", impostor.send("no"), impostor.end(abort))

	s.note("before a successor", x.send("doomed"))
	successor := s.txnV2(x.transactionalID, topic, ample)
	s.note("the fenced producer", x.send("zombie"), x.end(commit), x.end(abort))
	s.note("the successor", successor.send("c"), successor.end(commit))
}

func caseTxnV2Offsets(s *session) {
	topic := s.filledTopic()
	x, m := s.txnV2(s.name(), topic, ample), s.member(s.name())
	s.note("a commit adds its group", x.commitOffset(m, 5), x.state().State, s.committed(m.group, topic, true, 0))
	first := x.copied()
	s.note("after the commit", x.end(commit), s.committed(m.group, topic, true, 0))
	s.note("a late one", first.commitOffset(m, 6), x.state().State)
	s.note("the next transaction", x.commitOffset(m, 7))
	s.note("a late one while it is open", first.commitOffset(m, 8))
	s.note("after an abort", x.end(abort), s.committed(m.group, topic, true, 0))
	x.id += 1000
	s.note("another producer ID", x.commitOffset(m, 9))
}

func caseTxnV2Timeout(s *session) {
	x := s.txnV2(s.name(), s.topic(1), time.Second)
	x.send("slow")
	x.awaitState("CompleteAbort")
	s.note("a write after the timeout", x.send("late"))
	s.note("a commit", x.end(commit))
	s.note("an abort", x.end(abort))
}

func caseProduceByID(s *session) {
	topic := s.topic(1)
	s.at(kmsg.Produce, 12, func() { s.note("by name", s.produce(topic, newBatch("a"))) })
	byID := func(id [16]byte, partition int32) (answer string) {
		req := produceRequest("", partition, newBatch("b").bytes())
		req.Topics[0].TopicID = id
		s.at(kmsg.Produce, 13, func() {
			resp := call(s, req)
			answer = words(produced(resp), "same ID", resp.Topics[0].TopicID == id)
		})
		return answer
	}
	s.note("by ID", byID(s.topicID(topic), 0))
	s.note("an unknown partition", byID(s.topicID(topic), 1))
	s.note("an unknown ID", byID([16]byte{1, 2, 3}, 0))
	s.note("the log", s.contents(topic))
}
