package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/server"
)

// groupRig is a server with one topic, t, that can be restarted.
type groupRig struct {
	*testing.T
	ctx   context.Context
	dir   string
	srv   *server.Server
	topic *oncelog.Topic
}

func newGroupRig(t *testing.T, topicSettings map[string]string) *groupRig {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	r := &groupRig{T: t, ctx: ctx, dir: t.TempDir()}
	r.start("127.0.0.1:0")
	t.Cleanup(func() {
		cancel()
		r.check(r.srv.Close())
	})
	r.check(r.topic.Alter(ctx, topicSettings))
	return r
}

func (r *groupRig) start(kafkaAddr string) {
	var err error
	r.srv, err = server.Open(r.dir, server.Config{Kafka: kafkaAddr, HTTP: "127.0.0.1:0", Settings: map[string]string{"log.retention.check.interval.ms": "20"}})
	r.check(err)
	r.topic, err = r.srv.Store().EnsureTopic(r.ctx, "t", oncelog.TopicOptions{})
	r.check(err)
}

func (r *groupRig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *groupRig) await(what string, done func() bool) {
	r.Helper()
	for !done() {
		if r.ctx.Err() != nil {
			r.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (r *groupRig) append(n int) {
	r.Helper()
	for range n {
		_, err := r.topic.Append(r.ctx, oncelog.Record{Value: []byte(strings.Repeat("v", 1000))})
		r.check(err)
	}
}

func (r *groupRig) client(opts ...kgo.Opt) *kgo.Client {
	cl, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.srv.KafkaAddr()))...)
	r.check(err)
	r.Cleanup(cl.Close)
	return cl
}

// member fails, where the default would skip ahead, if its position has been deleted.
func (r *groupRig) member(group string) *kgo.Client {
	return r.client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
}

// consume reads exactly the offsets in [from, to), and commits.
func (r *groupRig) consume(cl *kgo.Client, from, to int64) {
	r.Helper()
	for from < to {
		fetches := cl.PollRecords(r.ctx, int(to-from))
		r.check(fetches.Err())
		for _, rec := range fetches.Records() {
			if from++; rec.Offset != from-1 {
				r.Fatalf("read offset %d, want %d", rec.Offset, from-1)
			}
		}
	}
	r.check(cl.CommitUncommittedOffsets(r.ctx))
}

func (r *groupRig) segmentBytes() (total int64) {
	_ = filepath.WalkDir(filepath.Join(r.dir, "topics"), func(path string, d fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".log") {
			if info, err := d.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil // Files go while we look.
	})
	return total
}

func (r *groupRig) http(method, path, body string) (int, string) {
	r.Helper()
	req, err := http.NewRequestWithContext(r.ctx, method, r.srv.URL()+path, strings.NewReader(body))
	r.check(err)
	res, err := http.DefaultClient.Do(req)
	r.check(err)
	text, err := io.ReadAll(res.Body)
	r.check(errors.Join(err, res.Body.Close()))
	return res.StatusCode, string(text)
}

func (r *groupRig) committed(group string, requireStable bool) (int64, error) {
	r.Helper()
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable = group, requireStable
	res, err := req.RequestWith(r.ctx, r.client(kgo.RequestRetries(0)))
	if err != nil || len(res.Topics) == 0 {
		return -1, err
	}
	at := res.Topics[0].Partitions[0]
	return at.Offset, kerr.ErrorForCode(at.ErrorCode)
}

func TestRetentionWaitsForAStoppedKafkaGroup(t *testing.T) {
	t.Parallel()
	r := newGroupRig(t, map[string]string{"retention.ms": "1000", "retention.cursors": "wait", "segment.bytes": "4096"})
	r.append(50)
	// Both groups take a position before either releases anything, however long that takes.
	fast := r.member("fast")
	r.consume(fast, 0, 1)
	first := r.member("g")
	r.consume(first, 0, 10)
	first.Close()
	r.append(50)

	// Another group reads everything, and the server restarts, while the first stays away for three times the limit.
	r.consume(fast, 1, 100)
	addr := r.srv.KafkaAddr()
	r.check(r.srv.Close())
	r.start(addr)
	time.Sleep(3 * time.Second)
	trimmed, err := r.topic.Partition(0).Trim(r.ctx)
	if r.check(err); trimmed.Start == 0 || trimmed.Start > 10 || !strings.Contains(trimmed.HeldBy, `"g"`) || r.segmentBytes() < 90_000 {
		t.Fatalf("with the group at 10, retention left %+v and %d bytes", trimmed, r.segmentBytes())
	}
	if _, metrics := r.http(http.MethodGet, "/metrics", ""); !strings.Contains(metrics, `oncelog_group_lag{group="g",topic="t"} 90`) {
		t.Errorf("the metrics lack the group's lag")
	}

	r.consume(r.member("g"), 10, 100)
	r.await("the disk is freed", func() bool { return r.segmentBytes() == 0 })
}

