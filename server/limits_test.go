package server_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

func gaugeOf(srv *server.Server, name string) (value float64) {
	_, metrics := httpGet(srv.URL() + "/metrics")
	_, text, _ := strings.Cut(metrics, "\noncelog_"+name+" ")
	must(fmt.Sscan(text, &value))
	return value
}

func dialHTTP(t *testing.T, srv *server.Server, sent string) net.Conn {
	conn := must(net.Dial("tcp", srv.HTTPAddr()))
	t.Cleanup(func() { conn.Close() })
	check(conn.SetDeadline(time.Now().Add(time.Minute)))
	_, _ = io.WriteString(conn, sent) // The server may have hung up already.
	return conn
}

func TestHTTPConnectionsAreLimited(t *testing.T) {
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"max.connections": "2"}))
	answered := func() bool {
		answer, _ := io.ReadAll(dialHTTP(t, srv, "GET /healthz HTTP/1.0\r\n\r\n"))
		return len(answer) > 0
	}
	first, second := dialHTTP(t, srv, ""), dialHTTP(t, srv, "")
	defer second.Close()
	if answered() {
		t.Fatal("a third connection was served")
	}
	first.Close()
	soon(t, "there is room again", answered)
}

func TestAStalledBodyIsCutOff(t *testing.T) {
	t.Parallel()
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"connections.max.idle.ms": "200"}))
	for _, path := range []string{"/lock", "/v1/no-such-route"} {
		if _, err := io.ReadAll(dialHTTP(t, srv, "POST "+path+" HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n[")); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the connection to %s stayed open", path)
		}
	}
}

func TestLargeBodiesWaitTheirTurnAndSmallOnesDoNot(t *testing.T) {
	t.Parallel()
	const budget, size = 2 << 20, 3 << 20
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"queued.max.request.bytes": fmt.Sprint(budget)}))
	held := func() float64 { return gaugeOf(srv, "http_request_bytes") }
	finish, answers := make(chan struct{}), make(chan string)
	for range 6 {
		conn := dialHTTP(t, srv, fmt.Sprintf("POST /lock HTTP/1.0\r\nContent-Length: %d\r\n\r\n", size+2))
		go func() {
			_, _ = conn.Write(bytes.Repeat([]byte(" "), size)) // A failure shows in the answer.
			<-finish
			_, _ = io.WriteString(conn, "[]")
			answer, _ := io.ReadAll(conn)
			answers <- string(answer)
		}()
	}
	soon(t, "the budget is spent", func() bool { return held() > budget })
	small, _ := io.ReadAll(dialHTTP(t, srv, "POST /lock HTTP/1.0\r\nContent-Length: 5\r\n\r\n[\"a\"]"))
	if !strings.HasSuffix(string(small), "[2]\n") || held() > budget+size {
		t.Errorf("with %.0f bytes held, a small request gives %q", held(), small)
	}
	close(finish)
	for range 6 {
		if answer := <-answers; !strings.HasSuffix(answer, "[]\n") {
			t.Errorf("a large request gives %q", answer)
		}
	}
	soon(t, "the budget is free", func() bool { return held() == 0 })
}

func TestOneAddressCannotTakeEveryConnection(t *testing.T) {
	for setting, value := range map[string]string{"max.connections": "10", "max.connections.per.ip": "9"} {
		srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{setting: value}))
		for address, served := range map[string]func(net.Conn) bool{
			srv.KafkaAddr(): func(c net.Conn) bool { return rawKafka{c}.ask(new(kmsg.ApiVersionsRequest)) != nil },
			srv.HTTPAddr(): func(c net.Conn) bool {
				_, _ = io.WriteString(c, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n") // A failure shows in the read.
				_, err := c.Read(make([]byte, 1))
				return err == nil
			},
		} {
			var conns []net.Conn
			dial := func() bool {
				conns = append(conns, must(net.Dial("tcp", address)))
				return served(conns[len(conns)-1])
			}
			for i := range 10 {
				if got := dial(); got != (i < 9) {
					t.Errorf("with %s=%s, connection %d to %s is served: %v", setting, value, i, address, got)
				}
			}
			conns[0].Close()
			soon(t, "the address has room again", dial)
			for _, c := range conns {
				c.Close()
			}
		}
	}
}

func TestABodyCannotSaveUpTimeToStallIn(t *testing.T) {
	t.Parallel()
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"connections.max.idle.ms": "200"}))
	conn := dialHTTP(t, srv, "POST /lock HTTP/1.0\r\nContent-Length: 9000000\r\n\r\n"+strings.Repeat(" ", 8<<20))
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection stayed open")
	}
}

