package kafka

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/txn"
)

// joining returns a request of version 12, which adds its partition, and counts its record as sent.
func (p *txnProducer) joining(index int32, value string) *kmsg.ProduceRequest {
	req := produceRequest("a", index, testBatch{values: []string{value}, attributes: attributeTransactional, producer: &p.producer, sequence: p.sequence[index]}.encode())
	req.Version, req.TransactionID = produceJoinsFrom, &p.id
	p.sequence[index]++
	return req
}

// pipeline sends requests in one write, and returns their codes.
func (p *txnProducer) pipeline(reqs ...kmsg.Request) (codes []int16) {
	p.send(reqs...)
	for _, req := range reqs {
		resp := req.ResponseKind().(*kmsg.ProduceResponse)
		p.receive(resp)
		codes = append(codes, resp.Topics[0].Partitions[0].ErrorCode)
	}
	return codes
}

func (p *txnProducer) advance(commit bool) {
	p.t.Helper()
	resp := ask(p.rawConn, &kmsg.EndTxnRequest{Version: 5, TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Commit: commit})
	expectCode(p.t, "EndTxn", resp.ErrorCode, nil)
	p.producer = txn.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
	clear(p.sequence)
}

func TestDelayedBatchCannotJoinTheNextTransaction(t *testing.T) {
	s := startServer(t)
	topic, p := s.topic("a", 2), s.txnProducer("x", time.Minute)
	expect(t, "the first", p.pipeline(p.joining(0, "aborted")), []int16{0})
	delayed := []kmsg.Request{p.joining(0, "delayed"), p.joining(1, "delayed")}
	p.advance(false)
	stale := []int16{kerr.InvalidProducerEpoch.Code, kerr.InvalidProducerEpoch.Code}
	expect(t, "between transactions", p.pipeline(delayed...), stale)
	expect(t, "the next", p.pipeline(p.joining(0, "kept"), p.joining(1, "kept")), []int16{0, 0})

	s.restart()
	p.rawConn = s.dial()
	expect(t, "in the next", p.pipeline(delayed...), stale)
	p.advance(true)
	expect(t, "committed", committed(p.rawConn, topic), "[kept] [kept]")
	expect(t, "stable", stable(p.rawConn), true)
}

func TestPipelinedBatchesKeepTheirOrderAndShareOneAdd(t *testing.T) {
	s := startServer(t)
	topic, p := s.topic("a", 2), s.txnProducer("x", time.Minute)
	var reqs []kmsg.Request
	for i := range 6 {
		reqs = append(reqs, p.joining(int32(i%2), strconv.Itoa(i)))
	}
	coordinator := s.node.Driver().Replica(s.broker.View().TxnShard("x"))
	before := coordinator.Status().Applied
	expect(t, "codes", p.pipeline(reqs...), make([]int16, len(reqs)))
	expect(t, "the coordinator's entries", coordinator.Status().Applied-before, 1)
	p.advance(true)
	expect(t, "committed", committed(p.rawConn, topic), "[0 2 4] [1 3 5]")
}

func TestJoiningTransactionLocksItsIDsAcrossPartitions(t *testing.T) {
	s := startServer(t)
	topic, p := s.topic("a", 2, "dedup.window.ms", "60000", "dedup.id", "content"), s.txnProducer("x", time.Minute)
	expect(t, "the first", p.pipeline(p.joining(0, "one"), p.joining(1, "two")), []int16{0, 0})
	expectCode(t, "another writer", p.produce("a", 1, batchOf("one")).ErrorCode, kerr.NotEnoughReplicas)
	p.advance(false)
	expect(t, "after an abort", p.pipeline(p.joining(1, "one"), p.joining(0, "one"), p.joining(0, "two")), []int16{0, 0, 0})
	p.advance(true)
	expect(t, "after a commit", p.pipeline(p.joining(0, "one"), p.joining(1, "two"), p.joining(1, "three")), []int16{0, 0, 0})
	p.advance(true)
	expect(t, "committed", committed(p.rawConn, topic), "[two] [one three]")
}

func TestProducerGoesOnPastItsLastEpoch(t *testing.T) {
	s := startServer(t)
	topic, p := s.topic("a", 2), s.txnProducer("x", time.Minute)
	// A restore leaves every ID at the last epoch.
	s.node.Driver().Replica(s.broker.View().TxnShard("x")).Machine().(*txn.Coordinator).RetireProducers()
	p.producer = need(s.broker.DescribeTxn(t.Context(), "x")).Producer
	last := p.producer
	expect(t, "the last", p.pipeline(p.joining(0, "old")), []int16{0})
	delayed := p.joining(1, "delayed")
	p.advance(true)
	expect(t, "the next producer", fmt.Sprint(p.producer.ID != last.ID, p.producer.Epoch), "true 0")
	expect(t, "the next", p.pipeline(p.joining(0, "new"), delayed), []int16{0, kerr.InvalidProducerIDMapping.Code})
	p.advance(true)
	expect(t, "committed", committed(p.rawConn, topic), "[old new] []")
}

func TestProduceByIDNeverReachesANamesake(t *testing.T) {
	s := startServer(t)
	old, c := s.topic("a", 1), s.dial()
	expect(t, "delete", s.broker.DeleteTopic(t.Context(), old), nil)
	for topic, want := range map[*meta.Topic]error{old: kerr.UnknownTopicID, s.topic("a", 1): nil} {
		req := produceRequest("", 0, batchOf("v"))
		req.Version, req.Topics[0].TopicID = produceTopicIDsFrom, topic.ID
		got := ask(c, req).Topics[0]
		expectCode(t, "the write", got.Partitions[0].ErrorCode, want)
		expect(t, "the ID", got.TopicID, topic.ID)
	}
	expect(t, "the end", c.offset("a", timestampLatest).Offset, 1)
}
