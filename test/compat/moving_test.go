package compat

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
	"github.com/oncelog/oncelog/test/compat/driver"
)

// A move is a Kafka in use, and the cluster that is to replace it.
type move struct {
	t        *testing.T
	from, to *broker

	trimmed, compacted, transactional string
	lines, counts                     string // The Streams application's input and output.
	words                             map[string]int
	rounds                            atomic.Int64 // of writing
}

// A team moves as docs/moving.md says, while nodes on both sides are killed.
func TestMovingFromKafka(t *testing.T) {
	kafkaNodes, _ := strconv.Atoi(os.Getenv("COMPAT_MOVE"))
	if kafkaNodes == 0 {
		t.Skip("run by make compat-move")
	}
	m := newMove(t, kafkaNodes)
	stopWriting := m.keepWriting()
	m.awaitRounds(2 * len(codecs))
	m.trim()
	m.awaitCompaction()
	m.grant()
	stateDir := t.TempDir()
	app := m.startWordCount(m.from, stateDir)
	m.countWords(m.from, app)

	create := []string{"mirror", "create", "kafka", "--from", m.from.bootstrap()}
	plan := m.to.cli(nil, append(create, "--dry-run")...)
	t.Log("\n" + plan)
	for _, want := range []string{m.trimmed, "-changelog", "-repartition", "1.0 MiB/s", "alice"} {
		must(t, need(strings.Contains(plan, want), "the dry run does not mention %s", want))
	}
	must(t, need(!strings.Contains(m.to.cli(nil, "topic", "list"), m.trimmed), "the dry run made a topic"))
	m.to.cli(nil, create...)

	readers := m.startGroups(m.from)
	for _, r := range readers {
		r.awaitLines(100)
	}
	m.countWords(m.from, app)
	app.stop()
	for i, n := range m.to.nodes {
		m.crash(n)
		if i == 0 {
			for _, r := range readers {
				r.stop()
			}
		}
		if i < len(m.from.nodes) {
			m.crash(m.from.nodes[i])
		}
	}
	t.Log("\n" + m.to.cli(nil, "mirror", "verify", "kafka"))

	m.writeWords(m.from) // These are counted only after the move.
	stopWriting()
	t.Log("\n" + m.to.cli(nil, "mirror", "status", "kafka"))
	t.Log("\n" + m.to.cli(nil, "mirror", "promote", "kafka"))
	m.expectSameRecords()
	m.expectSameSettings()
	m.expectSameAccess()
	sourceEnds := m.from.ends(m.transactional)
	m.from.nodes.Kill()

	after := toFranz(m.transactional, makeEvents("after", 100))
	must(t, m.to.client().ProduceSync(m.to.ctx(), after...).FirstErr())
	for _, r := range after {
		must(t, need(r.Offset >= sourceEnds[r.Partition], "offset %d of partition %d is used again; the source ended at %v", r.Offset, r.Partition, sourceEnds))
	}
	m.expectGroupsGoOn(readers)

	// The application goes on with its own files, and then with only the changelog.
	app = m.startWordCount(m.to, stateDir)
	m.countWords(m.to, app)
	app.kill()
	m.countWords(m.to, m.startWordCount(m.to, t.TempDir()))
}

func newMove(t *testing.T, kafkaNodes int) *move {
	nodes, err := testrig.Kafka(testrig.Options{Dir: t.TempDir(), Nodes: kafkaNodes, Env: []string{"JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1"}, Settings: []string{
		"log.initial.task.delay.ms=0", "log.cleaner.backoff.ms=500", "log.cleaner.dedupe.buffer.size=4000000", "group.min.session.timeout.ms=100",
		"offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2", "transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
		"log.retention.hours=100", "message.max.bytes=2000000",
		"log.flush.start.offset.checkpoint.interval.ms=50", // A killed Kafka otherwise brings back what it deleted in the last minute.
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS",
	}})
	must(t, err)
	must(t, nodes.Start())
	t.Cleanup(nodes.Kill)
	from := attach(t, "kafka", nodes)
	return &move{
		t: t, from: from, to: private(t, "cluster"), words: map[string]int{},
		trimmed: from.topic(2), transactional: from.topic(3), lines: from.topic(2), counts: from.topic(2),
		compacted: from.topic(2, "cleanup.policy=compact", "segment.ms=2000", "min.cleanable.dirty.ratio=0.01"),
	}
}

