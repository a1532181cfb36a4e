package kafka

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func inMemory(o *testOptions) { o.broker.FS, o.broker.Dir = memfs.New(), "data" }

// testSession is a client's side of a fetch session on all of one topic.
type testSession struct {
	*rawConn
	topic     *meta.Topic
	version   int16
	id, epoch int32
}

// openSession returns once the session's partitions are idle, if they are empty.
func openSession(c *rawConn, topic *meta.Topic, version int16) *testSession {
	c.t.Helper()
	req := fetchRequest(topic, make([]int64, len(topic.Partitions))...)
	req.Version, req.SessionEpoch = version, firstEpoch
	s := &testSession{rawConn: c, topic: topic, version: version, id: ask(c, req).SessionID}
	if s.id != 0 {
		ask(c, s.next())
	}
	return s
}

// next returns the next request, which moves partitions to offsets, given in turn.
func (s *testSession) next(moves ...int) *kmsg.FetchRequest {
	s.epoch++
	req := fetchRequest(s.topic, make([]int64, len(moves)/2)...)
	req.Version, req.SessionID, req.SessionEpoch = s.version, s.id, s.epoch
	for i := range req.Topics[0].Partitions {
		p := &req.Topics[0].Partitions[i]
		p.Partition, p.FetchOffset = int32(moves[2*i]), int64(moves[2*i+1])
	}
	return req
}

// during makes a request wait, runs change, and describes the reply.
func (s *testSession) during(server *testServer, req *kmsg.FetchRequest, change func()) []string {
	req.MaxWaitMillis = 600_000
	s.send(req)
	eventually(s.t, "the fetch waits", func() bool { return server.parked() == 1 })
	change()
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	s.receive(resp)
	return describeFetch(s.t, resp)
}

func (s *testSession) poll(moves ...int) []string {
	return describeFetch(s.t, ask(s.rawConn, s.next(moves...)))
}

// describeFetch gives each partition's values or error, in order of text.
func describeFetch(t testing.TB, resp *kmsg.FetchResponse) (all []string) {
	t.Helper()
	expectCode(t, "the request", resp.ErrorCode, nil)
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				all = append(all, fmt.Sprint(p.Partition, " ", kerr.TypedErrorForCode(p.ErrorCode).Message))
			} else {
				all = append(all, fmt.Sprint(p.Partition, valuesIn(t, p)))
			}
		}
	}
	slices.Sort(all)
	return all
}

func TestARecordCostsTheSameAmongManyPartitions(t *testing.T) {
	const records = 20
	cost := func(partitions int32) (reads, bytes uint64) {
		s := startServer(t, inMemory)
		session, writer := openSession(s.dial(), s.topic("a", partitions), 18), s.dial()
		reads, bytes = s.counters.partitionsRead.Load(), s.Stats().BytesIn
		for i := range records {
			got := session.during(s, session.next(), func() { writer.produce("a", int32(i), batchOf("x")) })
			expect(t, "the reply", got, []string{fmt.Sprint(i, " [x]")})
			expect(t, "the next reply", session.poll(i, 1), nil)
		}
		return s.counters.partitionsRead.Load() - reads, s.Stats().BytesIn - bytes
	}
	fewReads, fewBytes := cost(records)
	manyReads, manyBytes := cost(100 * records)
	expect(t, "partitions read: one for the record, and one for the new offset", []uint64{fewReads, manyReads}, []uint64{2 * records, 2 * records})
	expect(t, "bytes of requests", manyBytes, fewBytes)
}

func TestAWakeUpWithoutASessionReadsOnlyWhatMoved(t *testing.T) {
	const partitions = 100
	s := startServer(t, inMemory)
	topic, reader, writer := s.topic("a", partitions), s.dial(), s.dial()
	req := fetchRequest(topic, make([]int64, partitions)...)
	req.MaxWaitMillis = 600_000
	reader.send(req)
	eventually(t, "each is read, watched and read again", func() bool { return s.counters.partitionsRead.Load() == 2*partitions })
	writer.produce("a", 0, batchOf("x"))
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	reader.receive(resp)
	expect(t, "partitions in the reply", len(resp.Topics[0].Partitions), partitions)
	expect(t, "values", valuesIn(t, resp.Topics[0].Partitions[0]), []string{"x"})
	if reads := s.counters.partitionsRead.Load(); reads > 2*partitions+1 {
		t.Fatalf("%d partitions were read", reads)
	}
}

func TestASessionServesItsPartitionsInTurn(t *testing.T) {
	s := startServer(t, inMemory)
	session, writer := openSession(s.dial(), s.topic("a", 3), 18), s.dial()
	for i := range int32(9) {
		writer.produce("a", i/3, batchOf("x"))
	}
	var order []int32
	for moves := []int(nil); len(order) < 9; {
		req := session.next(moves...)
		req.MaxBytes = 1
		for _, p := range ask(session.rawConn, req).Topics[0].Partitions {
			if len(p.RecordBatches) > 0 {
				moves, order = []int{int(p.Partition), len(order)/3 + 1}, append(order, p.Partition)
			}
		}
	}
	expect(t, "turns", order, []int32{0, 1, 2, 0, 1, 2, 0, 1, 2})
}

