package kafka

import (
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// fill stores batches of many sizes, so that a reply mixes files with memory.
func fill(c *rawConn, topic string, partitions int32) [][]string {
	values := make([][]string, partitions)
	for index := range partitions {
		for i := range 3 * index {
			value := strings.Repeat(string('a'+i), 3<<(2*i))
			expectCode(c.t, "produce", c.produce(topic, index, batchOf(value)).ErrorCode, nil)
			values[index] = append(values[index], value)
		}
	}
	return values
}

func checkEveryFetchVersion(t *testing.T, c *rawConn, topic *meta.Topic, want [][]string) {
	for version := int16(4); version <= 18; version++ {
		req := fetchRequest(topic, make([]int64, len(want)+1)...)
		req.Version, req.IsolationLevel = version, int8(version%2)
		got := ask(c, req).Topics[0].Partitions
		for i, values := range want {
			if !slices.Equal(valuesIn(t, got[i]), values) {
				t.Fatalf("v%d gave other records for partition %d", version, i)
			}
			expect(t, "ends", []int64{got[i].HighWatermark, got[i].LastStableOffset}, []int64{int64(len(values)), int64(len(values))})
			expect(t, "null records", got[i].RecordBatches == nil, false)
		}
		expectCode(t, "no such partition", got[len(want)].ErrorCode, kerr.UnknownTopicOrPartition)
	}
}

// receive compares each reply with kmsg's encoding of it.
func TestFetchAtEveryVersion(t *testing.T) {
	for name, option := range map[string]func(*testOptions){
		"sendfile":        func(*testOptions) {},
		"files in memory": func(o *testOptions) { o.broker.FS, o.broker.Dir = memfs.New(), "data" },
	} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t, option)
			topic := s.topic("a", 4)
			want := fill(s.dial(), "a", 4)
			checkEveryFetchVersion(t, s.dial(), topic, want)
			s.restart() // Now nothing is left in the segments' buffers.
			checkEveryFetchVersion(t, s.dial(), topic, want)
		})
	}
}

func TestProduceAndFetchOverTLS(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	s := startServer(t, func(o *testOptions) {
		o.listen = func(l net.Listener) net.Listener { return tls.NewListener(l, certified.TLS) }
	})
	dial := func() *rawConn {
		return rawOver(t, need(tls.Dial("tcp", s.addr, certified.Client().Transport.(*http.Transport).TLSClientConfig)))
	}
	topic := s.topic("a", 4)
	want := fill(dial(), "a", 4)
	s.restart()
	checkEveryFetchVersion(t, dial(), topic, want)
}

func TestFetchLimitsLetOnlyTheFirstBatchThroughWhole(t *testing.T) {
	s := startServer(t)
	topic, c := s.topic("a", 3), s.dial()
	for _, index := range []int32{1, 1, 2} {
		c.produce("a", index, batchOf("x", "y"))
	}
	counts := func(total, each int) (got []int) {
		req := fetchRequest(topic, 0, 0, 0)
		req.MaxBytes = int32(total)
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].PartitionMaxBytes = int32(each)
		}
		for _, p := range ask(c, req).Topics[0].Partitions {
			got = append(got, len(valuesIn(t, p)))
		}
		return got
	}
	size := len(batchOf("x", "y"))
	expect(t, "no room in the reply", counts(1, 1000), []int{0, 2, 0})
	expect(t, "no room for a partition", counts(1000, 1), []int{0, 2, 0})
	expect(t, "negative limits", counts(-1, -1), []int{0, 2, 0})
	expect(t, "one batch for each", counts(1000, size), []int{0, 2, 2})
	expect(t, "two batches in all", counts(2*size, 1000), []int{0, 4, 0})
}

func TestFetchWaitsForMinBytes(t *testing.T) {
	s := startServer(t)
	topic, reader, writer := s.topic("a", 1), s.dial(), s.dial()
	req := fetchRequest(topic, 0)
	req.MaxWaitMillis = 50
	began := time.Now()
	expect(t, "records", len(reader.fetch(req).RecordBatches), 0)
	if waited := time.Since(began); waited < 50*time.Millisecond {
		t.Fatalf("an empty fetch returned after %v", waited)
	}

	req.MaxWaitMillis, req.MinBytes = 600_000, int32(3*len(batchOf("x")))
	reader.send(req)
	for range 3 {
		writer.produce("a", 0, batchOf("x"))
	}
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	reader.receive(resp)
	expect(t, "values", valuesIn(t, resp.Topics[0].Partitions[0]), []string{"x", "x", "x"})
}