var codecs = []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}

// keepWriting writes to each topic in each codec in turn. What fails is left in doubt, since the test reads what the source has.
func (m *move) keepWriting() (stop func()) {
	var stopped atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for round := 0; !stopped.Load(); round++ {
			if err := m.writeRound(round); err == nil {
				m.rounds.Add(1)
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	stop = func() {
		stopped.Store(true)
		writer.Wait()
	}
	m.t.Cleanup(stop)
	return stop
}

func (m *move) writeRound(round int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	opts := []kgo.Opt{kgo.SeedBrokers(m.from.nodes.Addrs()...), kgo.MetadataMinAge(100 * time.Millisecond), kgo.ProducerBatchCompression(codecs[round%len(codecs)])}
	plain, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer plain.Close()
	txn, err := kgo.NewClient(append(opts, kgo.TransactionalID("writer"), kgo.TransactionTimeout(10*time.Second))...)
	if err != nil {
		return err
	}
	defer txn.Close()
	defer context.AfterFunc(ctx, func() { plain.Close(); txn.Close() })()

	events := makeEvents(fmt.Sprint("round", round), 60)
	updates := toFranz(m.compacted, events[round%20:40])
	updates[0].Value = nil
	if err := errors.Join(plain.ProduceSync(ctx, append(updates, toFranz(m.trimmed, events)...)...).FirstErr(), txn.BeginTransaction()); err != nil {
		return err
	}
	if err := txn.ProduceSync(ctx, toFranz(m.transactional, events)...).FirstErr(); err != nil {
		return err
	}
	return txn.EndTransaction(ctx, kgo.TransactionEndTry(round%3 != 0))
}

func (m *move) awaitRounds(n int) {
	m.t.Helper()
	want := m.rounds.Load() + int64(n)
	eventually(m.t, func() error { return need(m.rounds.Load() >= want, "nothing is being written") })
}

// crash keeps a node down while some is written, if the source can take that.
func (m *move) crash(n *testrig.Node) {
	m.t.Helper()
	if n.Kill(); len(m.from.nodes) > 1 || m.from.nodes[0].Running() {
		m.awaitRounds(3)
	}
	must(m.t, n.Start())
	m.awaitRounds(3)
}

// trim moves the start into the middle of a batch.
func (m *move) trim() {
	before := kadm.Offsets{}
	before.AddOffset(m.trimmed, 0, 47, -1)
	before.AddOffset(m.trimmed, 1, 101, -1)
	deleted, err := m.from.admin.DeleteRecords(m.from.ctx(), before)
	must(m.t, errors.Join(err, deleted.Error()))
}

func (m *move) awaitCompaction() {
	eventually(m.t, func() error {
		written := sum(m.from.ends(m.compacted))
		return need(int64(len(m.from.scan(m.compacted))) < written, "the source has not compacted")
	})
}

// grant adds ACLs that between them have each kind of resource, pattern, principal, host and permission.
func (m *move) grant() {
	admin, ctx := m.from.admin, m.from.ctx()
	for _, b := range []*kadm.ACLBuilder{
		kadm.NewACLs().Topics("orders-").Groups("app-").ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:alice").AllowHosts("*").Operations(kadm.OpRead),
		kadm.NewACLs().Topics("*").ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:*").AllowHosts("*").Operations(kadm.OpDescribe),
		kadm.NewACLs().Topics("payroll").Groups("audit").ResourcePatternType(kadm.ACLPatternLiteral).Deny("User:CN=bob,O=Shop").DenyHosts("*").Operations(kadm.OpAll),
		kadm.NewACLs().TransactionalIDs("writer").ResourcePatternType(kadm.ACLPatternLiteral).Deny("User:bob").DenyHosts("10.0.0.1").Operations(kadm.OpWrite),
		kadm.NewACLs().TransactionalIDs("app-").ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:alice").AllowHosts("10.0.0.2").Operations(kadm.OpWrite),
		kadm.NewACLs().Clusters().ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:ops").AllowHosts("*").Operations(kadm.OpAlter, kadm.OpIdempotentWrite),
	} {
		results, err := admin.CreateACLs(ctx, b)
		for _, r := range results {
			err = errors.Join(err, r.Err)
		}
		must(m.t, err)
	}
	altered, err := admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("alice")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1 << 20}},
	}})
	must(m.t, err)
	must(m.t, altered[0].Err)
}

