package compat

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Set up with Kafka's tools, compaction keeps its deadline on a topic that
// nobody writes to, and a deleted key's values leave the disk.
func TestCompactionDeadline(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	k := private(t, brokerKinds[0]).toolbox()
	topic := k.name()
	k.tool("topics", "--create --topic %s --partitions 6 --replication-factor 1 --config cleanup.policy=compact", topic).prints("Created")
	k.tool("configs", "--alter --entity-type topics --entity-name %s --add-config "+
		"'max.compaction.lag.ms=100, min.cleanable.dirty.ratio=0.0, segment.ms=100, delete.retention.ms=100'", topic).prints("Completed")

	cl := k.client(kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()))
	put := func(value []byte) {
		must(t, cl.ProduceSync(k.ctx(), &kgo.Record{Key: []byte("customer"), Value: value}).FirstErr())
	}
	awaitValues := func(want ...string) {
		eventually(t, func() error {
			var got []string
			for _, r := range k.scan(topic) {
				if r.Value != nil {
					got = append(got, string(r.Value))
				}
			}
			return need(slices.Equal(got, want), "the topic holds %q, want %q", got, want)
		})
	}
	const secret = "secret-address-"
	for i := range 5 {
		put(fmt.Append(nil, secret, i))
	}
	awaitValues(secret + "4")
	k.tool("console-consumer", "--topic %s --from-beginning --max-messages 1", topic).prints(`\A` + secret + "4")
	if len(k.filesWith(secret)) == 0 {
		t.Fatal("the search does not find a value that is stored")
	}

	put(nil)
	awaitValues()
	k.cli(nil, "topic", "clean", topic)
	if files := k.filesWith(secret); len(files) > 0 {
		t.Fatalf("after topic clean, old values are still in %v", files)
	}
}

// filesWith is grep -rl over every node's data directory.
func (b *broker) filesWith(text string) (paths []string) {
	for _, n := range b.nodes {
		must(b.t, filepath.WalkDir(n.DataDir(), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				var data []byte
				if data, err = os.ReadFile(path); bytes.Contains(data, []byte(text)) {
					paths = append(paths, path)
				}
			}
			if os.IsNotExist(err) { // The server is running.
				return nil
			}
			return err
		}))
	}
	return paths
}

// Every client reads through the gaps that compaction leaves, to the end.
func TestEveryClientReadsCompacted(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	b := shared(t)
	topic := b.topic(2, "cleanup.policy=compact", "segment.bytes=1048576")
	events := makeEvents("e", 20_000)
	for i := 0; i < len(events); i += 97 {
		events[i].key = events[i].id // It survives in the middle of its batch.
	}
	for chunk := range slices.Chunk(events, 2000) {
		b.write(topic, chunk)
	}
	b.cli(nil, "topic", "clean", topic)

	latest := map[string]event{}
	for _, e := range events {
		latest[e.key] = e
	}
	survivors := slices.DeleteFunc(events, func(e event) bool { return latest[e.key] != e })
	b.eachClient(func(b *broker, c client) { expectOnce(b.t, b.readAll(c, topic, len(survivors)), survivors) })
}
