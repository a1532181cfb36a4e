package kafka

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestTooNewApiVersionsKeepsTheConnection(t *testing.T) {
	c := startServer(t).dial()
	c.send(&kmsg.ApiVersionsRequest{Version: 99})
	old := kmsg.NewPtrApiVersionsResponse()
	c.receive(old)
	expectCode(t, "too new", old.ErrorCode, kerr.UnsupportedVersion)
	resp := ask(c, &kmsg.ApiVersionsRequest{Version: old.ApiKeys[0].MaxVersion, ClientSoftwareName: "test", ClientSoftwareVersion: "1"})
	expect(t, "Produce is advertised from v0", resp.ApiKeys[0], kmsg.ApiVersionsResponseApiKey{MaxVersion: 13})
}

func TestBadFramesCloseOnlyTheirConnection(t *testing.T) {
	s := startServer(t)
	s.topic("a", 1)
	good := s.dial()
	sized := func(req kmsg.Request, size int) []byte {
		frame := new(rawConn).frame(req)
		binary.BigEndian.PutUint32(frame, uint32(size))
		return frame
	}
	produce := produceRequest("a", 0, batchOf("x"))
	whole := len(new(rawConn).frame(produce)) - sizeBytes
	bad := map[string][]byte{
		"HTTP":                          []byte("GET / HTTP/1.1\r\n\r\n"),
		"a negative size":               sized(produce, -1),
		"too small":                     sized(produce, 4),
		"too large":                     sized(produce, 100<<20+1),
		"over its API's cap":            sized(metadataRequest(1), frameMedium+1),
		"only a size that is negative":  sized(produce, -1)[:sizeBytes],
		"only a size that is too small": sized(produce, headerBytesMin-1)[:sizeBytes],
		"only a size that is too large": sized(produce, 100<<20+1)[:sizeBytes],
		"only a size and a key":         sized(metadataRequest(1), frameMedium+1)[:sizeBytes+2],
		"cut short":                     sized(produce, whole-1),
		"an old version":                new(rawConn).frame(&kmsg.ProduceRequest{Version: 2}),
		"a new version":                 new(rawConn).frame(&kmsg.FetchRequest{Version: 19}),
		"an unknown request":            new(rawConn).frame(&kmsg.VoteRequest{}),
	}
	for name, frame := range bad {
		t.Log(name)
		c := s.dial()
		need(c.Write(frame))
		c.expectClosed()
	}
	expect(t, "the first offset", good.produce("a", 0, batchOf("x")).BaseOffset, 0)
	eventually(t, "each is counted", func() bool { return s.Stats().Dropped == uint64(len(bad)) })
}

func TestRequestsMayArriveAByteAtATime(t *testing.T) {
	s := startServer(t)
	s.topic("a", 1)
	server, client := net.Pipe()
	s.admit(server, "PLAINTEXT")
	c, req := rawOver(t, client), produceRequest("a", 0, batchOf("x"))
	for _, b := range c.frame(req) {
		need(c.Write([]byte{b}))
	}
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	c.receive(resp)
	expectCode(t, "produce", resp.Topics[0].Partitions[0].ErrorCode, nil)
}

func TestConnectionLimit(t *testing.T) {
	s := startServer(t, func(o *testOptions) { o.kafka.ConnectionsMax = 1 })
	first := s.dial()
	ask(first, metadataRequest(1))
	s.dial().expectClosed()
	first.Close()
	eventually(t, "there is room", func() bool { return s.Stats().Connections == 0 })
	ask(s.dial(), metadataRequest(1))
	expect(t, "refused", s.Stats().Refused, 1)
}

func TestSilentConnectionsAreClosed(t *testing.T) {
	startServer(t, func(o *testOptions) { o.kafka.IdleTimeout = 20 * time.Millisecond }).dial().expectClosed()

	s := startServer(t, func(o *testOptions) { o.kafka.StallTimeout = 20 * time.Millisecond })
	for _, size := range []int{10, 2 * sharedBufferBytes} {
		c := s.dial()
		frame := c.frame(produceRequest("a", 0, make([]byte, size)))
		need(c.Write(frame[:len(frame)-1]))
		c.expectClosed()
	}
	startServer(t, func(o *testOptions) { o.kafka.StallTimeout, o.kafka.RequireLogin = 20*time.Millisecond, true }).dial().expectClosed()
}

func TestOnlyApiVersionsComesBeforeLogin(t *testing.T) {
	s := startServer(t, func(o *testOptions) { o.kafka.RequireLogin = true })
	c := s.dial()
	expectCode(t, "ApiVersions", ask(c, &kmsg.ApiVersionsRequest{}).ErrorCode, nil)
	c.send(metadataRequest(1))
	c.expectClosed()
	c = s.dial()
	c.send(&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("x", frameBeforeLogin)})
	c.expectClosed()
}

func TestWaitingConnectionsHoldNoBuffers(t *testing.T) {
	s := startServer(t)
	req := fetchRequest(s.topic("a", 1), 0)
	req.MaxWaitMillis = 600_000
	for range 20 {
		ask(s.dial(), metadataRequest(1))
		s.dial().send(req)
	}
	eventually(t, "no memory is in use", func() bool { return s.parked() == 20 && s.Stats().RequestBytes == 0 })
}

func TestSlowSenderGivesUpMemoryThatOthersNeed(t *testing.T) {
	s := startServer(t, func(o *testOptions) { o.kafka.InFlightBytesMax, o.kafka.StallTimeout = 512<<10, time.Hour })
	s.topic("a", 1)
	large := batchOf(strings.Repeat("x", 400<<10))
	slow, other := s.dial(), s.dial()
	need(slow.Write(slow.frame(produceRequest("a", 0, large))[:100]))
	eventually(t, "it holds the budget", func() bool { return s.budget.Used() > 0 })
	expectCode(t, "a small request", other.produce("a", 0, batchOf("x")).ErrorCode, nil)
	expectCode(t, "a large request", other.produce("a", 0, large).ErrorCode, nil)
	slow.expectClosed()
}

