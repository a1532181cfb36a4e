package kafka

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/quota"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// sharer is a member of share group "q", which starts at the earliest record.
type sharer struct {
	*rawConn
	id    string
	topic *meta.Topic
	epoch int32
}

func (s *testServer) sharer(id string, t *meta.Topic) *sharer {
	s.t.Helper()
	return s.sharerOn(s.dial(), id, t)
}

func (s *testServer) sharerOn(c *rawConn, id string, t *meta.Topic) *sharer {
	s.t.Helper()
	s.setShare("share.auto.offset.reset", "earliest")
	w := &sharer{rawConn: c, id: id, topic: t}
	w.beat(0)
	return w
}

func (s *testServer) setShare(name, value string) {
	s.t.Helper()
	change := broker.Alteration{Changes: []meta.Change{{Name: name, Op: meta.Set, Value: value}}}
	expect(s.t, "setting "+name, s.broker.AlterGroup(s.t.Context(), "q", change), nil)
}

func (w *sharer) beat(epoch int32) {
	resp := ask(w.rawConn, &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: "q", MemberID: w.id, MemberEpoch: epoch, SubscribedTopicNames: []string{w.topic.Name}})
	expectCode(w.t, "heartbeat", resp.ErrorCode, nil)
}

// request names every partition if it is the session's first, and waits for records.
func (w *sharer) request(records int32) *kmsg.ShareFetchRequest {
	req := &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new("q"), MemberID: &w.id, ShareSessionEpoch: w.epoch, ShareAcquireMode: recordLimit,
		MaxWaitMillis: int32(patient.Milliseconds()), MinBytes: 1, MaxBytes: 50 << 20, MaxRecords: records,
	}
	if w.epoch++; w.epoch == 1 {
		req.Topics = []kmsg.ShareFetchRequestTopic{{TopicID: w.topic.ID}}
		for i := range w.topic.Partitions {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: int32(i)})
		}
	}
	return req
}

type leasedRecord struct {
	partition int32
	offset    int64
	count     int16
}

func leasedIn(t testing.TB, resp *kmsg.ShareFetchResponse) (all []leasedRecord) {
	t.Helper()
	expectCode(t, "the fetch", resp.ErrorCode, nil)
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			expectCode(t, "a partition", p.ErrorCode, nil)
			for _, r := range p.AcquiredRecords {
				for offset := r.FirstOffset; offset <= r.LastOffset; offset++ {
					all = append(all, leasedRecord{p.Partition, offset, r.DeliveryCount})
				}
			}
		}
	}
	return all
}

func (w *sharer) fetch(records int32) []leasedRecord {
	return leasedIn(w.t, ask(w.rawConn, w.request(records)))
}

// settle does one thing with a record of partition 0.
func (w *sharer) settle(offset int64, action queue.Action) int16 {
	one := kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{FirstOffset: offset, LastOffset: offset, AcknowledgeTypes: []int8{int8(action)}}
	resp := ask(w.rawConn, &kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: new("q"), MemberID: &w.id, ShareSessionEpoch: w.epoch,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: w.topic.ID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{
			{AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{one}},
		}}},
	})
	w.epoch++
	expectCode(w.t, "the acknowledgement", resp.ErrorCode, nil)
	return resp.Topics[0].Partitions[0].ErrorCode
}

// watching waits until a member's session has taken its request, and watches all its partitions.
func (s *testServer) watching(w *sharer) {
	eventually(s.t, "the fetch waits", func() bool {
		s.shares.mu.Lock()
		defer s.shares.mu.Unlock()
		session := s.shares.byKey[shareKey{group: "q", member: w.id}]
		if session == nil {
			return false
		}
		session.mu.Lock()
		defer session.mu.Unlock()
		watched := 0
		for _, p := range session.partitions {
			if p.unwatch != nil {
				watched++
			}
		}
		return watched == len(w.topic.Partitions)
	})
}

