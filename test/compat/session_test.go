package compat

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type versionRange struct{ min, max int16 }

// versions is what every broker must speak. Requests use the newest unless told otherwise.
// The versions that belong to transactions v2 are left to the cases that pin them.
var versions = map[kmsg.Key]versionRange{
	kmsg.Produce: {3, 11}, kmsg.Fetch: {4, 18}, kmsg.ListOffsets: {1, 11}, kmsg.Metadata: {0, 13},
	kmsg.ApiVersions: {0, 4}, kmsg.InitProducerID: {0, 5}, kmsg.OffsetForLeaderEpoch: {2, 4}, kmsg.FindCoordinator: {0, 6},

	kmsg.CreateTopics: {2, 7}, kmsg.DeleteTopics: {1, 6}, kmsg.DeleteRecords: {0, 2}, kmsg.CreatePartitions: {0, 3},
	kmsg.DescribeConfigs: {1, 4}, kmsg.AlterConfigs: {0, 2}, kmsg.IncrementalAlterConfigs: {0, 1},
	kmsg.DescribeLogDirs: {1, 5}, kmsg.DescribeCluster: {0, 1}, kmsg.AlterReplicaLogDirs: {1, 2},
	kmsg.DescribeQuorum: {0, 2}, kmsg.UpdateFeatures: {0, 2}, kmsg.ListConfigResources: {0, 1}, kmsg.DescribeTopicPartitions: {0, 0},

	kmsg.OffsetCommit: {2, 10}, kmsg.OffsetFetch: {1, 10}, kmsg.JoinGroup: {0, 9}, kmsg.Heartbeat: {0, 4},
	kmsg.LeaveGroup: {0, 5}, kmsg.SyncGroup: {0, 5}, kmsg.DescribeGroups: {0, 6}, kmsg.ListGroups: {0, 5},
	kmsg.DeleteGroups: {0, 3}, kmsg.OffsetDelete: {0, 0}, kmsg.ConsumerGroupHeartbeat: {0, 1}, kmsg.ConsumerGroupDescribe: {0, 1},

	kmsg.ShareGroupHeartbeat: {1, 1}, kmsg.ShareGroupDescribe: {1, 1}, kmsg.ShareFetch: {1, 2}, kmsg.ShareAcknowledge: {1, 2},
	kmsg.DescribeShareGroupOffsets: {0, 1}, kmsg.AlterShareGroupOffsets: {0, 0}, kmsg.DeleteShareGroupOffsets: {0, 0},

	kmsg.AddPartitionsToTxn: {0, 3}, kmsg.AddOffsetsToTxn: {0, 4}, kmsg.EndTxn: {0, 4}, kmsg.TxnOffsetCommit: {0, 4},
	kmsg.DescribeProducers: {0, 0}, kmsg.DescribeTransactions: {0, 0}, kmsg.ListTransactions: {0, 2},
}

// A session is one raw connection to a broker.
type session struct {
	*broker
	transcript *transcript
	conn       net.Conn
	pinned     map[kmsg.Key]int16
	sent       int32  // The last correlation ID.
	last       string // The last request, for messages.
}

func dial(b *broker, tr *transcript) *session {
	b.t.Helper()
	conn, err := net.Dial("tcp", b.nodes[0].Addr)
	must(b.t, err)
	b.t.Cleanup(func() { conn.Close() })
	return &session{broker: b, transcript: tr, conn: conn, pinned: map[kmsg.Key]int16{}}
}

// another opens a second connection for the same case.
func (s *session) another() *session { return dial(s.broker, s.transcript) }

// at runs f with one API held at a version.
func (s *session) at(key kmsg.Key, version int16, f func()) {
	s.pinned[key] = version
	defer delete(s.pinned, key)
	f()
}

// everyVersion runs f at each version of an API.
func (s *session) everyVersion(key kmsg.Key, f func(version int16)) {
	for v := versions[key].min; v <= versions[key].max; v++ {
		s.at(key, v, func() { f(v) })
	}
}

// A request knows the type of its response.
type request[R kmsg.Response] interface {
	kmsg.Request
	RequestWith(context.Context, kmsg.Requestor) (R, error)
}

// call sends a request and reads its response.
func call[R kmsg.Response](s *session, req request[R]) R {
	s.t.Helper()
	return post(s, req)()
}

// post sends a request, and returns the function that reads its response.
func post[R kmsg.Response](s *session, req request[R]) func() R {
	s.t.Helper()
	id := s.write(req)
	return func() R {
		s.t.Helper()
		resp := req.ResponseKind()
		s.readInto(resp, id)
		return resp.(R)
	}
}

func (s *session) write(req kmsg.Request) (correlationID int32) {
	s.t.Helper()
	key := kmsg.Key(req.Key())
	version, ok := s.pinned[key]
	if !ok {
		version = versions[key].max
	}
	req.SetVersion(version)
	s.sent++
	s.last = fmt.Sprintf("%s v%d", key.Name(), version)
	must(s.t, s.conn.SetDeadline(time.Now().Add(patience)))
	_, err := s.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("raw")).AppendRequest(nil, req, s.sent))
	must(s.t, err)
	return s.sent
}

func (s *session) readInto(resp kmsg.Response, correlationID int32) {
	s.t.Helper()
	var head [8]byte
	if _, err := io.ReadFull(s.conn, head[:]); err != nil {
		s.t.Fatalf("no answer to %s: %v", s.last, err)
	}
	if got := int32(binary.BigEndian.Uint32(head[4:])); got != correlationID {
		s.t.Fatalf("after %s came the answer to request %d, want %d", s.last, got, correlationID)
	}
	body := make([]byte, binary.BigEndian.Uint32(head[:])-4)
	_, err := io.ReadFull(s.conn, body)
	must(s.t, err)
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // The header's tags, of which there are none.
	}
	if err := resp.ReadFrom(body); err != nil {
		s.t.Fatalf("the answer to %s does not parse: %v\n%x", s.last, err, body)
	}
}

// closedByBroker reports whether the broker hangs up without an answer.
func (s *session) closedByBroker() bool {
	must(s.t, s.conn.SetDeadline(time.Now().Add(patience)))
	n, err := io.Copy(io.Discard, io.LimitReader(s.conn, 1))
	return n == 0 && !errors.Is(err, os.ErrDeadlineExceeded)
}

// awaitCoordinators waits out Kafka's creation of its internal topics.
func (b *broker) awaitCoordinators() {
	eventually(b.t, func() error {
		if _, _, err := b.client(kgo.TransactionalID(b.name())).ProducerID(b.ctx()); err != nil && b.kind == "kafka" {
			return err
		}
		if _, err := b.admin.FetchOffsets(b.ctx(), b.name()); kerr.IsRetriable(err) {
			return err
		}
		return nil
	})
}