func TestLoginsCannotSpendTheMemoryForBodies(t *testing.T) {
	t.Parallel()
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"queued.max.request.bytes": "1024"}))
	var zipped bytes.Buffer
	check(gzip.NewWriter(&zipped).Flush())
	conn := dialHTTP(t, srv, "POST /v1/login HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Encoding: gzip\r\nContent-Length: 99\r\n\r\n"+zipped.String())
	must(conn.Read(make([]byte, 1))) // The server has begun on the body.
	for range 5 {
		if held := gaugeOf(srv, "http_request_bytes"); held != 0 {
			t.Fatalf("a stalled login holds %.0f bytes", held)
		}
	}
}

// openStream starts a streaming RPC over HTTP/1 or 2, and reads only the first byte of its reply.
func openStream(t *testing.T, srv *server.Server, version int, method, request string) io.Reader {
	transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}}
	transport.Protocols.SetHTTP1(version == 1)
	transport.Protocols.SetUnencryptedHTTP2(version == 2)
	envelope := append([]byte{0, 0, 0, 0, byte(len(request))}, request...)
	res := must((&http.Client{Transport: transport}).Post(srv.URL()+"/oncelog.v1."+method, "application/connect+json", bytes.NewReader(envelope)))
	t.Cleanup(func() {
		res.Body.Close()
		transport.CloseIdleConnections()
	})
	if must(res.Body.Read(make([]byte, 1))); res.ProtoMajor != version {
		t.Fatalf("the reply came over %s", res.Proto)
	}
	return res.Body
}

func TestAQuietStreamHoldsNoMemoryAndStaysOpen(t *testing.T) {
	t.Parallel()
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"connections.max.idle.ms": "1000"}))
	topic := must(srv.Store().CreateTopic(t.Context(), "t", oncelog.TopicOptions{}))
	stream := openStream(t, srv, 2, "RecordService/Read", `{"topic":"t","follow":true}`)
	if held := gaugeOf(srv, "http_request_bytes"); held != 0 {
		t.Errorf("a stream holds %.0f bytes", held)
	}
	time.Sleep(1200 * time.Millisecond)
	must(topic.Append(t.Context(), oncelog.Record{Value: make([]byte, 2000)}))
	if _, err := io.ReadFull(stream, make([]byte, 2000)); err != nil {
		t.Errorf("a stream that was quiet for the idle time gives %v", err)
	}
}

// A node serves one backup at a time, so the next shows that the first has been ended.
func TestAClientThatStopsReadingIsCutOff(t *testing.T) {
	t.Parallel()
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"connections.max.idle.ms": "1000"}))
	topic := must(srv.Store().CreateTopic(t.Context(), "t", oncelog.TopicOptions{}))
	for range 32 { // More than the sockets' buffers hold.
		must(topic.Append(t.Context(), oncelog.Record{Value: make([]byte, 512<<10)}))
	}
	for version := 1; version <= 2; version++ {
		stream := openStream(t, srv, version, "StorageService/Backup", "{}")
		soon(t, fmt.Sprint("the stream ends over HTTP/", version), func() bool {
			return srv.Store().Backup(t.Context(), filepath.Join(t.TempDir(), "backup")) == nil
		})
		if n, err := io.Copy(io.Discard, stream); err == nil {
			t.Errorf("over HTTP/%d all %d bytes came", version, n)
		}
	}
}

// backlog fills a topic with records whose values say where they are.
func backlog(t *testing.T, srv *server.Server, partitions, records, size int) *oncelog.Topic {
	topic := must(srv.Store().CreateTopic(t.Context(), "t", oncelog.TopicOptions{Partitions: int32(partitions)}))
	for i := range records {
		must(topic.Partition(int32(i%partitions)).Append(t.Context(), oncelog.Record{Value: bytes.Repeat([]byte{'a' + byte(i%26)}, size)}))
	}
	return topic
}

func TestAStalledReaderGivesUpMemoryThatOthersNeed(t *testing.T) {
	t.Parallel()
	const budget, records = 1 << 20, 48
	for version := 1; version <= 2; version++ {
		t.Run(fmt.Sprint("HTTP", version), func(t *testing.T) {
			t.Parallel()
			srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"queued.max.request.bytes": fmt.Sprint(budget)}))
			backlog(t, srv, 2, records, 512<<10) // More than the sockets' buffers hold.
			stalled := openStream(t, srv, version, "RecordService/Read", `{"topic":"t"}`)
			soon(t, "it holds the budget", func() bool { return gaugeOf(srv, "http_reply_bytes") == budget })
			if _, lines := httpGet(srv.URL() + "/v1/topics/t/records"); strings.Count(lines, "\n") != records {
				t.Errorf("another reader gets %d records", strings.Count(lines, "\n"))
			}
			if n, err := io.Copy(io.Discard, stalled); err == nil {
				t.Errorf("all %d bytes came", n)
			}
			soon(t, "the budget is free", func() bool { return gaugeOf(srv, "http_reply_bytes") == 0 })
		})
	}
}