func TestAShareFetchWaitsForAnyPartitionAndHoldsNoMemory(t *testing.T) {
	s := startServer(t, inMemory)
	w := s.sharer("m", s.topic("t", 40))
	w.send(w.request(10))
	s.watching(w)
	eventually(t, "it holds no memory", func() bool { return s.Stats().ReplyBytes == 0 })
	large := strings.Repeat("x", 3*copyBytes)
	s.dial().produce("t", 33, batchOf(large))
	resp := &kmsg.ShareFetchResponse{Version: 2}
	w.receive(resp)
	expect(t, "leased", leasedIn(t, resp), []leasedRecord{{33, 0, 1}})
	expect(t, "values", valuesIn(t, kmsg.FetchResponseTopicPartition{RecordBatches: resp.Topics[0].Partitions[33].Records}), []string{large})
	expect(t, "closing", w.Close(), nil)
	eventually(t, "the session has ended", func() bool { return s.Stats().SessionBytes+s.Stats().ReplyBytes == 0 })
}

func TestPartitionsTakeTurnsWithinTheLimitOfRecords(t *testing.T) {
	s := startServer(t, inMemory)
	w := s.sharer("m", s.topic("t", 3))
	for i := range int32(3) {
		w.produce("t", i, batchOf(slices.Repeat([]string{"v"}, 50)...))
	}
	seen := map[int32]int{}
	for range 7 {
		got := w.fetch(6)
		expect(t, "records in a reply", len(got), 6)
		for _, r := range got {
			seen[r.partition]++
		}
	}
	expect(t, "records of each partition", seen, map[int32]int{0: 14, 1: 14, 2: 14})
}

func TestClosingASessionEndsItsFetchOnAnotherConnection(t *testing.T) {
	s := startServer(t, inMemory)
	w := s.sharer("m", s.topic("t", 1))
	w.produce("t", 0, batchOf("a"))
	w.fetch(1)
	w.send(w.request(1))
	s.watching(w)
	closed := ask(s.dial(), &kmsg.ShareAcknowledgeRequest{Version: 2, GroupID: new("q"), MemberID: &w.id, ShareSessionEpoch: finalEpoch})
	expectCode(t, "closing", closed.ErrorCode, nil)
	resp := &kmsg.ShareFetchResponse{Version: 2}
	w.receive(resp)
	expect(t, "what the fetch got", leasedIn(t, resp), nil)
	expect(t, "what another member gets", s.sharer("n", w.topic).fetch(1), []leasedRecord{{0, 0, 2}})
}

func TestAMemberThatConnectsAgainGetsItsRecordsBack(t *testing.T) {
	s := startServer(t, inMemory)
	w := s.sharer("m", s.topic("t", 1))
	w.produce("t", 0, batchOf("a"))
	w.fetch(1)
	again := s.sharer("m", w.topic)
	expect(t, "on its new connection", again.fetch(1), []leasedRecord{{0, 0, 2}})
	expect(t, "closing the old one", w.Close(), nil)
	eventually(t, "it has gone", func() bool { return s.Stats().Connections == 1 })
	again.produce("t", 0, batchOf("b"))
	expect(t, "its session goes on", again.fetch(5), []leasedRecord{{0, 1, 1}})
}

func TestShareSessionsAreLimited(t *testing.T) {
	s := startServer(t, inMemory, func(o *testOptions) {
		o.settings["group.share.max.share.sessions"], o.kafka.SessionBytesMax = "1", 4*3*sharePartitionBytes
	})
	open := func(id string, topic *meta.Topic) int16 {
		w := s.sharer(id, topic)
		req := w.request(1)
		req.MaxWaitMillis = 0
		return ask(w.rawConn, req).ErrorCode
	}
	expectCode(t, "too many partitions", open("a", s.topic("wide", 4)), kerr.ShareSessionLimitReached)
	narrow := s.topic("narrow", 3)
	expectCode(t, "the first", open("a", narrow), nil)
	expectCode(t, "the second", open("b", narrow), kerr.ShareSessionLimitReached)
	expectCode(t, "the first again", open("a", narrow), nil)
	expect(t, "memory", s.Stats().SessionBytes, 3*sharePartitionBytes)
}

