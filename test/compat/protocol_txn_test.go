package compat

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ample is a transaction timeout that no test reaches.
const ample = 10 * time.Minute

func caseTxnVisibility(s *session) {
	topic := s.topic(1)
	a, b := s.txn(s.name(), topic, ample), s.txn(s.name(), topic, ample)
	s.store(topic, newBatch("plain"))
	a.put("a1", "a2")
	b.put("b1")
	s.store(topic, newBatch("late").at(500))
	s.note("uncommitted, with two open", s.fetch(topic, 0))
	s.note("committed, with two open", s.fetchCommitted(topic, 0))
	s.note("committed, from past the stable end", s.fetchCommitted(topic, 3))
	for i, timestamp := range []int64{latest, baseTime + 500} {
		req, _ := listOffsetsRequest(topic, timestamp)
		req.IsolationLevel = 1
		s.note([]string{"the committed end", "the time of an unstable record"}[i], listed(call(s, req)))
	}

	s.note("the later one aborts", b.end(abort), s.fetchCommitted(topic, 0))
	reader := s.another()
	waiting, _ := s.fetchRequest(topic, 1)
	waiting.IsolationLevel, waiting.MinBytes, waiting.MaxWaitMillis = 1, 1, 3600_000
	reply := post(reader, waiting)
	s.note("the earlier one commits", a.end(commit))
	s.note("which wakes a reader", s.fetched(reply()))

	a.put("a3")
	b.put("b2")
	a.put("a4")
	s.note("next, the other way round", a.end(abort), b.end(commit))
	s.everyVersion(kmsg.Fetch, func(int16) { s.note("everything", s.fetchCommitted(topic, 0)) })
	s.note("from inside an aborted one", s.fetchCommitted(topic, 9))
	s.note("from after the aborted ones", s.fetchCommitted(topic, 11))
	s.note("uncommitted lists no aborts", s.fetch(topic, 9))
	s.note("after deleting its first record", s.deleteRecords(topic, 8), s.fetchCommitted(topic, 8))
}

func caseTxnStates(s *session) {
	topic := s.topic(2)
	for _, key := range []kmsg.Key{kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.EndTxn} {
		s.everyVersion(key, func(int16) {
			x := s.txn(s.name(), topic, ample)
			s.note("ending what has not begun", x.end(commit))
			x.put("a")
			s.note("committing", x.end(commit))
			s.note("committing again", x.end(commit))
			s.note("aborting after that", x.end(abort))
		})
	}
	x := s.txn(s.name(), s.topic(2), ample)
	s.note("a write before the partition is added", x.send("a"))
	s.note("adding an unknown partition", x.add(0, 2))
	s.note("that began nothing", x.state().State)
	s.note("adding two", x.add(0, 1), x.add(0))
	s.note("a write", x.send("a"))
	s.note("a plain write by the same producer", s.produce(x.target, newBatch("b").from(x.producer, 1)))
	s.note("aborting", x.end(abort), x.end(abort), x.end(commit))
	s.note("a late write", x.send("late"))
	s.note("hangs nothing", s.fetchCommitted(x.target, 0))
	s.note("a partition with no write gets a marker too", s.ends(x.target))

	impostor := *x
	impostor.id += 1000
	s.note("another producer ID", impostor.add(0), impostor.end(commit))
	impostor.transactionalID = s.name()
	s.note("an unknown transactional ID", impostor.add(0), impostor.end(commit))
	for _, timeout := range []time.Duration{0, time.Hour} {
		_, c := s.initProducer(new(s.name()), timeout)
		s.note(words("a timeout of", timeout), c)
	}
	_, c := s.initProducer(new(""), ample)
	s.note("an empty transactional ID", c)

	x.put("doomed")
	s.note("deleting the topic", s.deleteTopic(kmsg.DeleteTopicsRequestTopic{Topic: &x.target}))
	s.note("does not block the commit", x.end(commit))
}

func caseTxnFencing(s *session) {
	topic := s.topic(1)
	old := s.txn(s.name(), topic, ample)
	old.put("old")
	successor := s.txn(old.transactionalID, topic, ample)
	s.note("the successor", "same ID", successor.id == old.id, "later epoch", successor.epoch > old.epoch)
	s.note("the open transaction is aborted", s.fetchCommitted(topic, 0))
	s.note("the old producer writes", old.send("zombie"))
	s.everyVersion(kmsg.AddPartitionsToTxn, func(v int16) { s.note(words("adds a partition, from v2", v >= 2), old.add(0)) })
	s.everyVersion(kmsg.AddOffsetsToTxn, func(v int16) { s.note(words("adds offsets, from v2", v >= 2), old.addOffsets("g")) })
	s.everyVersion(kmsg.EndTxn, func(v int16) { s.note(words("commits, from v2", v >= 2), old.end(commit)) })
	successor.put("new")
	s.note("the successor commits", successor.end(commit), s.fetchCommitted(topic, 2))

	bumped, c := s.initProducerAs(successor.producer, &old.transactionalID, ample)
	s.note("it bumps its own epoch", c, "by", bumped.epoch-successor.epoch)
	again, c := s.initProducerAs(successor.producer, &old.transactionalID, ample)
	s.note("a retry of that", c, "same answer", again == bumped)
	_, c = s.initProducerAs(old.producer, &old.transactionalID, ample)
	s.note("the old producer tries it", c)
}

