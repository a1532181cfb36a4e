package compat

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// A broker is a running oncelog or Kafka, as one test sees it.
type broker struct {
	t     *testing.T
	kind  string
	nodes testrig.Cluster
	admin *kadm.Client
}

// describeBroker prepares servers whose timers are short enough for tests.
func describeBroker(kind, dir string, settings ...string) (testrig.Cluster, error) {
	o := testrig.Options{Dir: dir, Settings: append([]string{
		"log.retention.check.interval.ms=200", "log.cleaner.backoff.ms=200", "group.min.session.timeout.ms=100",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
		"group.consumer.min.session.timeout.ms=100", "group.consumer.min.heartbeat.interval.ms=50",
		"group.consumer.assignment.interval.ms=0", "group.consumer.assignor.offload.enable=false",
		"group.share.min.session.timeout.ms=100", "group.share.min.heartbeat.interval.ms=50", "group.share.min.record.lock.duration.ms=1000",
		"group.share.assignment.interval.ms=0", "group.share.assignor.offload.enable=false",
	}, settings...)}
	switch kind {
	case "oncelog":
		return testrig.Oncelog(o)
	case "cluster":
		o.Nodes = 3
		return testrig.Oncelog(o)
	case "kafka":
		o.Env = []string{"JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1"}
		o.Settings = append(o.Settings, "log.initial.task.delay.ms=0", "log.retention.ms=-1",
			"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1", "share.coordinator.state.topic.num.partitions=1")
		return testrig.Kafka(o)
	}
	return nil, fmt.Errorf("COMPAT_BROKERS names %q; the choices are oncelog, cluster and kafka", kind)
}

type sharedServers struct {
	once  sync.Once
	nodes testrig.Cluster
	err   error
}

var sharedByKind sync.Map

// shared returns the broker under test that all tests use, and none may kill.
func shared(t *testing.T) *broker { return sharedOfKind(t, brokerKinds[0]) }

func sharedOfKind(t *testing.T, kind string) *broker {
	t.Helper()
	entry, _ := sharedByKind.LoadOrStore(kind, &sharedServers{})
	s := entry.(*sharedServers)
	s.once.Do(func() {
		if s.nodes, s.err = describeBroker(kind, filepath.Join(workDir, kind)); s.err == nil {
			s.err = s.nodes.Start()
		}
	})
	must(t, s.err)
	return attach(t, kind, s.nodes)
}

func stopSharedBrokers() {
	for _, entry := range sharedByKind.Range {
		entry.(*sharedServers).nodes.Kill()
	}
}

// private starts a broker for one test. Each of prepare may change it first.
func private(t *testing.T, kind string, prepare ...func(testrig.Cluster)) *broker {
	t.Helper()
	nodes, err := describeBroker(kind, t.TempDir())
	must(t, err)
	for _, p := range prepare {
		p(nodes)
	}
	must(t, nodes.Start())
	t.Cleanup(nodes.Kill)
	return attach(t, kind, nodes)
}

func attach(t *testing.T, kind string, nodes testrig.Cluster) *broker {
	shared := strings.HasPrefix(nodes[0].Dir, workDir)
	b := &broker{t: t, kind: kind, nodes: nodes}
	b.admin = kadm.NewClient(b.client())
	b.admin.SetTimeoutMillis(int32(patience.Milliseconds()))
	t.Cleanup(func() {
		for _, n := range nodes {
			if t.Failed() && (!n.Running() || !shared) {
				t.Logf("log of %s (running: %v):\n%s", n.Addr, n.Running(), n.LogTail())
			}
		}
	})
	return b
}

// in returns the same broker for a subtest.
func (b *broker) in(t *testing.T) *broker { return attach(t, b.kind, b.nodes) }

// oncelogOnly skips a test of what Kafka lacks.
func oncelogOnly(t *testing.T) {
	if brokerKinds[0] == "kafka" {
		t.Skip("Kafka lacks this")
	}
}

func (b *broker) bootstrap() string { return strings.Join(b.nodes.Addrs(), ",") }

// crash kills every node at once, and starts them again.
func (b *broker) crash() {
	b.t.Helper()
	b.nodes.Kill()
	must(b.t, b.nodes.Start())
}

// ctx bounds one step of a test.
func (b *broker) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	b.t.Cleanup(cancel)
	return ctx
}

// client returns a franz-go client that lasts for the test.
func (b *broker) client(opts ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	cl, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(b.nodes.Addrs()...), kgo.ClientID("suite"), kgo.MetadataMinAge(20 * time.Millisecond),
	}, opts...)...)
	must(b.t, err)
	b.t.Cleanup(cl.Close)
	return cl
}

var (
	nameCount   atomic.Int64
	notInATopic = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

// name returns a new name for a topic, group or transaction.
func (b *broker) name() string {
	return fmt.Sprintf("%s-%d", notInATopic.ReplaceAllString(b.t.Name(), "-"), nameCount.Add(1))
}

// topic creates a topic and waits until it answers. Settings are NAME=VALUE.
func (b *broker) topic(partitions int, settings ...string) string {
	b.t.Helper()
	configs := map[string]*string{}
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		configs[name] = &value
	}
	topic := b.name()
	_, err := b.admin.CreateTopic(b.ctx(), int32(partitions), -1, configs, topic)
	must(b.t, err)
	b.awaitTopic(topic, partitions)
	return topic
}

func (b *broker) awaitTopic(topic string, partitions int) {
	b.t.Helper()
	eventually(b.t, func() error {
		got := len(b.ends(topic))
		return need(got == partitions, "%s has %d partitions, want %d", topic, got, partitions)
	})
}

// awaitEmpty waits until retention has deleted all of a topic's records.
func (b *broker) awaitEmpty(topic string) {
	b.t.Helper()
	eventually(b.t, func() error {
		starts, ends := b.starts(topic), b.ends(topic)
		return need(slices.Equal(starts, ends), "%s still holds %v to %v", topic, starts, ends)
	})
}

// ends and starts return an offset for each partition.
func (b *broker) ends(topic string) []int64   { return b.offsets(topic, b.admin.ListEndOffsets) }
func (b *broker) starts(topic string) []int64 { return b.offsets(topic, b.admin.ListStartOffsets) }

func (b *broker) offsets(topic string, list func(context.Context, ...string) (kadm.ListedOffsets, error)) (offsets []int64) {
	b.t.Helper()
	ctx := b.ctx()
	eventually(b.t, func() error {
		listed, err := list(ctx, topic)
		if err := errors.Join(err, listed.Error()); err != nil {
			return fmt.Errorf("list offsets of %s: %w", topic, err)
		}
		offsets = make([]int64, len(listed[topic]))
		for p := range offsets {
			offsets[p] = listed[topic][int32(p)].Offset
		}
		return need(len(offsets) > 0, "%s has no partitions", topic)
	})
	return offsets
}

func sum(values []int64) (total int64) {
	for _, v := range values {
		total += v
	}
	return total
}

// cli runs a client command of the oncelog binary, and returns its output.
func (b *broker) cli(stdin io.Reader, args ...string) string {
	b.t.Helper()
	bin, err := testrig.Binary()
	must(b.t, err)
	return run(b.t, stdin, append(append([]string{bin}, args...), "--server", b.nodes[0].URL())...)
}

// run runs a command to its end, and returns its standard output.
func run(t *testing.T, stdin io.Reader, argv ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := testrig.Command(argv...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	must(t, cmd.Start())
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, &stderr)
	}
	return stdout.String()
}