func TestALateFetchDoesNotBringADeletedQueueBack(t *testing.T) {
	s := startServer(t, inMemory)
	w := s.sharer("m", s.topic("t", 1))
	w.produce("t", 0, batchOf("a", "b"))
	w.fetch(1)
	w.beat(-1)
	expectCode(t, "deleting", ask(w.rawConn, &kmsg.DeleteGroupsRequest{Groups: []string{"q"}}).Groups[0].ErrorCode, nil)
	expectCode(t, "fetching", ask(w.rawConn, w.request(1)).Topics[0].Partitions[0].ErrorCode, kerr.UnknownTopicOrPartition)
	expect(t, "groups", len(ask(w.rawConn, &kmsg.ListGroupsRequest{}).Groups), 0)
	w.beat(0)
	expect(t, "in the new queue", w.fetch(1), []leasedRecord{{0, 0, 1}})
}

func TestAcknowledgementsAndCountsOutlastARestart(t *testing.T) {
	s := startServer(t, inMemory)
	w := s.sharer("m", s.topic("t", 1))
	w.produce("t", 0, batchOf("accepted", "rejected", "released", "held"))
	w.fetch(4)
	for offset, action := range []queue.Action{queue.Accept, queue.Reject, queue.Release} {
		expectCode(t, "settling", w.settle(int64(offset), action), nil)
	}
	s.restart()
	expect(t, "afterwards", s.sharer("n", w.topic).fetch(4), []leasedRecord{{0, 2, 2}, {0, 3, 2}})
}

func TestARecordThatCrashesMembersTakesNoOtherWithIt(t *testing.T) {
	s := startServer(t, inMemory)
	topic := s.topic("t", 1)
	s.dial().produce("t", 0, batchOf("before", "poison", "after"))
	for range 4 {
		w := s.sharer("m", topic)
		expect(t, "records in a batch", len(w.fetch(10)), 3)
		expect(t, "crashing", w.Close(), nil)
	}
	w := s.sharer("m", topic)
	for offset := range int64(3) {
		expect(t, "a last attempt", w.fetch(10), []leasedRecord{{0, offset, 5}})
	}
}

func TestKafkaMembersKeepOrderByKeyAndWaitOutTheBackoff(t *testing.T) {
	withSimulatedServer(t, func(s *testServer, _ *memfs.FS) {
		s.setShare("share.ordering", "key")
		s.setShare("share.retry.backoff.ms", "3000")
		w := s.sharerOn(s.pipe("").rawConn, "m", s.topic("t", 1))
		keyed := func(key string) record.Record { return record.Record{Time: time.Now(), Key: []byte(key)} }
		w.produce("t", 0, batch.Build(nil, []record.Record{keyed("a"), keyed("a"), keyed("b")}, batch.Options{}))
		expect(s.t, "the first of each key", w.fetch(3), []leasedRecord{{0, 0, 1}, {0, 2, 1}})
		expectCode(s.t, "releasing", w.settle(0, queue.Release), nil)
		released := time.Now()
		expect(s.t, "the retry", w.fetch(3), []leasedRecord{{0, 0, 2}})
		expect(s.t, "its wait", time.Since(released).Round(time.Second), 3*time.Second)
		expectCode(s.t, "accepting", w.settle(0, queue.Accept), nil)
		expect(s.t, "the next of its key", w.fetch(3), []leasedRecord{{0, 1, 1}})
	})
}

func TestAShareConsumerIsHeldToItsQuota(t *testing.T) {
	withSimulatedServer(t, func(s *testServer, _ *memfs.FS) {
		c := s.pipe("greedy")
		w := s.sharerOn(c.rawConn, "m", s.topic("t", 1))
		for range 300 {
			w.produce("t", 0, batchOf(strings.Repeat("x", 1000)))
		}
		s.setQuota(greedyID, quota.Fetch, 10_000)
		var throttled int32
		expectNear(s.t, "the rate", rates(func() int {
			resp := c.ask(w.request(500)).(*kmsg.ShareFetchResponse)
			throttled = resp.ThrottleMillis
			return len(resp.Topics[0].Partitions[0].Records)
		})[0], 10_000, 0.2)
		expectNear(s.t, "the throttle time", float64(throttled), 1000, 0.2)
	})
}