func (m *move) expectSameAccess() {
	lines := func(args ...string) (all []string) {
		for line := range strings.Lines(m.to.cli(nil, args...)) {
			all = append(all, strings.Join(strings.Fields(line), " "))
		}
		return slices.Sorted(slices.Values(all[1:]))
	}
	want := []string{
		"* allow describe topic * *",
		"CN=bob,O=Shop deny all group audit *",
		"CN=bob,O=Shop deny all topic payroll *",
		"alice allow read group app-* *",
		"alice allow read topic orders-* *",
		"alice allow write transactional-id app-* 10.0.0.2",
		"bob deny write transactional-id writer 10.0.0.1",
		"ops allow alter cluster kafka-cluster *",
		"ops allow idempotent-write cluster kafka-cluster *",
	}
	got := lines("acl", "list")
	must(m.t, need(slices.Equal(got, want), "the ACLs are\n%s", strings.Join(got, "\n")))
	got = lines("quota", "list")
	must(m.t, need(slices.Equal(got, []string{"alice - 1.0 MiB/s - -"}), "the quotas are %q", got))
}

// expectSameSettings compares those in effect. The source's topics only inherit the first two.
func (m *move) expectSameSettings() {
	names := []string{"retention.ms", "max.message.bytes", "retention.bytes", "cleanup.policy", "segment.ms", "segment.bytes",
		"min.cleanable.dirty.ratio", "delete.retention.ms", "min.compaction.lag.ms", "message.timestamp.type"}
	topics, err := m.from.admin.ListTopics(m.from.ctx())
	must(m.t, err)
	read := func(b *broker) map[string]string {
		described, err := b.admin.DescribeTopicConfigs(b.ctx(), topics.Names()...)
		must(m.t, err)
		all := map[string]string{}
		for _, topic := range described {
			must(m.t, topic.Err)
			for _, c := range topic.Configs {
				if slices.Contains(names, c.Key) {
					all[c.Key+" of "+topic.Name] = c.MaybeValue()
				}
			}
		}
		return all
	}
	theirs, ours := read(m.from), read(m.to)
	must(m.t, need(theirs["retention.ms of "+m.trimmed] == "360000000", "the source's settings are %v", theirs))
	for name, want := range theirs {
		must(m.t, need(ours[name] == want, "%s is %q, want %q", name, ours[name], want))
	}
}

// stored is all that a reader is told of a record.
type stored struct {
	partition  int32
	offset, at int64
	key, value []byte
	headers    []kgo.RecordHeader
}

func (m *move) expectSameRecords() {
	topics, err := m.from.admin.ListTopics(m.from.ctx())
	must(m.t, err)
	for _, topic := range topics.Names() {
		// Each side compacts in its own time, so there only each key's last record must agree.
		compacts := topic == m.compacted || strings.HasSuffix(topic, "-changelog")
		starts := m.from.starts(topic)
		read := func(b *broker) map[string]stored {
			all := map[string]stored{}
			for _, r := range b.scan(topic) {
				place := fmt.Sprint(r.Partition, "@", r.Offset)
				if compacts {
					place = fmt.Sprint(r.Partition, ":", string(r.Key))
				}
				if r.Offset >= starts[r.Partition] {
					all[place] = stored{r.Partition, r.Offset, r.Timestamp.UnixMilli(), bytes.Clone(r.Key), bytes.Clone(r.Value), r.Headers}
				}
			}
			return all
		}
		theirs, ours := read(m.from), read(m.to)
		for place, want := range theirs {
			must(m.t, need(reflect.DeepEqual(ours[place], want), "%s %s is %+v, want %+v", topic, place, ours[place], want))
		}
		must(m.t, need(len(ours) == len(theirs), "%s has %d records, and the source %d", topic, len(ours), len(theirs)))
		m.t.Logf("%s: %d records agree", topic, len(ours))
	}
	used := map[uint8]bool{}
	for _, r := range m.to.scan(m.transactional) {
		used[r.Attrs.CompressionType()] = true
	}
	must(m.t, need(len(used) == len(codecs), "the copy has only the codecs %v", used))
	must(m.t, need(slices.Equal(m.to.starts(m.trimmed), m.from.starts(m.trimmed)), "%s starts at %v", m.trimmed, m.to.starts(m.trimmed)))
}

