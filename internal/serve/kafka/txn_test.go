package kafka

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/txn"
)

// txnProducer drives one transactional ID by hand.
type txnProducer struct {
	*rawConn
	id       string
	producer txn.Producer
	sequence map[int32]int32
}

func (s *testServer) txnProducer(id string, timeout time.Duration) *txnProducer {
	c := s.dial()
	resp := ask(c, &kmsg.InitProducerIDRequest{
		Version: 5, TransactionalID: &id, TransactionTimeoutMillis: int32(timeout.Milliseconds()), ProducerID: -1, ProducerEpoch: -1,
	})
	expectCode(s.t, "InitProducerId", resp.ErrorCode, nil)
	return &txnProducer{c, id, txn.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}, map[int32]int32{}}
}

func (p *txnProducer) add(partitions ...int32) (codes []int16) {
	resp := ask(p.rawConn, &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "a", Partitions: partitions}},
	})
	for _, added := range resp.Topics[0].Partitions {
		codes = append(codes, added.ErrorCode)
	}
	return codes
}

func (p *txnProducer) write(index int32, value string) int16 {
	req := produceRequest("a", index, testBatch{values: []string{value}, attributes: attributeTransactional, producer: &p.producer, sequence: p.sequence[index]}.encode())
	req.TransactionID = &p.id
	code := ask(p.rawConn, req).Topics[0].Partitions[0].ErrorCode
	if code == 0 {
		p.sequence[index]++
	}
	return code
}

// open adds partitions and writes value to each.
func (p *txnProducer) open(value string, partitions ...int32) {
	p.t.Helper()
	expect(p.t, "AddPartitionsToTxn", p.add(partitions...), make([]int16, len(partitions)))
	for _, index := range partitions {
		expectCode(p.t, "Produce", p.write(index, value), nil)
	}
}

func (p *txnProducer) end(version int16, commit bool) int16 {
	return ask(p.rawConn, &kmsg.EndTxnRequest{Version: version, TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Commit: commit}).ErrorCode
}

// committed returns what read_committed sees in the first two partitions.
func committed(c *rawConn, topic *meta.Topic) string {
	req := fetchRequest(topic, 0, 0)
	req.IsolationLevel = readCommitted
	got := ask(c, req).Topics[0].Partitions
	return fmt.Sprint(valuesIn(c.t, got[0]), valuesIn(c.t, got[1]))
}

func stable(c *rawConn) bool {
	req := offsetRequest("a", timestampLatest)
	req.IsolationLevel = readCommitted
	return ask(c, req).Topics[0].Partitions[0].Offset == c.offset("a", timestampLatest).Offset
}

func TestTransactionsCommitAndAbortAcrossPartitions(t *testing.T) {
	s := startServer(t)
	topic, c, p := s.topic("a", 2), s.dial(), s.txnProducer("x", time.Minute)
	expectCode(t, "nothing to end", p.end(4, true), kerr.InvalidTxnState)
	expect(t, "all or none", p.add(0, 9), []int16{kerr.OperationNotAttempted.Code, kerr.UnknownTopicOrPartition.Code})
	expectCode(t, "a write before its partition is added", p.write(0, "early"), kerr.TransactionAbortable)

	p.open("aborted", 0, 1)
	expectCode(t, "abort", p.end(4, false), nil)
	p.open("kept", 0, 1)
	c.produce("a", 0, batchOf("plain"))
	expect(t, "while it is open", committed(c, topic), "[] []")
	expect(t, "stable", stable(c), false)

	s.restart()
	c = s.dial()
	p.rawConn = c
	expectCode(t, "commit", p.end(4, true), nil)
	expect(t, "right after the commit", committed(c, topic), "[kept plain] [kept]")
	expectCode(t, "the same again", p.end(4, true), nil)
	expectCode(t, "the opposite", p.end(4, false), kerr.InvalidTxnState)
	expectCode(t, "a late write", p.write(0, "late"), kerr.TransactionAbortable)
	expect(t, "stable", stable(c), true)
}

func TestCommitWakesAReadCommittedFetch(t *testing.T) {
	s := startServer(t)
	topic, c, p := s.topic("a", 1), s.dial(), s.txnProducer("x", time.Minute)
	p.open("v", 0)
	req := fetchRequest(topic, 0)
	req.IsolationLevel, req.MaxWaitMillis = readCommitted, 600_000
	c.send(req)
	eventually(t, "the fetch waits", func() bool { return s.parked() == 1 })
	p.end(4, true)
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	c.receive(resp)
	expect(t, "values", valuesIn(t, resp.Topics[0].Partitions[0]), []string{"v"})
}