func caseTxnTimeout(s *session) {
	topic := s.topic(1)
	x := s.txn(s.name(), topic, 5*time.Second)
	x.put("slow")
	x.awaitState("CompleteAbort")
	s.note("it is aborted", s.fetchCommitted(topic, 0))
	s.note("a write after that", x.send("late"))
	s.note("a commit after that is refused", x.end(commit) != 0)
	next := s.txn(x.transactionalID, topic, ample)
	next.put("again")
	s.note("the producer starts afresh", next.end(commit), s.fetchCommitted(topic, 2))
}

func caseTxnOffsets(s *session) {
	topic := s.filledTopic()
	x := s.txn(s.name(), topic, ample)
	for _, key := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit} {
		s.everyVersion(key, func(int16) {
			m := s.member(s.name())
			s.note("committing in a transaction", m.commit(topic, 0, 2, ""), x.addOffsets(m.group), x.commitOffset(m, 5))
			s.note("while it is open", s.committed(m.group, topic, false, 0))
			s.note("while it is open, requiring stable", s.committed(m.group, topic, true, 0, 1))
			s.note("after the commit", x.end(commit), s.committed(m.group, topic, true, 0))
		})
	}
	m := s.member(s.name(), topic).joinAlone()
	s.note("without AddOffsetsToTxn", x.commitOffset(m, 7))
	s.note("as a member", x.addOffsets(m.group), x.commitOffset(m, 7))
	s.note("of another generation", x.commitOffset(m.but(func(m *member) { m.generation++ }), 8))
	s.note("as an unknown member", x.commitOffset(m.but(func(m *member) { m.id = "stranger" }), 8))
	s.note("after an abort", x.end(abort), s.committed(m.group, topic, true, 0))

	s.note("a plain commit overtakes a pending one", x.addOffsets(m.group), x.commitOffset(m, 9), m.commit(topic, 0, 11, ""))
	s.note("and stays", x.end(commit), s.committed(m.group, topic, true, 0))
}

func caseTxnAdmin(s *session) {
	topic := s.topic(2)
	s.store(topic, newBatch("plain"))
	x := s.txn(s.name(), topic, ample)
	look := func(when string) {
		state := x.state()
		var partitions int
		for _, t := range state.Topics {
			partitions += len(t.Partitions)
		}
		s.note("described "+when, code(state.ErrorCode), state.State, "timeout", state.TimeoutMillis,
			"same producer", producer{state.ProducerID, state.ProducerEpoch} == x.producer, "partitions", partitions)

		active := []string{}
		for _, p := range call(s, &kmsg.DescribeProducersRequest{
			Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		}).Topics[0].Partitions[0].ActiveProducers {
			active = append(active, words(p.ProducerID == x.id, "sequence", p.LastSequence, "open from", p.CurrentTxnStartOffset))
		}
		s.note("producers "+when, active)
	}
	list := func(change func(*kmsg.ListTransactionsRequest)) string {
		req := kmsg.NewPtrListTransactionsRequest()
		req.ProducerIDFilters = []int64{x.id}
		change(req)
		resp := call(s, req)
		states := []string{}
		for _, t := range resp.TransactionStates {
			states = append(states, t.TransactionState)
		}
		return words(code(resp.ErrorCode), states, "unknown", resp.UnknownStateFilters)
	}

	look("at first")
	x.add(1)
	x.put("a", "b", "c")
	look("while open")
	s.everyVersion(kmsg.ListTransactions, func(int16) {
		s.note("listed", list(func(*kmsg.ListTransactionsRequest) {}))
		s.note("listed by state", list(func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Ongoing", "Odd"} }))
		s.note("listed by another state", list(func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Empty"} }))
	})
	s.note("listed if older than an hour", list(func(r *kmsg.ListTransactionsRequest) { r.DurationFilterMillis = 3600_000 }))
	for _, pattern := range []string{"Test.*", "Test", "("} {
		s.note("listed by the pattern "+pattern, list(func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = &pattern }))
	}
	x.end(commit)
	look("after the commit")
	x.transactionalID = s.name()
	s.note("an unknown ID", code(x.state().ErrorCode))
}