func TestAGroupCarriesOnThroughARestartWithoutARebalance(t *testing.T) {
	t.Parallel()
	r := newGroupRig(t, nil)
	r.append(4)
	cl := r.member("g")
	r.consume(cl, 0, 2)
	member, generation := cl.GroupMetadata()
	addr := r.srv.KafkaAddr()
	r.check(r.srv.Close())
	r.start(addr)
	r.consume(cl, 2, 4)
	if m, g := cl.GroupMetadata(); m != member || g != generation {
		t.Errorf("member %s of generation %d became %s of %d", member, generation, m, g)
	}
	if at, err := r.committed("g", false); at != 4 || err != nil {
		t.Errorf("the group is at %d, %v", at, err)
	}
}

func TestACursorAndAKafkaGroupAreOneThing(t *testing.T) {
	t.Parallel()
	r := newGroupRig(t, nil)
	r.append(6)
	cur, err := r.topic.Partition(0).Cursor(r.ctx, "g")
	r.check(err)
	r.check(cur.MarkDelete(r.ctx, 1))

	cl := r.member("g")
	r.consume(cl, 2, 4)
	if err := cur.Ack(r.ctx, 5); !errors.Is(err, oncelog.ErrCursorFenced) {
		t.Errorf("beside a Kafka member, Ack gave %v", err)
	}
	if _, err := r.topic.Partition(0).Cursor(r.ctx, "g"); !errors.Is(err, oncelog.ErrGroupActive) {
		t.Errorf("beside a Kafka member, Cursor gave %v", err)
	}
	cl.Close()
	cur, err = r.topic.Partition(0).Cursor(r.ctx, "g")
	r.check(err)
	if records, err := cur.Next(r.ctx, 1); err != nil || records[0].Offset != 4 {
		t.Errorf("after the member left, the cursor gave %v, %v", records, err)
	}

	r.check(r.srv.Store().DeleteTopic(r.ctx, "t"))
	_, err = r.srv.Store().CreateTopic(r.ctx, "t", oncelog.TopicOptions{})
	if at, fetchErr := r.committed("g", false); at != -1 || errors.Join(err, fetchErr) != nil {
		t.Errorf("in a recreated topic the group is at %d: %v, %v", at, err, fetchErr)
	}
}

func TestMarkersAndAbortedRecordsLeaveACursorNoLag(t *testing.T) {
	t.Parallel()
	r := newGroupRig(t, map[string]string{"retention.cursors": "consume"})
	cur, err := r.topic.Partition(0).Cursor(r.ctx, "c")
	r.check(err)
	producer := r.client(kgo.TransactionalID("p"), kgo.DefaultProduceTopic("t"))
	transact := func(outcome kgo.TransactionEndTry) {
		r.check(producer.BeginTransaction())
		r.check(producer.ProduceSync(r.ctx, kgo.StringRecord(fmt.Sprint(outcome))).FirstErr())
		r.check(producer.EndTransaction(r.ctx, outcome))
	}
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		transact(outcome)
	}
	for _, want := range []int64{2, 6} {
		records, err := cur.Next(r.ctx, 1)
		if r.check(err); records[0].Offset != want {
			t.Fatalf("the cursor gave offset %d, want %d", records[0].Offset, want)
		}
	}
	r.check(cur.Ack(r.ctx, 6))
	r.check(cur.Ack(r.ctx, 2))
	transact(kgo.TryAbort)
	r.await("Kafka's tools see no lag", func() bool {
		records, err := cur.Poll(r.ctx, 1)
		at, fetchErr := r.committed("c", false)
		if r.check(errors.Join(err, fetchErr)); len(records) > 0 {
			t.Fatalf("the cursor gave %v", records)
		}
		return at == 10
	})
}

func TestAGroupThatMissedNothingIsNeverReportedBelowTheLogStart(t *testing.T) {
	t.Parallel()
	r := newGroupRig(t, map[string]string{"retention.cursors": "consume"})
	producer := r.client(kgo.TransactionalID("p"), kgo.DefaultProduceTopic("t"))
	r.check(producer.BeginTransaction())
	r.check(producer.ProduceSync(r.ctx, kgo.StringRecord("v")).FirstErr())
	r.check(producer.EndTransaction(r.ctx, kgo.TryCommit))
	r.consume(r.member("g"), 0, 1)
	r.await("the marker is trimmed", func() bool {
		start, _ := r.topic.Partition(0).Start(r.ctx)
		return start == 2
	})
	if at, err := r.committed("g", false); at != 2 || err != nil {
		t.Errorf("the group is at %d, %v", at, err)
	}
}

