//go:build linux

package mirror_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/testkit/testrig"
	"github.com/oncelog/oncelog/server"
)

// patience bounds waits that end soon unless something is wrong.
const patience = 90 * time.Second

// name is that of every test's mirror.
const name = "standby"

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func eventually(t *testing.T, problem func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := problem(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func same[T any](what string, got, want T) error {
	if !reflect.DeepEqual(got, want) {
		return fmt.Errorf("%s: got %.2000s, want %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
	return nil
}

func want[T any](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if err := same(what, got, wanted); err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got error %v, want one with %q", err, part)
	}
}

// A site is a server that keeps its addresses when it restarts.
type site struct {
	*server.Server
	t   *testing.T
	dir string
	cfg server.Config
	log logText
	// login is added to its Kafka clients.
	login []kgo.Opt
}

type logText struct {
	sync.Mutex
	strings.Builder
}

func (l *logText) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.Builder.Write(p)
}

func (l *logText) String() string {
	l.Lock()
	defer l.Unlock()
	return l.Builder.String()
}

func newSite(t *testing.T, adjust ...func(*site)) *site {
	s, port := &site{t: t, dir: t.TempDir()}, must(testrig.ReservePorts())
	s.cfg = server.Config{Kafka: testrig.Loopback(port), HTTP: testrig.Loopback(port + 1), Logger: slog.New(slog.NewTextHandler(&s.log, nil))}
	for _, apply := range adjust {
		apply(s)
	}
	t.Cleanup(func() {
		if s.stop(); t.Failed() {
			t.Log(s.log.String())
		}
	})
	s.start()
	return s
}

func (s *site) start() { s.Server = must(server.Open(s.dir, s.cfg)) }

func (s *site) stop() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	check(s.Shutdown(ctx))
}

// snapshot copies the directory of the stopped server, and starts that again.
func (s *site) snapshot() (dir string) {
	s.stop()
	dir = s.t.TempDir()
	check(os.CopyFS(dir, os.DirFS(s.dir)))
	s.start()
	return dir
}

func (s *site) create(topic string, opts oncelog.TopicOptions) *oncelog.Topic {
	return must(s.Store().CreateTopic(s.t.Context(), topic, opts))
}

func (s *site) topic(topic string) *oncelog.Topic { return must(s.Store().Topic(s.t.Context(), topic)) }

// fill appends one batch to a partition, of records whose values are the prefix and a number.
func (s *site) fill(topic string, partition int32, prefix string, n int) (first int64) {
	records := make([]oncelog.Record, n)
	for i := range records {
		records[i] = oncelog.Record{Key: fmt.Append(nil, "key", i), Value: fmt.Append(nil, prefix, i)}
	}
	return must(s.topic(topic).Partition(partition).Append(s.t.Context(), records...))[0].Offset
}

// records returns a topic's committed records, a partition at a time.
func (s *site) records(topic string) (all []string, err error) {
	t, err := s.Store().Topic(s.t.Context(), topic)
	if err != nil {
		return nil, err
	}
	for i := range t.Partitions() {
		for r, err := range t.Partition(i).Read(s.t.Context()) {
			if err != nil {
				return nil, err
			}
			all = append(all, fmt.Sprintf("%d@%d %d %q %.100q %t %q", r.Partition, r.Offset, r.Time.UnixNano(), r.Key, r.Value, r.Value == nil, r.Headers))
		}
	}
	return all, nil
}

func (s *site) kafka(opts ...kgo.Opt) *kgo.Client {
	c := must(kgo.NewClient(append(append(opts, s.login...), kgo.SeedBrokers(s.cfg.Kafka), kgo.RecordPartitioner(kgo.ManualPartitioner()))...))
	s.t.Cleanup(c.Close)
	return c
}

func (s *site) commit(group, topic string, offset int64) {
	req := kmsg.NewPtrOffsetCommitRequest()
	p := kmsg.NewOffsetCommitRequestTopicPartition()
	p.Offset, p.Metadata = offset, new("note")
	c := s.kafka(kgo.MaxVersions(byTopicName))
	req.Group, req.Topics = group, []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{p}}}
	check(kerr.ErrorForCode(must(req.RequestWith(s.t.Context(), c)).Topics[0].Partitions[0].ErrorCode))
}