// Its replies are large and its socket buffer small, so the server's writes soon block.
func TestClientThatDoesNotReadHoldsUpNobody(t *testing.T) {
	s := startServer(t)
	s.topic("a", 1)
	deaf := s.dial()
	_ = deaf.Conn.(*net.TCPConn).SetReadBuffer(1)
	req := produceRequest("a", 0, batchOf("x"))
	req.Topics = append(req.Topics, produceRequest("missing", 0, nil).Topics[0])
	req.Topics[1].Partitions = slices.Repeat(req.Topics[1].Partitions, 20_000)
	frame := deaf.frame(req)
	go func() {
		for err := error(nil); err == nil; {
			_, err = deaf.Write(frame)
		}
	}()
	other, last := s.dial(), uint64(0)
	eventually(t, "the server has stopped reading from it", func() bool {
		time.Sleep(50 * time.Millisecond)
		before := last
		last = s.Stats().Requests["Produce"]
		return last > 1 && last == before
	})
	for range 10 {
		expectCode(t, "another client's write", other.produce("a", 0, batchOf("y")).ErrorCode, nil)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_ = s.Shutdown(ctx) // It cuts the connection if that is still stuck.
	eventually(t, "every connection has ended", func() bool { return s.Stats().Connections == 0 })
}

func TestLongPollGivesUpMemoryThatOthersNeed(t *testing.T) {
	s := startServer(t)
	poll := fetchRequest(s.topic("a", 1), 0)
	poll.MaxWaitMillis, poll.Topics[0].Partitions = 600_000, slices.Repeat(poll.Topics[0].Partitions, 1000)
	s.decoded = budget.New(1000)
	greedy := s.dial()
	greedy.send(poll)
	eventually(t, "the fetch waits", func() bool { return s.parked() == 1 && s.decoded.Used() > 0 })
	large := metadataRequest(4, slices.Repeat([]string{"a"}, decodedFreeBytes)...)
	expect(t, "another large request", len(ask(s.dial(), large).Topics), 1)
	greedy.receive(poll.ResponseKind())
}

func TestClientThatStopsReadingIsDropped(t *testing.T) {
	s := startServer(t, func(o *testOptions) { o.kafka.StallTimeout = 20 * time.Millisecond })
	server, client := net.Pipe()
	s.admit(server, "PLAINTEXT")
	rawOver(t, client).send(metadataRequest(1))
	eventually(t, "it is dropped", func() bool { return s.Stats().Dropped == 1 })
}

func TestUnreadRepliesAreBoundedAndGiveWay(t *testing.T) {
	const limit, partitions = 64 << 10, 100
	s := startServer(t, func(o *testOptions) { o.kafka.InFlightBytesMax, o.kafka.StallTimeout = 4*limit, time.Hour })
	for i := range 20 {
		s.topic(strings.Repeat("a", 1+i), partitions)
	}
	all := &kmsg.MetadataRequest{Version: 7}
	server, client := net.Pipe()
	s.admit(server, "PLAINTEXT")
	rawOver(t, client).send(all)
	eventually(t, "its reply is counted", func() bool { return s.Stats().ReplyBytes > limit/2 })

	other := s.dial()
	other.send(all)
	eventually(t, "the next waits", func() bool { return s.unread.Contended() || s.Stats().Dropped > 0 })
	expect(t, "a small reply", len(ask(s.dial(), metadataRequest(7, "a")).Topics[0].Partitions), partitions)
	expect(t, "within the limit", s.Stats().ReplyBytes <= limit, true)
	resp := all.ResponseKind().(*kmsg.MetadataResponse)
	other.receive(resp)
	expect(t, "the topics in the reply that waited", len(resp.Topics), 20)
	eventually(t, "the first is dropped, and all is free", func() bool { return s.Stats().Dropped == 1 && s.Stats().ReplyBytes == 0 })
}

func TestShutdownAnswersWhatItAccepted(t *testing.T) {
	s := startServer(t)
	poll := fetchRequest(s.topic("idle", 1), 0)
	poll.MaxWaitMillis = 600_000
	s.topic("a", 1)
	idle, reader, writer := s.dial(), s.dial(), s.dial()
	reader.send(poll)
	eventually(t, "the fetch waits", func() bool { return s.parked() == 1 })
	req := produceRequest("a", 0, batchOf("x"))
	writer.send(slices.Repeat([]kmsg.Request{req}, 50)...)
	eventually(t, "the writes are read", func() bool { return s.Stats().Requests["Produce"] == 50 })
	s.restart()

	reader.receive(poll.ResponseKind())
	for range 50 {
		writer.receive(req.ResponseKind())
	}
	for _, c := range []*rawConn{idle, reader, writer} {
		c.expectClosed()
	}
	expect(t, "the end", s.dial().offset("a", timestampLatest).Offset, 50)
}

func TestShutdownDoesNotWaitForAStuckDisk(t *testing.T) {
	disk := memfs.New()
	s := startServer(t, func(o *testOptions) { o.broker.FS, o.broker.Dir = disk, "data" })
	s.topic("a", 1)
	unstick := make(chan struct{})
	defer close(unstick)
	disk.SetHook(func(memfs.Step) error { <-unstick; return nil })
	c := s.dial()
	c.send(produceRequest("a", 0, batchOf("x")))
	eventually(t, "the write is read", func() bool { return s.Stats().Requests["Produce"] == 1 })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expect(t, "Shutdown", s.Shutdown(ctx), context.Canceled)
	c.expectClosed()
}