func TestOffsetsCommitWithTheirTransaction(t *testing.T) {
	t.Parallel()
	r := newGroupRig(t, nil)
	r.append(1)
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(r.srv.KafkaAddr()), kgo.TransactionalID("p"),
		kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.FetchMaxWait(100*time.Millisecond))
	r.check(err)
	defer session.Close()
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		r.check(session.PollFetches(r.ctx).Err())
		r.check(session.Begin())
		committed, err := session.End(r.ctx, outcome)
		if r.check(err); committed != bool(outcome) {
			t.Fatalf("asked for %v, got %v", outcome, committed)
		}
		r.await("the offset is stable", func() bool {
			at, err := r.committed("g", true)
			if err == nil && (at == 1) != committed {
				t.Fatalf("after commit=%v the group is at %d", committed, at)
			}
			return err == nil
		})
	}
}

func TestKafkaAdministersGroupsAndCursors(t *testing.T) {
	t.Parallel()
	r := newGroupRig(t, nil)
	r.append(1)
	_, err := r.topic.Partition(0).Cursor(r.ctx, "cursor")
	r.check(err)
	r.consume(r.member("live"), 0, 1)
	admin := r.client()
	var got []string

	listed, err := (&kmsg.ListGroupsRequest{StatesFilter: []string{"empty"}}).RequestWith(r.ctx, admin)
	r.check(err)
	for _, g := range listed.Groups {
		got = append(got, "listed "+g.Group)
	}
	for _, name := range []string{"live", "cursor", "absent"} {
		described, err := (&kmsg.DescribeGroupsRequest{Groups: []string{name}}).RequestWith(r.ctx, admin)
		r.check(err)
		topics := []kmsg.OffsetDeleteRequestTopic{{Topic: "t", Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)}}
		forgotten, err := (&kmsg.OffsetDeleteRequest{Group: name, Topics: topics}).RequestWith(r.ctx, admin)
		r.check(err)
		for _, topic := range forgotten.Topics {
			forgotten.ErrorCode = topic.Partitions[0].ErrorCode
		}
		deleted, err := (&kmsg.DeleteGroupsRequest{Groups: []string{name}}).RequestWith(r.ctx, admin)
		r.check(err)
		g := described.Groups[0]
		got = append(got, fmt.Sprintf("%s %d: %d %d", g.State, len(g.Members), forgotten.ErrorCode, deleted.Groups[0].ErrorCode))
	}
	// The codes are GROUP_SUBSCRIBED_TO_TOPIC, NON_EMPTY_GROUP and GROUP_ID_NOT_FOUND.
	if got, want := strings.Join(got, "; "), "listed cursor; Stable 1: 86 68; Empty 0: 0 0; Dead 0: 69 69"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestCursorRoutes(t *testing.T) {
	t.Parallel()
	r := newGroupRig(t, nil)
	r.append(6)
	const ack, read = "/v1/cursors/a%2Fb/ack", "/v1/cursors/a%2Fb/records?topic=t"
	for i, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{read + "&max=1", "", 200, `"offset":0`},
		{ack, `{"topic":"t","through":1,"offsets":[3]}`, 200, `{"holes":1,"position":2}`},
		{read + "&max=1", "", 200, `"offset":2`},
		{read + "&max=1&from=3", "", 200, `"offset":4`},
		{ack, `{"topic":"t","offsets":[2,6]}`, 416, "ends at 6"},
		{ack, `{"topic":"t","offsets":[null]}`, 400, "null"},
		{ack, `{"topic":"t"}`, 400, "through"},
		{ack, `{"through":1}`, 400, "topic"},
		{ack, `{"topic":"t","partition":1,"through":1}`, 404, "no partition 1"},
		{read + "&max=0", "", 400, "max"},
		{read + "&wait=soon", "", 400, "wait"},
		{"truncate", "", 0, ""},
		{read, "", 416, "missed 2 record(s)"},
		{ack, `{"topic":"t","through":4}`, 200, `"position":5`},
		{read + "&wait=1m", "", 200, `"offset":5`},
	} {
		method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[c.body == ""]
		if c.path == "truncate" {
			r.check(r.topic.Partition(0).TruncateBefore(r.ctx, 5))
		} else if status, body := r.http(method, c.path, c.body); status != c.status || !strings.Contains(body, c.want) || strings.Count(body, "\n") != 1 {
			t.Errorf("step %d: got %d %.200s; want %d with %s", i, status, body, c.status, c.want)
		}
	}
}
