package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }

// patient is how long a test waits for what should happen at once.
const patient = 30 * time.Second

// testServer is a broker with a Kafka listener, closed when its test ends.
type testServer struct {
	*Server
	node    *node.Node
	t       testing.TB
	addr    string
	options testOptions
}

type testOptions struct {
	kafka    Config
	broker   brokertest.Config
	settings settings.Values
	listen   func(net.Listener) net.Listener
}

// startServer runs a server on real files, unless an option gives it a file system.
func startServer(t testing.TB, options ...func(*testOptions)) *testServer {
	t.Helper()
	s := &testServer{t: t, options: testOptions{broker: brokertest.Config{Dir: t.TempDir()}, settings: settings.Values{}}}
	for _, apply := range options {
		apply(&s.options)
	}
	s.options.broker.Settings = new(need(settings.ParseBroker(s.options.settings)))
	s.open("127.0.0.1:0")
	t.Cleanup(s.stop)
	return s
}

func (s *testServer) open(addr string) {
	b := need(brokertest.Open(s.options.broker))
	s.node, s.Server = b.Node, NewServer(b.Broker, s.options.kafka)
	l := need(net.Listen("tcp", addr))
	s.addr = l.Addr().String()
	if s.options.listen != nil {
		l = s.options.listen(l)
	}
	go func(server *Server) {
		if err := server.Serve(l, "PLAINTEXT"); err != nil {
			s.t.Errorf("serve: %v", err)
		}
	}(s.Server)
}

func (s *testServer) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), patient)
	defer cancel()
	if err := errors.Join(s.Shutdown(ctx), s.node.Close()); err != nil {
		s.t.Errorf("stop: %v", err)
	}
	if held := s.Stats().RequestBytes + s.fetchCopies.Load(); held != 0 {
		s.t.Errorf("%d bytes are still counted as in use", held)
	}
}

// restart reopens the same data, on a new port.
func (s *testServer) restart() {
	s.stop()
	s.open("127.0.0.1:0")
}

// topic creates a topic. overrides are names and values in turn.
func (s *testServer) topic(name string, partitions int32, overrides ...string) *meta.Topic {
	s.t.Helper()
	values := settings.Values{}
	for pair := range slices.Chunk(overrides, 2) {
		values[pair[0]] = pair[1]
	}
	created, _, err := s.broker.CreateTopic(s.t.Context(), broker.NewTopic{Name: name, Partitions: partitions, Replicas: broker.Default, Settings: values})
	if err != nil {
		s.t.Fatal(err)
	}
	return created
}

// client returns a franz-go client.
func (s *testServer) client(opts ...kgo.Opt) *kgo.Client {
	c := need(kgo.NewClient(append(opts, kgo.SeedBrokers(s.addr), kgo.FetchMaxWait(100*time.Millisecond))...))
	s.t.Cleanup(c.Close)
	return c
}