// position returns a group's only position, or -1.
func (s *site) position(group string) int64 {
	c := must(kgo.NewClient(kgo.SeedBrokers(s.cfg.Kafka), kgo.MaxVersions(byTopicName)))
	defer c.Close()
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group = group
	for _, t := range must(req.RequestWith(s.t.Context(), c)).Topics {
		want(s.t, "the position's metadata", *t.Partitions[0].Metadata, "note")
		return t.Partitions[0].Offset
	}
	return -1
}

// end returns the high watermark that a Kafka client is told for partition 0.
func (s *site) end(topic string) int64 {
	req, p := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	p.Timestamp = -1
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	return must(req.RequestWith(s.t.Context(), s.kafka())).Topics[0].Partitions[0].Offset
}

func (s *site) metric(metric string) (value float64) {
	resp := must(http.Get(s.URL() + "/metrics"))
	defer resp.Body.Close()
	_, rest, _ := strings.Cut(string(must(io.ReadAll(resp.Body))), "\n"+metric+" ")
	must(fmt.Sscan(rest, &value))
	return value
}

// A pair is a source, and a server that mirrors it.
type pair struct {
	oncelog.Mirrors
	t        *testing.T
	ctx      context.Context
	from, to *site
}

func newPair(t *testing.T, adjustSource ...func(*site)) *pair {
	t.Parallel()
	p := &pair{t: t, ctx: t.Context(), from: newSite(t, adjustSource...), to: newSite(t)}
	c := must(client.Dial(p.to.URL()))
	t.Cleanup(func() { check(c.Close()) })
	p.Mirrors = must(c.Mirrors())
	return p
}

func (p *pair) mirror(opts oncelog.MirrorOptions) {
	opts.From = []string{p.from.cfg.Kafka}
	check(p.Create(p.ctx, name, opts))
}

// copying starts a mirror of one topic, orders, with ten records, and waits for them.
func (p *pair) copying() *pair {
	p.from.create("orders", oncelog.TopicOptions{})
	p.from.fill("orders", 0, "first", 10)
	p.mirror(oncelog.MirrorOptions{})
	p.awaitCopy("orders")
	return p
}

func (p *pair) pause(paused bool) { check(p.Alter(p.ctx, name, oncelog.MirrorChange{Paused: &paused})) }

func (p *pair) promote(opts oncelog.PromoteOptions) oncelog.Promoted {
	return must(p.Promote(p.ctx, name, opts))
}

func (p *pair) awaitCopy(topics ...string) {
	p.t.Helper()
	for _, topic := range topics {
		eventually(p.t, func() error {
			got, err := p.to.records(topic)
			if err = cmp.Or(err, same(topic, got, must(p.from.records(topic)))); err != nil {
				return fmt.Errorf("%w, with %+v", err, must(p.Status(p.ctx, name)))
			}
			return nil
		})
	}
}

// awaitState waits for a state of a topic, or with no topic of the mirror, whose cause has some text.
func (p *pair) awaitState(topic, state, cause string) {
	p.t.Helper()
	eventually(p.t, func() error {
		s := must(p.Status(p.ctx, name))
		got := s.MirrorProgress
		if i := slices.IndexFunc(s.Topics, func(t oncelog.MirroredTopic) bool { return t.Name == topic }); i >= 0 {
			got = s.Topics[i].MirrorProgress
		} else if topic != "" {
			return fmt.Errorf("%s is not in %+v", topic, s)
		}
		if got.State != state || !strings.Contains(got.Cause, cause) {
			return fmt.Errorf("want %s for %q, in %+v", state, cause, s)
		}
		return nil
	})
}

// byTopicName has the last versions of the requests on positions that name their topics.
var byTopicName = kversion.V3_9_0()