// parked counts the connections that are in a request which waits.
func (s *testServer) parked() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.mu.Lock()
		if c.parked {
			n++
		}
		c.mu.Unlock()
	}
	return n
}

func TestDeletingATopicEndsItsLongPolls(t *testing.T) {
	s := startServer(t)
	topic, c := s.topic("a", 1), s.dial()
	req := fetchRequest(topic, 0)
	req.Version, req.MaxWaitMillis = 13, 600_000
	c.send(req)
	eventually(t, "the fetch waits", func() bool { return s.parked() == 1 })
	expect(t, "delete", s.broker.DeleteTopic(t.Context(), topic), nil)
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	c.receive(resp)
	if code := resp.Topics[0].Partitions[0].ErrorCode; !kerr.IsRetriable(kerr.ErrorForCode(code)) {
		t.Fatalf("the fetch ended with code %d", code)
	}
	s.topic("a", 1)
	expectCode(t, "the old ID", c.fetch(req).ErrorCode, kerr.UnknownTopicID)
}

func TestFetchRefusals(t *testing.T) {
	s := startServer(t)
	topic, c := s.topic("a", 1), s.dial()
	c.produce("a", 0, batchOf("x"))
	epoch := c.offset("a", timestampLatest).LeaderEpoch
	for believed, want := range map[int32]error{epoch - 1: kerr.FencedLeaderEpoch, epoch: nil, epoch + 1: kerr.UnknownLeaderEpoch} {
		req := fetchRequest(topic, 0)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = believed
		expectCode(t, "epoch", c.fetch(req).ErrorCode, want)
	}
	for offset, want := range map[int64]error{-1: kerr.OffsetOutOfRange, 1: nil, 2: kerr.OffsetOutOfRange} {
		expectCode(t, fmt.Sprint("offset ", offset), c.fetch(fetchRequest(topic, offset)).ErrorCode, want)
	}
	req := fetchRequest(topic, 0)
	req.SessionID, req.SessionEpoch = 5, 1
	expectCode(t, "a session", ask(c, req).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestOffsetsByTimeAndAfterDeleteRecords(t *testing.T) {
	s := startServer(t)
	topic, c := s.topic("a", 1), s.dial()
	check := func(timestamp, offset, found int64) {
		t.Helper()
		got := c.offset("a", timestamp)
		expect(t, fmt.Sprint("at ", timestamp), []int64{int64(got.ErrorCode), got.Offset, got.Timestamp}, []int64{0, offset, found})
	}
	truncate := func(name string, before int64) kmsg.DeleteRecordsResponseTopicPartition {
		return ask(c, &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: before}}},
		}}).Topics[0].Partitions[0]
	}
	check(timestampMax, -1, -1)
	c.produce("a", 0, testBatch{values: []string{"a", "b", "c", "d"}, millis: []int64{1000, 3000, 5000, 4000}}.encode())
	check(0, 0, 1000)
	check(1001, 1, 3000)
	check(5001, -1, -1)
	check(math.MaxInt64, -1, -1)
	check(timestampMax, 2, 5000)
	check(timestampLatest, 4, -1)
	check(timestampLatestTiered, -1, -1)
	expectCode(t, "an unknown landmark", c.offset("a", -9).ErrorCode, kerr.UnsupportedVersion)

	expect(t, "log start", truncate("a", 2).LowWatermark, 2)
	check(0, 2, 5000)
	check(timestampEarliest, 2, -1)
	expectCode(t, "fetch the earliest", c.fetch(fetchRequest(topic, 2)).ErrorCode, nil)
	expectCode(t, "fetch below it", c.fetch(fetchRequest(topic, 1)).ErrorCode, kerr.OffsetOutOfRange)
	expectCode(t, "past the end", truncate("a", 5).ErrorCode, kerr.OffsetOutOfRange)
	expect(t, "to the high watermark", truncate("a", -1).LowWatermark, 4)
	s.topic("compacted", 1, "cleanup.policy", "compact")
	expectCode(t, "compacted", truncate("compacted", 0).ErrorCode, kerr.PolicyViolation)

	epoch := c.offset("a", timestampLatest).LeaderEpoch
	end := ask(c, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: "a", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: epoch, LeaderEpoch: epoch}}},
	}}).Topics[0].Partitions[0]
	expect(t, "the epoch's end", []int64{int64(end.LeaderEpoch), end.EndOffset}, []int64{int64(epoch), 4})
}