// need is for setting up, where an error is no finding of the test's.
func need[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func expect[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// expectCode takes Kafka's own table of errors as the oracle. Nil is success.
func expectCode(t testing.TB, what string, got int16, want error) {
	t.Helper()
	if !errors.Is(kerr.ErrorForCode(got), want) {
		t.Fatalf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patient); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// rawConn sends requests exactly as they are given.
type rawConn struct {
	net.Conn
	t              testing.TB
	sent, received int32
}

func (s *testServer) dial() *rawConn { return rawOver(s.t, need(net.Dial("tcp", s.addr))) }

func rawOver(t testing.TB, nc net.Conn) *rawConn {
	t.Cleanup(func() { nc.Close() })
	_ = nc.SetDeadline(time.Now().Add(2 * patient))
	return &rawConn{Conn: nc, t: t}
}

func (c *rawConn) frame(req kmsg.Request) []byte {
	c.sent++
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, c.sent)
}

// send writes requests in one piece.
func (c *rawConn) send(reqs ...kmsg.Request) {
	var frames []byte
	for _, req := range reqs {
		frames = append(frames, c.frame(req)...)
	}
	need(c.Write(frames))
}

// receive reads the next reply into resp, whose version is set. It fails the test unless the
// reply is the next in order, and is byte for byte what kmsg would have written.
func (c *rawConn) receive(resp kmsg.Response) {
	c.t.Helper()
	var size uint32
	if err := binary.Read(c, binary.BigEndian, &size); err != nil {
		c.t.Fatalf("no reply to %s: %v", kmsg.NameForKey(resp.Key()), err)
	}
	body := make([]byte, size)
	need(io.ReadFull(c, body))
	c.received++
	expect(c.t, "correlation ID", int32(binary.BigEndian.Uint32(body)), c.received)
	if body = body[4:]; resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	if err := resp.ReadFrom(body); err != nil {
		c.t.Fatalf("decode %s: %v", kmsg.NameForKey(resp.Key()), err)
	}
	if !bytes.Equal(resp.AppendTo(nil), body) {
		c.t.Fatalf("%s v%d differs from kmsg's encoding", kmsg.NameForKey(resp.Key()), resp.GetVersion())
	}
}

// Request implements kmsg.Requestor, so that need(req.RequestWith(ctx, c)) gives a typed reply.
func (c *rawConn) Request(_ context.Context, req kmsg.Request) (kmsg.Response, error) {
	c.t.Helper()
	c.send(req)
	resp := req.ResponseKind()
	c.receive(resp)
	return resp, nil
}

// ask sends a request at the version that it has, and returns the reply.
func ask[Resp any](c *rawConn, req interface {
	RequestWith(context.Context, kmsg.Requestor) (Resp, error)
}) Resp {
	c.t.Helper()
	return need(req.RequestWith(context.Background(), c))
}

// expectClosed fails unless the server closes the connection without sending anything more.
func (c *rawConn) expectClosed() {
	c.t.Helper()
	if n, err := c.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("the connection is still open: read %d bytes, %v", n, err)
	}
}

// testBatch describes a record batch, which kmsg encodes so that our own codec is no oracle.
type testBatch struct {
	values     []string
	millis     []int64 // each record's time, if set
	attributes int16
	producer   *txn.Producer
	sequence   int32
	edit       func(*kmsg.RecordBatch) // runs before the checksum
}

const attributeTransactional, attributeControl = 0x10, 0x20

func batchOf(values ...string) []byte { return testBatch{values: values}.encode() }

func (b testBatch) encode() []byte {
	out := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: b.attributes, LastOffsetDelta: int32(len(b.values) - 1), NumRecords: int32(len(b.values)),
		FirstTimestamp: 1000, MaxTimestamp: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	if b.producer != nil {
		out.ProducerID, out.ProducerEpoch, out.FirstSequence = b.producer.ID, b.producer.Epoch, b.sequence
	}
	for i, value := range b.values {
		r := kmsg.Record{OffsetDelta: int32(i), Value: []byte(value)}
		if b.millis != nil {
			r.TimestampDelta64 = b.millis[i] - out.FirstTimestamp
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		out.Records = r.AppendTo(out.Records)
	}
	if b.edit != nil {
		b.edit(&out)
	}
	data := out.AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func produceRequest(topic string, index int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: records}}},
	}}
}

func (c *rawConn) produce(topic string, index int32, records []byte) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return ask(c, produceRequest(topic, index, records)).Topics[0].Partitions[0]
}

// fetchRequest reads a topic's first partitions, one for each offset, without waiting.
func fetchRequest(t *meta.Topic, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.Topics = 12, 1, []kmsg.FetchRequestTopic{{Topic: t.Name, TopicID: t.ID}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 64<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

func (c *rawConn) fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return ask(c, req).Topics[0].Partitions[0]
}

// valuesIn returns what a franz-go consumer makes of a fetched partition, checksums verified.
func valuesIn(t testing.TB, p kmsg.FetchResponseTopicPartition) (values []string) {
	t.Helper()
	opts := kgo.ProcessFetchPartitionOpts{}
	if p.AbortedTransactions != nil {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	fetched, _ := kgo.ProcessFetchPartition(opts, &p, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil {
		t.Fatal(fetched.Err)
	}
	for _, r := range fetched.Records {
		values = append(values, string(r.Value))
	}
	return values
}

func offsetRequest(topic string, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 11, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: noEpoch, Timestamp: timestamp}}},
	}}
}

func (c *rawConn) offset(topic string, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	return ask(c, offsetRequest(topic, timestamp)).Topics[0].Partitions[0]
}
