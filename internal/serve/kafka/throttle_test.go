package kafka

import (
	"context"
	"net"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/quota"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// withSimulatedServer runs a story on a simulated clock, in which only sleeps take time.
func withSimulatedServer(t *testing.T, story func(*testServer, *memfs.FS)) {
	// A pooled fetch has channels, which cannot cross the edge of a bubble. Two collections empty a pool.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		b := need(brokertest.Open(brokertest.Config{Dir: "data", FS: disk}))
		s := &testServer{t: t, node: b.Node, Server: NewServer(b.Broker, Config{})}
		defer s.stop()
		story(s, disk)
	})
}

// namedConn is a connection in memory, whose requests have a client ID.
type namedConn struct {
	*rawConn
	id string
}

func (s *testServer) pipe(id string) *namedConn {
	server, client := net.Pipe()
	s.admit(server, "PLAINTEXT")
	return &namedConn{&rawConn{Conn: client, t: s.t}, id}
}

// ask ignores the reply's throttle time, as a greedy client would.
func (c *namedConn) ask(req kmsg.Request) kmsg.Response {
	c.sent++
	need(c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.id)).AppendRequest(nil, req, c.sent)))
	resp := req.ResponseKind()
	c.receive(resp)
	return resp
}

func (s *testServer) setQuota(entity quota.Entity, kind quota.Kind, value float64) {
	expect(s.t, "set a quota", s.broker.AlterQuotas(context.Background(), []quota.Change{{Entity: entity, Values: map[quota.Kind]float64{kind: value}}}, false), nil)
}

var greedyID = quota.Entity{Client: quota.Name{Text: "greedy"}}