func TestNewProducerFencesTheOld(t *testing.T) {
	s := startServer(t)
	topic, old := s.topic("a", 2), s.txnProducer("x", time.Minute)
	old.open("zombie", 0, 1)
	next := s.txnProducer("x", time.Minute)
	expect(t, "stable", stable(next.rawConn), true)
	expectCode(t, "its write", old.write(0, "zombie"), kerr.InvalidProducerEpoch)
	expectCode(t, "its commit", old.end(2, true), kerr.ProducerFenced)
	expectCode(t, "its commit in v1", old.end(1, true), kerr.InvalidProducerEpoch)
	expect(t, "its next transaction", old.add(0), []int16{kerr.ProducerFenced.Code})
	next.open("new", 1)
	next.end(4, true)
	expect(t, "committed", committed(next.rawConn, topic), "[] [new]")
}

func TestInitProducerIDRefusals(t *testing.T) {
	c := startServer(t).dial()
	for _, tc := range []struct {
		id      string
		timeout int32
		want    error
	}{
		{"", 1000, kerr.InvalidRequest},
		{strings.Repeat("x", txn.IDBytesMax+1), 1000, kerr.InvalidRequest},
		{"__oncelog-1-0", 1000, kerr.InvalidRequest},
		{"x", 0, kerr.InvalidTransactionTimeout},
		{"x", 900_001, kerr.InvalidTransactionTimeout},
	} {
		resp := ask(c, &kmsg.InitProducerIDRequest{TransactionalID: &tc.id, TransactionTimeoutMillis: tc.timeout})
		expectCode(t, tc.id, resp.ErrorCode, tc.want)
		expect(t, "producer", resp.ProducerID, -1)
	}
}

func TestDeletedTopicDoesNotHoldATransactionUp(t *testing.T) {
	s := startServer(t)
	topic, p := s.topic("a", 2), s.txnProducer("x", time.Minute)
	p.open("v", 0, 1)
	expect(t, "delete", s.broker.DeleteTopic(t.Context(), topic), nil)
	topic = s.topic("a", 2)
	expectCode(t, "commit", p.end(4, true), nil)
	expect(t, "the new topic's end", p.offset("a", timestampLatest).Offset, 0)
	p.add(0)
	expectCode(t, "the old topic's sequence", p.write(0, "w"), kerr.OutOfOrderSequenceNumber)
	clear(p.sequence)
	p.open("w", 0)
	p.end(4, true)
	expect(t, "committed", committed(p.rawConn, topic), "[w] []")
}

func TestOperatorFindsAndAbortsATransaction(t *testing.T) {
	s := startServer(t)
	topic, c, p := s.topic("a", 2), s.dial(), s.txnProducer("hung", time.Minute)
	s.txnProducer("idle", time.Minute)
	p.open("v", 0, 1)

	list := func(req kmsg.ListTransactionsRequest) (found []string) {
		req.Version = 2
		req.DurationFilterMillis = cmp.Or(req.DurationFilterMillis, -1)
		for _, state := range ask(c, &req).TransactionStates {
			found = append(found, state.TransactionalID+" "+state.TransactionState)
		}
		return found
	}
	expect(t, "all", list(kmsg.ListTransactionsRequest{}), []string{"hung Ongoing", "idle Empty"})
	expect(t, "by state", list(kmsg.ListTransactionsRequest{StateFilters: []string{"Empty"}}), []string{"idle Empty"})
	expect(t, "by producer", list(kmsg.ListTransactionsRequest{ProducerIDFilters: []int64{p.producer.ID}}), []string{"hung Ongoing"})
	expect(t, "by pattern", list(kmsg.ListTransactionsRequest{TransactionalIDPattern: new("h.*|dle")}), []string{"hung Ongoing"})
	expect(t, "by age", list(kmsg.ListTransactionsRequest{DurationFilterMillis: 3600_000}), nil)
	expectCode(t, "a bad pattern", ask(c, &kmsg.ListTransactionsRequest{Version: 2, TransactionalIDPattern: new("[")}).ErrorCode, kerr.InvalidRegularExpression)

	described := ask(c, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"hung", "other"}}).TransactionStates
	expect(t, "its partitions", described[0].Topics, []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: "a", Partitions: []int32{0, 1}}})
	expectCode(t, "an unknown ID", described[1].ErrorCode, kerr.TransactionalIDNotFound)
	active := ask(c, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "a", Partitions: []int32{1}}}}).Topics[0].Partitions[0].ActiveProducers
	expect(t, "its producer", []int64{active[0].ProducerID, active[0].CurrentTxnStartOffset}, []int64{p.producer.ID, 0})

	mark := func(epoch int16, commit bool) int16 {
		return ask(c, &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.producer.ID, ProducerEpoch: epoch, Committed: commit, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "a", Partitions: []int32{1}}},
		}}}).Markers[0].Topics[0].Partitions[0].ErrorCode
	}
	expectCode(t, "a forced commit", mark(p.producer.Epoch, true), kerr.InvalidRequest)
	expectCode(t, "a wrong epoch", mark(p.producer.Epoch+1, false), kerr.InvalidProducerEpoch)
	expectCode(t, "abort", mark(p.producer.Epoch, false), nil)
	expect(t, "the other partition is stable", stable(c), true)
	expectCode(t, "its commit", p.end(4, true), kerr.ProducerFenced)
	expect(t, "committed", committed(c, topic), "[] []")
}