func (m *move) startGroups(b *broker) map[string]*process {
	readers := map[string]*process{}
	for _, name := range []string{"java", "confluent-kafka"} {
		readers[name] = b.start(clientNamed(name), driver.Job{Op: driver.Join, Topic: m.transactional, Group: name})
	}
	return readers
}

// expectGroupsGoOn gives each group the new address, and nothing else.
func (m *move) expectGroupsGoOn(before map[string]*process) {
	var all []event
	for _, r := range fromFranz(m.to.scan(m.transactional)) {
		all = append(all, r.event)
	}
	for name, after := range m.startGroups(m.to) {
		read := before[name].records()
		after.awaitLines(len(all) - len(read))
		after.stop()
		expectOnce(m.t, append(read, after.records()...), all)
		m.t.Logf("%s read %d records before the move and %d after", name, len(read), len(after.records()))
	}
}

func (m *move) startWordCount(b *broker, stateDir string) *process {
	argv := javaCommand(m.t, "WordCount", b.bootstrap(), m.lines, m.counts, stateDir)
	return startProcess(m.t, "word count", argv, "ROCKSDB_SHAREDLIB_DIR="+m.t.TempDir())
}

func (m *move) writeWords(b *broker) {
	lines := make([]event, 200)
	for i := range lines {
		words := []string{fmt.Sprint("w", i%7), fmt.Sprint("w", i%50)}
		for _, word := range words {
			m.words[word]++
		}
		lines[i] = event{key: strconv.Itoa(i), value: strings.Join(words, " ")}
	}
	b.write(m.lines, lines)
}

// countWords writes more words, and waits for the counts of all that were ever written.
func (m *move) countWords(b *broker, app *process) {
	m.t.Helper()
	m.writeWords(b)
	app.await(func() error {
		got := map[string]int{}
		for _, r := range b.scan(m.counts) {
			word := string(r.Key)
			count, err := strconv.Atoi(string(r.Value))
			must(m.t, errors.Join(err, need(got[word] < count && count <= m.words[word], "%s is counted %d after %d, of %d", word, count, got[word], m.words[word])))
			got[word] = count
		}
		return need(maps.Equal(got, m.words), "the counts are %v, want %v", got, m.words)
	})
}

// A hosted Kafka often gives its users rights on topics and groups alone.
func TestMovingWithoutRightsOnTheCluster(t *testing.T) {
	if os.Getenv("COMPAT_MOVE") == "" {
		t.Skip("run by make compat-move")
	}
	nodes, err := describeBroker("kafka", t.TempDir(),
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found=true")
	must(t, err)
	must(t, nodes.Start())
	t.Cleanup(nodes.Kill)
	from, to := attach(t, "kafka", nodes), private(t, "oncelog")
	topic, events := from.topic(2), makeEvents("e", 100)
	from.write(topic, events)
	// The cluster's first ACL ends all other rights on it. The broker itself needs this one.
	_, err = from.admin.CreateACLs(from.ctx(),
		kadm.NewACLs().Clusters().ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:ANONYMOUS").AllowHosts("*").Operations(kadm.OpClusterAction))
	must(t, err)

	create := []string{"mirror", "create", "kafka", "--from", from.bootstrap()}
	eventually(t, func() error {
		plan := strings.Join(strings.Fields(to.cli(nil, append(create, "--dry-run")...)), " ")
		return need(strings.Contains(plan, "acl all") && strings.Contains(plan, "quota all") && strings.Contains(plan, "password all"), "the plan is %s", plan)
	})
	to.cli(nil, create...)
	to.cli(nil, "mirror", "promote", "kafka")
	expectOnce(t, fromFranz(to.scan(topic)), events)
}