func TestAMemberThatLosesItsTopicGetsAndSettlesNothing(t *testing.T) {
	s := startServer(t, inMemory, func(o *testOptions) { o.broker.Auth, o.kafka.RequireLogin = true, true })
	_, _, err := s.broker.PutUser(t.Context(), "ann", "right", new(false))
	expect(t, "making a user", err, nil)
	allow := func(op acl.Operation, on acl.Resource) acl.Rule {
		return acl.Rule{User: "ann", Host: "*", Op: op, Type: on.Type, Name: on.Name}
	}
	reading := allow(acl.Read, acl.Topic("t"))
	rules := []acl.Rule{reading, allow(acl.Write, acl.Topic("t")), allow(acl.Read, acl.Group("q")), allow(acl.Delete, acl.Group("q"))}
	expect(t, "granting", s.broker.AddACLs(t.Context(), rules), nil)
	c := s.dial()
	ask(c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	expectCode(t, "login", ask(c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00ann\x00right")}).ErrorCode, nil)
	w := s.sharerOn(c, "m", s.topic("t", 1))
	w.produce("t", 0, batchOf("a", "b"))
	w.fetch(1)
	need(s.broker.RemoveACLs(t.Context(), func(r acl.Rule) bool { return r == reading }, false))

	expectCode(t, "settling", w.settle(0, queue.Accept), kerr.TopicAuthorizationFailed)
	got := ask(c, w.request(1)).Topics[0].Partitions[0]
	expectCode(t, "fetching", got.ErrorCode, kerr.TopicAuthorizationFailed)
	expect(t, "bytes fetched", len(got.Records), 0)
	w.beat(-1)
	deleted := ask(c, &kmsg.DeleteShareGroupOffsetsRequest{GroupID: "q", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "t"}}})
	expectCode(t, "deleting its offsets", deleted.Topics[0].ErrorCode, kerr.TopicAuthorizationFailed)
}

// FuzzAcks holds parseAcks and unacknowledged to a model that goes offset by offset.
func FuzzAcks(f *testing.F) {
	f.Add([]byte{0, 3, 1, 1, 2, 2, 3, 1, 2, 4}, uint8(1), uint8(9))
	f.Fuzz(func(t *testing.T, data []byte, from, length uint8) {
		var batches []ackBatch
		for at := int64(0); len(data) >= 3; {
			b := ackBatch{FirstOffset: at + int64(int8(data[0]))}
			b.LastOffset = b.FirstOffset + int64(int8(data[1]))
			types := data[3:min(len(data), 3+int(data[2]))]
			for _, kind := range types {
				b.AcknowledgeTypes = append(b.AcknowledgeTypes, int8(kind))
			}
			batches, at, data = append(batches, b), b.LastOffset, data[3+len(types):]
		}
		acks, err := parseAcks(batches, true, 100)
		if err != nil {
			return
		}
		want, got := map[int64]queue.Action{}, map[int64]queue.Action{}
		for _, b := range batches {
			for offset := b.FirstOffset; offset <= b.LastOffset; offset++ {
				want[offset] = queue.Action(b.AcknowledgeTypes[int(offset-b.FirstOffset)%len(b.AcknowledgeTypes)])
			}
		}
		for _, a := range acks {
			for offset := a.From; offset < a.To; offset++ {
				got[offset] = a.Action
			}
		}
		expect(t, "actions", got, want)

		middle, end := int64(from)+int64(length)/2, int64(from)+int64(length)
		var left, wantLeft []int64
		for _, r := range unacknowledged([]queue.Range{{From: int64(from), To: middle}, {From: middle, To: end}}, acks) {
			for offset := r.From; offset < r.To; offset++ {
				left = append(left, offset)
			}
		}
		for offset := int64(from); offset < end; offset++ {
			if _, acked := want[offset]; !acked {
				wantLeft = append(wantLeft, offset)
			}
		}
		expect(t, "offsets left", left, wantLeft)
	})
}
