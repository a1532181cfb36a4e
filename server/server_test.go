package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

// must is for calls whose failure is not what the test is about.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func httpGet(url string) (status int, body string) {
	res := must(http.Get(url))
	defer res.Body.Close()
	return res.StatusCode, string(must(io.ReadAll(res.Body)))
}

// The library appends, and a Kafka client in the same process reads.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "oncelog"))
	defer os.RemoveAll(dir)

	srv := must(server.Open(dir, server.Config{Kafka: "127.0.0.1:0"}))
	defer srv.Close()
	orders := must(srv.Store().EnsureTopic(ctx, "orders", oncelog.TopicOptions{}))
	must(orders.Append(ctx, oncelog.Record{Value: []byte("hello")}))

	consumer := must(kgo.NewClient(kgo.SeedBrokers(srv.KafkaAddr()), kgo.ConsumeTopics("orders")))
	defer consumer.Close()
	fmt.Println(string(consumer.PollRecords(ctx, 1).Records()[0].Value))
	// Output: hello
}

func TestProbesAndMetrics(t *testing.T) {
	srv := oncelogtest.Start(t, oncelogtest.WithSettings(map[string]string{"num.partitions": "2"}))
	topic := must(srv.Store().CreateTopic(t.Context(), "t", oncelog.TopicOptions{}))
	must(topic.Partition(1).Append(t.Context(), oncelog.Record{Value: []byte("a")}, oncelog.Record{Value: []byte("b")}))
	for _, probe := range []string{"/healthz", "/readyz"} {
		if status, body := httpGet(srv.URL() + probe); status != http.StatusOK {
			t.Errorf("%s: %d %s", probe, status, body)
		}
	}
	_, metrics := httpGet(srv.URL() + "/metrics")
	for _, want := range []string{
		`oncelog_records_in_total{topic="t"} 2`, `oncelog_partition_end_offset{partition="1",topic="t"} 2`,
		"oncelog_ready 1", "oncelog_journal_sync_seconds_count", `oncelog_http_request_seconds_count{route="GET /healthz"} 1`,
	} {
		if !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
}

func TestSecondServerHearsOfTheDirectoryFirst(t *testing.T) {
	dir := t.TempDir()
	first := must(server.Open(dir, server.Config{Kafka: "127.0.0.1:0"}))
	defer first.Close()
	if _, err := server.Open(dir, server.Config{Kafka: first.KafkaAddr()}); !errors.Is(err, oncelog.ErrLocked) {
		t.Errorf("on the same directory: %v", err)
	}
	other := t.TempDir()
	if _, err := server.Open(other, server.Config{Kafka: first.KafkaAddr()}); err == nil || !strings.Contains(err.Error(), first.KafkaAddr()) {
		t.Errorf("on the same port: %v", err)
	}
	check(must(oncelog.Open(other, nil)).Close()) // The failed start let go of its directory.
}

// advertisedAt asks a listener, over a bare connection, which address it gives its clients.
func advertisedAt(address string) string {
	conn := must(net.Dial("tcp", address))
	defer conn.Close()
	must(conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, kmsg.NewPtrMetadataRequest(), 1)))
	var head [8]byte
	must(io.ReadFull(conn, head[:]))
	body := make([]byte, int(head[2])<<8+int(head[3])-4)
	must(io.ReadFull(conn, body))
	reply := kmsg.NewPtrMetadataResponse()
	check(reply.ReadFrom(body))
	return fmt.Sprintf("%s:%d", reply.Brokers[0].Host, reply.Brokers[0].Port)
}

func TestAdvertisedAddresses(t *testing.T) {
	for want, cfg := range map[string]server.Config{
		"127.0.0.1:PORT":    {Kafka: "127.0.0.1:0"},
		"broker.test:PORT":  {Kafka: "127.0.0.1:0", Advertise: "broker.test"},
		"broker.test:19092": {Kafka: "127.0.0.1:0", Settings: map[string]string{"advertised.listeners": "OUTSIDE://broker.test:19092"}},
		"inside.test:1": {Settings: map[string]string{
			"listeners": "IN://127.0.0.1:0,OUT://127.0.0.1:0", "advertised.listeners": "OUT://outside.test:2,IN://inside.test:1",
		}},
	} {
		srv := must(server.Open(t.TempDir(), cfg))
		_, port, _ := net.SplitHostPort(srv.KafkaAddr())
		if got := advertisedAt(srv.KafkaAddr()); got != strings.Replace(want, "PORT", port, 1) {
			t.Errorf("advertised %s, want %s", got, want)
		}
		check(srv.Close())
	}
}

func TestBadListenersAreRefused(t *testing.T) {
	for want, values := range map[string]map[string]string{
		"not NAME://HOST:PORT": {"listeners": "127.0.0.1:0"},
		"names A twice":        {"listeners": "A://127.0.0.1:0,a://127.0.0.1:0"},
		"not among listeners":  {"listeners": "A://127.0.0.1:0", "advertised.listeners": "B://b.test:1"},
		"clients need a host":  {"listeners": "A://127.0.0.1:0", "advertised.listeners": "A://0.0.0.0:1"},
	} {
		if _, err := server.Open(t.TempDir(), server.Config{Settings: values}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", values, err, want)
		}
	}
}

func TestCloseEndsTailingReads(t *testing.T) {
	srv := oncelogtest.Start(t)
	must(srv.Store().CreateTopic(t.Context(), "t", oncelog.TopicOptions{}))
	res := must(http.Get(srv.URL() + "/v1/topics/t/records?follow=true"))
	defer res.Body.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check(srv.Shutdown(ctx))
	_, _ = io.Copy(io.Discard, res.Body)
	if ctx.Err() != nil {
		t.Error("the shutdown waited for the reader")
	}
}
