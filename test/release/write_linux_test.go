package release

import (
	"archive/zip"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

func TestWriteFixtures(t *testing.T) {
	if os.Getenv("ONCELOG_WRITE_FIXTURES") == "" {
		t.Skip("run `make fixtures`")
	}
	out := t.TempDir()
	writeFixture(t, filepath.Join(out, "single"), 1)
	writeFixture(t, filepath.Join(out, "cluster"), 3)

	file := must(os.Create(filepath.Join("testdata", release+".zip")))
	archive := zip.NewWriter(file)
	check(archive.AddFS(os.DirFS(out)))
	check(archive.Close())
	check(file.Close())
}

// writer fills a running release with one era's contents.
type writer struct {
	t      *testing.T
	ctx    context.Context
	nodes  testrig.Cluster
	remote *client.Client
	facts  *facts
	era    string
}

func writeFixture(t *testing.T, out string, nodes int) {
	c := startRelease(t, nodes, "journal.max.bytes=8MiB", "ids.memory.bytes=4096", "disk.reserve.bytes=65536")
	w := &writer{t: t, ctx: t.Context(), nodes: c, facts: &facts{Peers: map[int32]string{}, Idempotent: map[string]producer{}, OpenTxn: map[string]producer{}}}
	w.remote = must(client.Dial(c[0].URL()))
	defer w.remote.Close()
	stop := func() {
		for _, n := range c {
			check(n.Stop())
		}
	}
	start := func() {
		check(c.Start())
		awaitSettled(t, c)
	}
	keep := func(how string) {
		for i, n := range c {
			check(os.CopyFS(filepath.Join(out, how, fmt.Sprint(i+1)), os.DirFS(n.DataDir())))
		}
	}
	for i, era := range eras {
		if w.era = era; i > 0 {
			stop()
			start()
		}
		w.compacted() // First, since cleaning takes a checkpoint.
		w.segments()
		w.deduplicated()
		w.idSet()
		w.producers()
		w.positions()
		w.access()
	}
	w.liveDefault()
	awaitSettled(t, c)
	c.Kill()
	keep("killed")
	start()
	w.command("backup", filepath.Join(out, "backup"))
	stop()
	keep("stopped")

	for i, n := range c {
		if nodes > 1 {
			w.facts.Peers[int32(i+1)] = n.PeerAddr
		}
	}
	w.facts.Written = time.Now().UTC()
	check(os.WriteFile(filepath.Join(out, "facts.json"), must(json.MarshalIndent(w.facts, "", "\t")), 0o644))
}

func (w *writer) command(args ...string) {
	n := w.nodes[0]
	if out, err := testrig.Command(append([]string{n.Argv[0], "--server", n.URL()}, args...)...).CombinedOutput(); err != nil {
		w.t.Fatalf("%v: %v\n%s", args, err, out)
	}
}

func (w *writer) topic(name string, opts oncelog.TopicOptions) *client.Topic {
	return must(w.remote.CreateTopic(w.ctx, w.era+name, opts))
}

// kafka returns a client that stays open until the nodes are gone, so that it ends nothing.
func (w *writer) kafka(opts ...kgo.Opt) *kgo.Client {
	kafka := must(kgo.NewClient(append(opts, kgo.SeedBrokers(w.nodes.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...))
	w.t.Cleanup(kafka.Close)
	return kafka
}

func (w *writer) compacted() {
	topic := w.topic("compacted", oncelog.TopicOptions{Compact: true})
	for i := range 9 {
		must(topic.Append(w.ctx, oncelog.Record{Key: fmt.Append(nil, "key-", i%3), Value: fmt.Append(nil, "value-", i)}))
	}
	must(topic.Append(w.ctx, oncelog.Record{Key: []byte("key-0")}))
	w.command("topic", "clean", topic.Name())
}

func (w *writer) segments() {
	log := w.topic("segments", oncelog.TopicOptions{SegmentBytes: 1 << 20}).Partition(0)
	for i := range segmentRecords {
		must(log.Append(w.ctx, segmentRecord(i)))
	}
	check(log.TruncateBefore(w.ctx, segmentStart))
	must(w.topic("deleted", oncelog.TopicOptions{}).Append(w.ctx, segmentRecord(0)))
	check(w.remote.DeleteTopic(w.ctx, w.era+"deleted"))
}

func (w *writer) deduplicated() {
	options := func(routing string) oncelog.TopicOptions {
		o := oncelog.TopicOptions{Partitions: 6, DedupWindow: 7 * 24 * time.Hour}
		if routing != "" {
			o.Settings = map[string]string{"dedup.routing": routing}
		}
		return o
	}
	topics := []*client.Topic{w.topic("orders", options("")), w.topic("orders-any", options("any")), w.topic("orders-murmur2", options("murmur2"))}
	for _, topic := range topics {
		must(topic.Append(w.ctx, orders(0, orderIDs/2)...))
	}
	w.command("ids", "rotate-key")
	kafka := w.kafka(kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	for i, topic := range topics {
		must(topic.Append(w.ctx, orders(orderIDs/2-10, orderIDs)...))
		check(kafka.ProduceSync(w.ctx, placedOrders(topic.Name(), i == 1)...).FirstErr())
	}
}

func (w *writer) idSet() {
	set := must(w.remote.EnsureIDSet(w.ctx, w.era+"emails", oncelog.IDSetOptions{Window: 7 * 24 * time.Hour, LockTimeout: time.Hour, Shards: 2}))
	done := append(numbered("mail-", 0, setIDs), "forgotten")
	must(set.Lock(w.ctx, "mailer", append(done, "locked", "rolled-back")...))
	must(set.Commit(w.ctx, "mailer", done...))
	must(set.Forget(w.ctx, "mailer", "forgotten"))
	must(set.Rollback(w.ctx, "mailer", "rolled-back"))
}

func (w *writer) producers() {
	kafka, topic := w.kafka(), w.topic("idempotent", oncelog.TopicOptions{}).Name()
	id, epoch, err := kafka.ProducerID(w.ctx)
	check(err)
	w.facts.Idempotent[w.era] = producer{id, epoch}
	for sequence := range int32(3) {
		produceBatch(w.ctx, kafka, topic, producer{id, epoch}, sequence)
	}

	topic = w.topic("transactions", oncelog.TopicOptions{SegmentBytes: 200}).Name()
	kafka = w.kafka(kgo.TransactionalID(w.era+"payer"), kgo.TransactionTimeout(15*time.Minute))
	for _, value := range []string{"committed", "aborted", "committed again", "open"} {
		check(kafka.BeginTransaction())
		check(kafka.ProduceSync(w.ctx, &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
		if value != "open" {
			check(kafka.EndTransaction(w.ctx, value != "aborted"))
		}
	}
	id, epoch, err = kafka.ProducerID(w.ctx)
	check(err)
	w.facts.OpenTxn[w.era] = producer{id, epoch}
}

func (w *writer) positions() {
	topic := must(w.remote.Topic(w.ctx, w.era+"segments"))
	cursor := must(topic.Partition(0).Cursor(w.ctx, w.era+"cursor"))
	must(cursor.Next(w.ctx, 20))
	check(cursor.MarkDelete(w.ctx, 9))
	check(cursor.Ack(w.ctx, 12, 14))

	member := w.kafka(kgo.ConsumerGroup(w.era+"group"), kgo.ConsumeTopics(topic.Name()), kgo.DisableAutoCommit(), kgo.RequestRetries(1))
	check(member.CommitRecords(w.ctx, member.PollRecords(w.ctx, 3).Records()...))
}

func (w *writer) access() {
	file := filepath.Join(w.t.TempDir(), "password")
	check(os.WriteFile(file, []byte(password), 0o600))
	w.command("user", "add", w.era+user, "--new-password-file", file)
	w.command("acl", "add", w.era+user, "--allow", "read", "--topic", w.era+"orders")
}

func (w *writer) liveDefault() {
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker,
		Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "message.max.bytes", Value: new("2000000")}},
	}}}
	check(kerr.ErrorForCode(must(req.RequestWith(w.ctx, w.kafka())).Resources[0].ErrorCode))
}
