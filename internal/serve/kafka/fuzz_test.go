package kafka

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func seedRequests() []kmsg.Request {
	topic := &meta.Topic{Name: "a"}
	seeds := []kmsg.Request{produceRequest("a", 0, batchOf("x")), fetchRequest(topic, 0), offsetRequest("a", 5), metadataRequest(9, "a", "b")}
	for _, a := range apis {
		if a == nil {
			continue
		}
		for _, version := range []int16{a.min, a.max} {
			req := kmsg.RequestForKey(a.key)
			populate(reflect.ValueOf(req).Elem())
			req.SetVersion(version)
			seeds = append(seeds, req)
		}
	}
	return seeds
}

// populate gives each list one element and each name the text "a", so that a seed reaches
// the inside of its handler.
func populate(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString("a")
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		populate(v.Index(0))
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				populate(field)
			}
		}
	}
}

// errorLog keeps what the server logs as errors, which includes a handler's panic.
type errorLog struct{ last atomic.Pointer[string] }

func (l *errorLog) Write(line []byte) (int, error) {
	l.last.Store(new(string(line)))
	return len(line), nil
}

// FuzzConnection feeds any bytes to a connection. No handler may panic, hang or keep memory.
func FuzzConnection(f *testing.F) {
	for _, req := range seedRequests() {
		f.Add(new(rawConn).frame(req))
	}
	var log errorLog
	s := startServer(f, func(o *testOptions) {
		o.broker.FS, o.broker.Dir, o.settings["partitions.max"] = memfs.New(), "data", "20"
		o.kafka.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
	})
	s.topic("a", 1)
	f.Fuzz(func(t *testing.T, input []byte) {
		server, client := net.Pipe()
		defer client.Close()
		c := newConn(s.Server, scripted{server, bytes.NewReader(input)}, "PLAINTEXT")
		defer time.AfterFunc(20*time.Millisecond, c.cancel).Stop() // Requests may ask to wait.
		c.run()
		if line := log.last.Swap(nil); line != nil {
			t.Fatal(*line)
		}
		expect(t, "memory in use", s.Stats().RequestBytes+s.fetchCopies.Load(), 0)
	})
}

// scripted is a client that sends fixed bytes and ignores the replies.
type scripted struct {
	net.Conn
	input io.Reader
}

func (s scripted) Read(b []byte) (int, error) { return s.input.Read(b) }
func (scripted) Write(b []byte) (int, error)  { return len(b), nil }

// FuzzProduceDecoder holds the hand-written decoder to kmsg's.
func FuzzProduceDecoder(f *testing.F) {
	for version := int16(3); version <= 13; version++ {
		req := produceRequest("a", 1, batchOf("x"))
		req.Version = version
		f.Add(uint8(version-3), req.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, above uint8, body []byte) {
		want := kmsg.ProduceRequest{Version: 3 + int16(above%11)}
		got := produce{header: header{api: apis[kmsg.Produce], version: want.Version}}
		if got.decode(body) != nil {
			return // It is stricter than kmsg about negative lengths.
		}
		expect(t, "kmsg's verdict", want.ReadFrom(body), nil)
		expect(t, "acks", got.acks, want.Acks)
		expect(t, "transactional ID", string(got.txnID), orEmpty(want.TransactionID))
		expect(t, "topics", len(got.topics), len(want.Topics))
		next := 0
		for i, topic := range want.Topics {
			if expect(t, "ID", got.topics[i].id, topic.TopicID); !got.byID() {
				expect(t, "name", string(got.topics[i].given), topic.Topic)
			}
			for _, p := range topic.Partitions {
				expect(t, "index", got.partitions[next].index, p.Partition)
				expect(t, "records", string(got.partitions[next].records), string(p.Records))
				next++
			}
		}
		expect(t, "partitions", len(got.partitions), next)
	})
}