// A client that writes, seeks, adds and forgets at random is sent just the records past its offsets.
func TestASessionMissesNothing(t *testing.T) {
	const partitions = 6
	s, random := startServer(t, inMemory), rand.New(rand.NewPCG(1, 2))
	topic, writer := s.topic("a", partitions), s.dial()
	session := openSession(s.dial(), topic, 18)
	var logs [partitions][]string
	offsets := map[int]int{}
	for i := range partitions {
		offsets[i] = 0
	}
	for step := range 500 {
		var moves []int
		var forgotten []int32
		switch i := random.IntN(partitions); random.IntN(4) {
		case 0:
			logs[i] = append(logs[i], fmt.Sprint(step))
			writer.produce("a", int32(i), batchOf(fmt.Sprint(step)))
		case 1:
			if i > 0 { // Forgetting them all would end the session.
				delete(offsets, i)
				forgotten = []int32{int32(i)}
			}
		default:
			offsets[i] = max(0, len(logs[i])-random.IntN(2))
			moves = []int{i, offsets[i]}
		}
		req := session.next(moves...)
		req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: topic.ID, Partitions: forgotten}}
		got := slices.DeleteFunc(describeFetch(t, ask(session.rawConn, req)), func(p string) bool { return strings.HasSuffix(p, "[]") })
		var want []string
		for i, log := range logs {
			if offset, ok := offsets[i]; ok && offset < len(log) {
				want = append(want, fmt.Sprint(i, log[offset:]))
			}
		}
		expect(t, fmt.Sprint("step ", step), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func TestASessionOutlivesItsTopic(t *testing.T) {
	for version, want := range map[int16][]string{12: {"0 [new]"}, 13: {"0 UNKNOWN_TOPIC_ID"}} {
		s := startServer(t, inMemory)
		topic := s.topic("a", 1)
		session := openSession(s.dial(), topic, version)
		got := session.during(s, session.next(), func() { expect(t, "delete", s.broker.DeleteTopic(t.Context(), topic), nil) })
		if len(got) != 1 || got[0] == "0 []" {
			t.Fatalf("v%d said %q of a deleted topic", version, got)
		}
		s.topic("a", 1)
		session.poll()
		session.poll()
		s.dial().produce("a", 0, batchOf("new"))
		expect(t, fmt.Sprint("its namesake at v", version), session.poll(), want)
	}
}

func TestASessionFollowsChangesOfRights(t *testing.T) {
	s := startServer(t, inMemory, func(o *testOptions) { o.broker.Auth, o.kafka.RequireLogin = true, true })
	if _, _, err := s.broker.PutUser(t.Context(), "ann", "right", new(false)); err != nil {
		t.Fatal(err)
	}
	rule := func(op acl.Operation) acl.Rule {
		return acl.Rule{User: "ann", Host: "*", Op: op, Type: acl.Topic("a").Type, Name: "a"}
	}
	login := func() *rawConn {
		c := s.dial()
		ask(c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		expectCode(t, "login", ask(c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00ann\x00right")}).ErrorCode, nil)
		return c
	}
	grant := func() {
		expect(t, "grant", s.broker.AddACLs(t.Context(), []acl.Rule{rule(acl.Read), rule(acl.Write)}), nil)
	}
	revoke := func() {
		need(s.broker.RemoveACLs(t.Context(), func(r acl.Rule) bool { return r.Op == acl.Read }, false))
	}
	grant()
	session := openSession(login(), s.topic("a", 2), 18)
	denied := []string{"0 TOPIC_AUTHORIZATION_FAILED", "1 TOPIC_AUTHORIZATION_FAILED"}
	expect(t, "revoked while it waits", session.during(s, session.next(), revoke), denied)
	login().produce("a", 0, batchOf("x"))
	expect(t, "after a write", session.poll(), denied)
	grant()
	expect(t, "granted again", session.poll(), []string{"0 [x]", "1 []"})
	expect(t, "caught up", session.poll(0, 1), nil)
	revoke()
	expect(t, "revoked between requests", session.poll(), denied)
}

func TestSessionsKeepToTheirMemory(t *testing.T) {
	const each = sessionBytes + sessionTopicBytes + 10*sessionPartitionBytes
	s := startServer(t, inMemory, func(o *testOptions) { o.kafka.SessionBytesMax = 4 * each })
	topic := s.topic("a", 10)
	var sessions []*testSession
	for range 4 {
		sessions = append(sessions, openSession(s.dial(), topic, 18))
		expect(t, "a second on one connection", openSession(sessions[len(sessions)-1].rawConn, topic, 18).id, 0)
	}
	expect(t, "memory", s.Stats().SessionBytes, 4*each)

	req := fetchRequest(topic, 0)
	req.SessionEpoch = firstEpoch
	resp := ask(s.dial(), req)
	expect(t, "the session of one more", resp.SessionID, 0)
	expect(t, "its reply", describeFetch(t, resp), []string{"0 []"})

	expectCode(t, "one that grows", ask(sessions[0].rawConn, sessions[0].next(10, 0)).ErrorCode, kerr.FetchSessionIDNotFound)
	expectCode(t, "on another connection", ask(sessions[0].rawConn, sessions[1].next()).ErrorCode, kerr.FetchSessionIDNotFound)
	expect(t, "the others", sessions[2].poll(), nil)
	for _, session := range sessions {
		session.Close()
	}
	eventually(t, "the memory is free", func() bool { return s.Stats().SessionBytes == 0 })
}

func TestAConnectionDropsItsLeastRecentlyUsedSession(t *testing.T) {
	s := startServer(t, inMemory)
	topic, c := s.topic("a", 1), s.dial()
	first, second := openSession(c, topic, 18), openSession(c, topic, 18)
	for range connectionSessionsMax - 1 {
		first.poll()
		openSession(c, topic, 18)
	}
	first.poll()
	expectCode(t, "the second", ask(c, second.next()).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestASessionsEpochWrapsToOne(t *testing.T) {
	s := fetchSession{epoch: math.MaxInt32}
	s.update(kmsg.NewPtrFetchRequest())
	expect(t, "epoch", s.epoch, 1)
}