func TestOurClientResumesAfterItIsCutOff(t *testing.T) {
	t.Parallel()
	const records = 48
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"queued.max.request.bytes": "1024"}))
	backlog(t, srv, 1, records, 512<<10)
	conn := must(apiclient.New(apiclient.Config{Addresses: srv.URL()}))
	defer conn.Close()
	next := int64(0)
	for batch, err := range conn.Read(t.Context(), &oncelogv1.ReadRequest{Topic: "t"}) {
		if check(err); next == 0 { // This reader can finish only once the first has been cut off.
			httpGet(srv.URL() + "/v1/topics/t/records")
		}
		for _, r := range batch {
			if next++; r.Offset != next-1 {
				t.Fatalf("offset %d comes in place of %d", r.Offset, next-1)
			}
		}
	}
	if next != records {
		t.Errorf("%d records came", next)
	}
}

// With room for one at a time, readers drop their records and read them again.
func TestCrowdedReadersMissNothingAndIdleOnesHoldNothing(t *testing.T) {
	t.Parallel()
	const budget, partitions, records, size, readers = 1024, 3, 30, 100 << 10, 4
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"queued.max.request.bytes": fmt.Sprint(budget)}))
	topic := backlog(t, srv, partitions, records, size)
	var all sync.WaitGroup
	for i := range readers {
		res := must(http.Get(srv.URL() + "/v1/topics/t/records?follow=true"))
		defer res.Body.Close()
		all.Go(func() {
			var next [partitions]int64
			for lines, n := json.NewDecoder(res.Body), 0; n < 2*records; n++ {
				var got struct{ Partition, Offset int64 }
				if err := lines.Decode(&got); err != nil || got.Offset != next[got.Partition] {
					t.Errorf("reader %d, at %v, gets %+v and %v", i, next, got, err)
					return
				}
				next[got.Partition]++
			}
		})
		all.Go(func() {
			if _, line := httpGet(srv.URL() + "/v1/cursors/c/records?topic=t&partition=0&max=1"); !strings.Contains(line, strings.Repeat("a", size)) {
				t.Errorf("a cursor gives %.200q", line)
			}
		})
	}
	for i := range records {
		must(topic.Partition(int32(i%partitions)).Append(t.Context(), oncelog.Record{Value: bytes.Repeat([]byte("x"), size)}))
		if held := gaugeOf(srv, "http_reply_bytes"); held > budget {
			t.Errorf("readers hold %.0f bytes", held)
		}
	}
	all.Wait()
	dialHTTP(t, srv, fmt.Sprintf("GET /v1/cursors/c/records?topic=t&partition=0&from=%d&wait=30s HTTP/1.0\r\n\r\n", 2*records/partitions))
	soon(t, "those who wait hold nothing", func() bool { return gaugeOf(srv, "http_reply_bytes") == 0 })
}

// The write that stalls is a small one, which holds nothing. Another partition's records come later.
func TestAFollowerIsCutOffForMemoryThatItTookAfterItStalled(t *testing.T) {
	t.Parallel()
	const budget, small = 1 << 20, 7 << 10
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"queued.max.request.bytes": fmt.Sprint(budget)}))
	topic := backlog(t, srv, 2, 0, 0)
	conn := dialHTTP(t, srv, "GET /v1/topics/t/records?follow=true HTTP/1.1\r\nHost: localhost\r\n\r\n")
	must(conn.Read(make([]byte, 1)))
	for range 8 << 20 / (6 * small) { // JSON takes six bytes for each of these.
		must(topic.Partition(0).Append(t.Context(), oncelog.Record{Value: bytes.Repeat([]byte{1}, small)}))
		time.Sleep(2 * time.Millisecond) // They are to be sent one at a time.
	}
	must(topic.Partition(1).Append(t.Context(), oncelog.Record{Value: make([]byte, budget/2)}))
	time.Sleep(200 * time.Millisecond) // The follower is to be first.
	other := dialHTTP(t, srv, "GET /v1/topics/t/records?partition=1 HTTP/1.0\r\n\r\n")
	if n, err := io.Copy(io.Discard, other); err != nil || n < budget/2 {
		t.Errorf("another reader gets %d bytes and %v", n, err)
	}
}
