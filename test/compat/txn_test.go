package compat

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
	"github.com/oncelog/oncelog/test/compat/driver"
)

// Java's and librdkafka's producers commit, abort, die and are fenced in one
// topic. Every client reads only what was committed.
func TestTransactionalProducers(t *testing.T) {
	t.Parallel()
	b := shared(t)
	topic := b.topic(3)
	var committed []event
	for _, name := range []string{"java", "confluent-kafka"} {
		job := driver.Job{Op: driver.Produce, Topic: topic, Codec: "gzip", TransactionalID: b.name()}
		transact := func(p *process, label, command string) {
			events := makeEvents(name+"-"+label, 200)
			p.send(events)
			p.command(command)
			if command == "commit" {
				committed = append(committed, events...)
			}
		}
		killed := b.start(clientNamed(name), job)
		transact(killed, "first", "commit")
		transact(killed, "regretted", "abort")
		transact(killed, "second", "commit")
		transact(killed, "orphaned", "flush")
		killed.kill()

		zombie := b.start(clientNamed(name), job)
		transact(zombie, "third", "commit")
		transact(zombie, "fenced", "flush")
		successor := b.start(clientNamed(name), job)
		transact(successor, "fourth", "commit")
		_, _ = fmt.Fprintln(zombie.stdin, "commit") // If it has noticed already, it has ended.
		if err := zombie.finish(); err == nil || !strings.Contains(strings.ToLower(err.Error()), "fenced") {
			t.Fatalf("a fenced producer's commit ended with: %v", err)
		}
		must(t, successor.finish())
	}

	b.eachClient(func(b *broker, c client) {
		if c.showsMarker {
			b.t.Skip("it hands markers and aborted records to the application, with Kafka too")
		}
		expectOnce(b.t, b.readAll(c, topic, len(committed)), committed)
	})
}

// Kafka Streams counts words exactly while it and the server are killed in turn. The server has
// a default window, and each word carries its line's ID through the repartition topic.
func TestStreamsWordCountUnderKills(t *testing.T) {
	t.Parallel()
	const killsEach = 3
	var derived []string // The output is the user's own topic, and its counts carry the lines' IDs too.
	b := private(t, brokerKinds[0], func(nodes testrig.Cluster) {
		if brokerKinds[0] != "kafka" {
			derived = []string{"dedup.window.ms=0"}
			for _, n := range nodes {
				n.Argv = append(n.Argv, "--set", dedupOn)
			}
		}
	})
	input, output, stateDir := b.topic(2), b.topic(2, derived...), t.TempDir()
	startApp := func() *process {
		argv := javaCommand(t, "WordCount", b.bootstrap(), input, output, stateDir)
		// RocksDB unpacks its library there, and a killed JVM leaves it behind.
		return startProcess(t, "word count", argv, "ROCKSDB_SHAREDLIB_DIR="+t.TempDir())
	}

	want := map[string]int{}
	random := rand.New(rand.NewPCG(1, 2))
	writeLines := func() {
		lines := make([]event, 100)
		for i := range lines {
			words := make([]string, 10)
			for j := range words {
				words[j] = fmt.Sprint("w", random.IntN(200))
				want[words[j]]++
			}
			lines[i] = event{key: strconv.Itoa(i), value: strings.Join(words, " "), id: fmt.Sprint(random.Uint64())}
		}
		b.write(input, lines, kgo.ProducerLinger(0))
	}

	// Each kill comes while counts are flowing, and so inside or next to a transaction.
	app := startApp()
	for round := range 2 * killsEach {
		before := sum(b.ends(output))
		writeLines()
		writeLines()
		app.await(func() error {
			return need(sum(b.ends(output)) > before+100, "no counts come out in round %d", round)
		})
		writeLines()
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		if round%2 == 0 {
			app.kill()
			app = startApp()
		} else {
			b.crash()
		}
	}

	writeLines()
	app.await(func() error {
		got := map[string]int{}
		for _, r := range b.scan(output) {
			word := string(r.Key)
			count, err := strconv.Atoi(string(r.Value))
			if err != nil || count <= got[word] || count > want[word] {
				t.Fatalf("%s is counted %s after %d; it was sent %d times", word, r.Value, got[word], want[word])
			}
			got[word] = count
		}
		total := func(counts map[string]int) (n int) {
			for count := range maps.Values(counts) {
				n += count
			}
			return n
		}
		return need(maps.Equal(got, want), "counted %d words of %d", total(got), total(want))
	})
	b.expectTxnV2(output)
}

// expectTxnV2 checks that a commit in a topic raised its producer's epoch.
func (b *broker) expectTxnV2(topic string) {
	b.t.Helper()
	cl := b.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer cl.Close()
	var written *kgo.Record
	for {
		fetches := cl.PollFetches(b.ctx())
		must(b.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			switch {
			case written == nil && !r.Attrs.IsControl():
				written = r
			case written != nil && r.Attrs.IsControl() && r.Partition == written.Partition && r.ProducerID == written.ProducerID:
				if r.ProducerEpoch != written.ProducerEpoch+1 {
					b.t.Fatalf("a record of epoch %d was committed in epoch %d", written.ProducerEpoch, r.ProducerEpoch)
				}
				return
			}
		}
	}
}

// A transaction that is open when the server dies can still commit, and what was
// aborted stays hidden.
func TestTransactionSurvivesKill(t *testing.T) {
	t.Parallel()
	b := private(t, brokerKinds[0])
	topic, c := b.topic(3), clientNamed("confluent-kafka")
	p := b.start(c, driver.Job{Op: driver.Produce, Topic: topic, TransactionalID: b.name()})
	before, after := makeEvents("before", 200), makeEvents("after", 200)
	p.send(makeEvents("aborted", 200))
	p.command("abort")
	p.send(before)
	p.command("flush")
	b.crash()
	if visible := b.scan(topic); len(visible) > 0 {
		t.Fatalf("%d records are visible before any commit", len(visible))
	}
	p.send(after)
	p.command("commit")
	want := slices.Concat(before, after)
	expectOnce(t, b.readAll(c, topic, len(want)), want)
}
