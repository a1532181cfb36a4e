package compat

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A producer is an idempotent producer's identity.
type producer struct {
	id    int64
	epoch int16
}

// unhurried repeats a request while the last transaction's markers are on their way.
func (s *session) unhurried(ask func() int16) (c code) {
	s.t.Helper()
	eventually(s.t, func() error {
		c = code(ask())
		return need(c != code(kerr.ConcurrentTransactions.Code), "%s is still answered %v", s.last, c)
	})
	return c
}

func (s *session) initProducer(transactionalID *string, timeout time.Duration) (producer, code) {
	s.t.Helper()
	return s.initProducerAs(producer{-1, -1}, transactionalID, timeout)
}

func (s *session) initProducerAs(old producer, transactionalID *string, timeout time.Duration) (p producer, c code) {
	s.t.Helper()
	c = s.unhurried(func() int16 {
		resp := call(s, &kmsg.InitProducerIDRequest{
			TransactionalID: transactionalID, TransactionTimeoutMillis: int32(timeout.Milliseconds()), ProducerID: old.id, ProducerEpoch: old.epoch,
		})
		p = producer{resp.ProducerID, resp.ProducerEpoch}
		return resp.ErrorCode
	})
	return p, c
}

// A txn is a raw transactional producer that writes to partition 0 of one topic.
type txn struct {
	*session
	producer
	transactionalID, target string
	sequence                int32
}

func (s *session) txn(transactionalID, topic string, timeout time.Duration) *txn {
	s.t.Helper()
	p, c := s.initProducer(&transactionalID, timeout)
	if c != 0 {
		s.t.Fatalf("%s: %v", s.last, c)
	}
	return &txn{session: s, producer: p, transactionalID: transactionalID, target: topic}
}

func (x *txn) add(partitions ...int32) (answers []string) {
	x.t.Helper()
	x.unhurried(func() int16 {
		results := call(x.session, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: x.transactionalID, ProducerID: x.id, ProducerEpoch: x.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: x.target, Partitions: partitions}},
		}).Topics[0].Partitions
		answers = nil
		for _, p := range results {
			answers = append(answers, words("p", p.Partition, code(p.ErrorCode)))
		}
		return results[0].ErrorCode
	})
	return slices.Sorted(slices.Values(answers))
}

// send produces without adding the partition first.
func (x *txn) send(records ...string) string {
	x.t.Helper()
	b := newBatch(records...).from(x.producer, x.sequence)
	b.Attributes = attrTransactional
	req := produceRequest(x.target, 0, b.bytes())
	req.TransactionID = &x.transactionalID
	resp := call(x.session, req)
	if resp.Topics[0].Partitions[0].ErrorCode == 0 {
		x.sequence += int32(len(records))
	}
	return produced(resp)
}

// put adds the partition and produces, both of which must succeed.
func (x *txn) put(records ...string) {
	x.t.Helper()
	x.note("adding the partition", x.add(0))
	if answer := x.send(records...); answer[:2] != "ok" {
		x.t.Fatalf("%s: %s", x.last, answer)
	}
}

const commit, abort = true, false

// end ends the transaction and, if that succeeds, waits until its markers are written.
func (x *txn) end(outcome bool) code {
	x.t.Helper()
	c := x.unhurried(func() int16 {
		return call(x.session, &kmsg.EndTxnRequest{TransactionalID: x.transactionalID, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: outcome}).ErrorCode
	})
	if c == 0 {
		x.awaitState("CompleteCommit", "CompleteAbort")
	}
	return c
}

func (x *txn) state() kmsg.DescribeTransactionsResponseTransactionState {
	x.t.Helper()
	return call(x.session, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.transactionalID}}).TransactionStates[0]
}

func (x *txn) awaitState(states ...string) {
	x.t.Helper()
	eventually(x.t, func() error {
		state := x.state().State
		return need(slices.Contains(states, state), "the transaction is %s, want one of %v", state, states)
	})
}

func (x *txn) addOffsets(group string) code {
	x.t.Helper()
	return x.unhurried(func() int16 {
		return call(x.session, &kmsg.AddOffsetsToTxnRequest{TransactionalID: x.transactionalID, ProducerID: x.id, ProducerEpoch: x.epoch, Group: group}).ErrorCode
	})
}

func (x *txn) commitOffset(m *member, offset int64) code {
	x.t.Helper()
	return code(call(x.session, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: x.transactionalID, ProducerID: x.id, ProducerEpoch: x.epoch, Group: m.group, Generation: m.generation, MemberID: m.id,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: x.target, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Offset: offset, LeaderEpoch: -1, Metadata: new("")},
		}}},
	}).Topics[0].Partitions[0].ErrorCode)
}

func (s *session) fetchCommitted(topic string, offset int64) string {
	s.t.Helper()
	req, _ := s.fetchRequest(topic, offset)
	req.IsolationLevel = 1
	return s.fetched(call(s, req))
}