// rates repeats each step side by side, 50 times a second at most, and returns what each achieved in a second.
func rates(steps ...func() int) []float64 {
	const span = 20 * time.Second
	rates, end := make([]float64, len(steps)), time.Now().Add(span)
	var clients sync.WaitGroup
	for i, step := range steps {
		clients.Go(func() {
			for n := step(); time.Now().Before(end); n = step() {
				rates[i] += float64(n) / span.Seconds()
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	clients.Wait()
	return rates
}

func expectNear(t testing.TB, what string, got, want, share float64) {
	t.Helper()
	if t.Logf("%s: %.0f for %.0f", what, got, want); got < want*(1-share) || got > want*(1+share) {
		t.Errorf("%s is not within %v%%", what, 100*share)
	}
}

func TestAProducerIsHeldToItsQuotaAndAnotherIsNot(t *testing.T) {
	withSimulatedServer(t, func(s *testServer, _ *memfs.FS) {
		s.topic("a", 1)
		records := batchOf(strings.Repeat("x", 4000))
		produce := func(c *namedConn) int {
			expectCode(s.t, "produce", c.ask(produceRequest("a", 0, records)).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode, nil)
			return len(records)
		}
		first, second, other := s.pipe("greedy"), s.pipe("greedy"), s.pipe("other")
		alone := rates(func() int { return produce(other) })[0]

		s.setQuota(greedyID, quota.Produce, 20_000)
		got := rates(func() int { return produce(other) }, func() int { return produce(first) }, func() int { return produce(second) })
		expectNear(s.t, "the other's rate", got[0], alone, 0.001)
		expectNear(s.t, "two connections' rate", got[1]+got[2], 20_000, 0.2)

		s.setQuota(quota.Entity{User: quota.Name{Text: quota.Anonymous}}, quota.Produce, 30_000)
		ids := 0
		expectNear(s.t, "the rate with a new connection and ID for each request", rates(func() int {
			ids++
			c := s.pipe(strconv.Itoa(ids) + strings.Repeat("x", 3000*(ids%2)))
			defer c.Close()
			return produce(c) + len(c.id)
		})[0], 30_000, 0.2)
	})
}

func TestAConsumerIsHeldToItsQuotaAndAnotherIsNot(t *testing.T) {
	withSimulatedServer(t, func(s *testServer, _ *memfs.FS) {
		all := fetchRequest(s.topic("a", 1), 0)
		greedy, other := s.pipe("greedy"), s.pipe("other")
		for range 100 {
			other.ask(produceRequest("a", 0, batchOf(strings.Repeat("x", 1000))))
		}
		fetch := func(c *namedConn) func() int {
			return func() int { return len(c.ask(all).(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches) }
		}
		alone := rates(fetch(other))[0]
		s.setQuota(greedyID, quota.Fetch, 10_000)
		got := rates(fetch(other), fetch(greedy))
		expectNear(s.t, "the other's rate", got[0], alone, 0.001)
		expectNear(s.t, "the rate", got[1], 10_000, 0.2)
		millis, _ := greedy.ask(all).(*kmsg.FetchResponse).Throttle()
		expectNear(s.t, "the throttle time", float64(millis), 1000, 0.2)
	})
}

func TestRequestTimeIsHeldToItsQuotaAndLongPollsAreFree(t *testing.T) {
	withSimulatedServer(t, func(s *testServer, disk *memfs.FS) {
		poll := fetchRequest(s.topic("a", 1), 0)
		poll.MaxWaitMillis = 5000
		s.setQuota(greedyID, quota.Request, 5)
		c := s.pipe("greedy")
		expect(s.t, "a long poll's throttle time", c.ask(poll).(*kmsg.FetchResponse).ThrottleMillis, 0)

		disk.SetHook(func(step memfs.Step) error {
			if strings.Contains(step.Path, "journal") {
				time.Sleep(10 * time.Millisecond)
			}
			return nil
		})
		defer disk.SetHook(nil)
		commit := &kmsg.OffsetCommitRequest{Version: 8, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: "a", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{}}},
		}}
		other := s.pipe("other")
		other.ask(commit)
		began := time.Now()
		other.ask(commit)
		cost, throttled := int(time.Since(began).Microseconds()), int32(0)
		expectNear(s.t, "microseconds a second", rates(func() int {
			throttled = c.ask(commit).(*kmsg.OffsetCommitResponse).ThrottleMillis
			return cost
		})[0], 50_000, 0.2)
		expect(s.t, "the reply has a throttle time", throttled > 0, true)
	})
}

func TestAReplyComesAtOnceAndThePauseAfterIt(t *testing.T) {
	withSimulatedServer(t, func(s *testServer, _ *memfs.FS) {
		s.topic("a", 1)
		s.setQuota(greedyID, quota.Produce, 1000)
		c, large, began := s.pipe("greedy"), produceRequest("a", 0, batchOf(strings.Repeat("x", 100_000))), time.Now()
		told := time.Duration(c.ask(large).(*kmsg.ProduceResponse).ThrottleMillis) * time.Millisecond
		expect(s.t, "the reply's delay in seconds", time.Since(began).Round(time.Second), 0)
		expect(s.t, "the throttle time", told.Round(time.Second), 99*time.Second)
		c.ask(metadataRequest(1))
		expect(s.t, "the pause", time.Since(began).Round(time.Second), 99*time.Second)
		expect(s.t, "throttles", s.broker.QuotaStats().Throttles[quota.Produce], 1)

		c.ask(large)
		began = time.Now()
		time.AfterFunc(time.Second, func() { s.setQuota(greedyID, quota.Produce, 0) })
		expect(s.t, "the throttle time with no quota", c.ask(large).(*kmsg.ProduceResponse).ThrottleMillis, 0)
		expect(s.t, "a pause whose quota is removed", time.Since(began).Round(time.Second), time.Second)

		s.setQuota(greedyID, quota.Produce, 1)
		c.ask(large)
		need(c.Write(c.frame(large)[:prefixBytes]))
		synctest.Wait()
		expect(s.t, "paused connections", s.parked(), 1) // Stopping the server must end the pause.
	})
}

func TestQuotasThatAreNotEnforcedAreRefusedAndOthersLast(t *testing.T) {
	s := startServer(t)
	entry := func(entityType, name, key string) kmsg.AlterClientQuotasRequestEntry {
		return kmsg.AlterClientQuotasRequestEntry{
			Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: entityType, Name: &name}},
			Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "consumer_byte_rate", Value: 7}, {Key: key, Value: 5}},
		}
	}
	results := ask(s.dial(), &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{
		entry("user", "a", "producer_byte_rate"),
		entry("user", "b", "controller_mutation_rate"),
		entry("ip", "127.0.0.1", "connection_creation_rate"),
		entry("user", strings.Repeat("x", quota.NameBytesMax+1), "producer_byte_rate"),
		entry("user", "twice", "producer_byte_rate"),
		entry("user", "twice", "request_percentage"),
	}}).Entries
	expectCode(t, "a good entry", results[0].ErrorCode, nil)
	for _, result := range results[1:] {
		expectCode(t, "a bad entry", result.ErrorCode, kerr.InvalidRequest)
	}
	s.restart()
	expect(t, "what is stored", s.broker.View().Quotas, quota.Table{{Entity: quota.Entity{User: quota.Name{Text: "a"}}, Rates: quota.Rates{5, 7}}})
}
