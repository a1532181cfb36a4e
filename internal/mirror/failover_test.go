//go:build linux

package mirror_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// A cluster is three processes, and a client of them all.
type cluster struct {
	*client.Client
	nodes testrig.Cluster
}

func startCluster(t *testing.T) *cluster {
	nodes := must(testrig.Oncelog(testrig.Options{Dir: t.TempDir(), Nodes: 3}))
	var urls []string
	for _, n := range nodes {
		urls = append(urls, n.URL())
	}
	t.Cleanup(func() {
		nodes.Kill()
		for _, n := range nodes {
			if t.Failed() {
				t.Log(n.LogTail())
			}
		}
	})
	check(nodes.Start())
	c := &cluster{must(client.Dial(strings.Join(urls, ","), client.WithRetryFor(patience))), nodes}
	t.Cleanup(func() { check(c.Close()) })
	return c
}

func (c *cluster) topic(name string) *oncelog.Topic { return must(c.Topic(context.Background(), name)) }

func (c *cluster) read(topic string, partition int32) (all []oncelog.Record) {
	for r, err := range c.topic(topic).Partition(partition).Read(context.Background()) {
		all = append(all, must(r, err))
	}
	return all
}

// writeRound writes to each topic. What fails is left in doubt, since the test reads what the source has.
func writeRound(nodes testrig.Cluster, round int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	opts := []kgo.Opt{kgo.SeedBrokers(nodes.Addrs()...), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codecs[round%len(codecs)])}
	plain, txn := must(kgo.NewClient(opts...)), must(kgo.NewClient(append(opts, kgo.TransactionalID("writer"))...))
	defer plain.Close()
	defer txn.Close()
	defer context.AfterFunc(ctx, func() { plain.Close(); txn.Close() })()
	records := func(topic string) (all []*kgo.Record) {
		for i := range 30 {
			id := fmt.Append(nil, round, "/", i)
			all = append(all, &kgo.Record{Topic: topic, Partition: int32(i % failoverPartitions), Key: fmt.Append(nil, (round+i)%40),
				Value: slices.Repeat(id, 50), Headers: []kgo.RecordHeader{{Key: "event", Value: id}}})
		}
		return all
	}
	updates := records("compacted")
	updates[0].Value = nil
	if err := errors.Join(plain.ProduceSync(ctx, append(updates, records("trimmed")...)...).FirstErr(), txn.BeginTransaction()); err != nil {
		return err
	}
	if err := txn.ProduceSync(ctx, records("transactional")...).FirstErr(); err != nil {
		return err
	}
	return txn.EndTransaction(ctx, round%3 != 0)
}

const failoverPartitions = 3

func TestAStandbyClusterTakesOver(t *testing.T) {
	if os.Getenv("ONCELOG_STANDBY") == "" {
		t.Skip("run by make standby")
	}
	ctx, from, to := t.Context(), startCluster(t), startCluster(t)
	topics := []string{"compacted", "transactional", "trimmed"}
	for _, topic := range topics {
		must(from.CreateTopic(ctx, topic, oncelog.TopicOptions{Partitions: failoverPartitions, Compact: topic == "compacted"}))
	}
	var rounds atomic.Int64
	var stopped atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for round := 0; !stopped.Load(); round++ {
			if writeRound(from.nodes, round) == nil {
				rounds.Add(1)
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
	stopWriting := func() { stopped.Store(true); writer.Wait() }
	defer stopWriting()
	awaitRounds := func(n int64) {
		goal := rounds.Load() + n
		eventually(t, func() error { return same("whether the source takes writes", rounds.Load() >= goal, true) })
	}
	awaitRounds(10)
	check(from.topic("trimmed").Partition(0).TruncateBefore(ctx, 47))
	if cleaned := must(from.topic("compacted").Clean(ctx)); len(from.read("compacted", 0)) >= int(must(from.topic("compacted").Partition(0).Tell(ctx))) {
		t.Fatalf("the source has not compacted: %+v", cleaned)
	}

	mirrors := must(to.Mirrors())
	check(mirrors.Create(ctx, name, oncelog.MirrorOptions{From: from.nodes.Addrs(),
		Settings: map[string]string{"dedup.window.ms": "3600000", "dedup.id": "header:event"}}))
	for i := range from.nodes {
		for _, n := range []*testrig.Node{to.nodes[i], from.nodes[i]} {
			n.Kill()
			awaitRounds(3)
			check(n.Start())
			awaitRounds(3)
		}
	}
	check(from.topic("trimmed").Partition(1).TruncateBefore(ctx, 101))

	// All that the source has now must arrive. What it takes afterwards may be lost with it.
	cursor := must(from.topic("transactional").Partition(0).Cursor(ctx, "billing"))
	done := must(cursor.Next(ctx, 25))
	check(cursor.MarkDelete(ctx, done[len(done)-1].Offset))
	committed := map[string][][]oncelog.Record{}
	for _, topic := range topics {
		for i := range int32(failoverPartitions) {
			committed[topic] = append(committed[topic], from.read(topic, i))
		}
	}
	read := time.Now()
	eventually(t, func() error {
		s, err := mirrors.Status(ctx, name)
		if err == nil && !s.CaughtUp.After(read.Add(5*time.Second)) { // That leaves time for a survey.
			err = fmt.Errorf("the standby is behind: %+v", s)
		}
		return err
	})
	from.nodes.Kill()
	eventually(t, func() error { return same("the state", must(mirrors.Status(ctx, name)).State, "retrying") })
	want(t, "the promoted topics", must(mirrors.Promote(ctx, name, oncelog.PromoteOptions{Force: true})).Topics, topics)

	// The source comes back only to be compared.
	stopWriting()
	check(from.nodes.Start())
	for _, topic := range topics {
		for i := range int32(failoverPartitions) {
			got, all := to.read(topic, i), from.read(topic, i)
			last := committed[topic][i][len(committed[topic][i])-1].Offset
			if len(got) == 0 || got[len(got)-1].Offset < last {
				t.Fatalf("%s-%d ends before offset %d", topic, i, last)
			}
			end := got[len(got)-1].Offset
			all = slices.DeleteFunc(all, func(r oncelog.Record) bool { return r.Offset > end })
			if topic == "compacted" { // Each side compacts by itself.
				got, all = latest(got), latest(all)
			}
			want(t, fmt.Sprint(topic, "-", i), lines(got), lines(all))
			t.Logf("%s-%d has %d records up to offset %d", topic, i, len(got), end)

			old := got[len(got)/2]
			results := must(to.topic(topic).Partition(i).Append(ctx, oncelog.Record{Key: old.Key, Value: old.Value, ID: old.ID}, oncelog.Record{Key: old.Key, Value: []byte("new"), ID: fmt.Sprint("new", i)}))
			if !results[0].Duplicate || results[1].Duplicate || results[1].Offset <= end {
				t.Errorf("%s-%d ended at offset %d, and a retry and a new record gave %+v", topic, i, end, results)
			}
		}
	}
	next := must(must(to.topic("transactional").Partition(0).Cursor(ctx, "billing")).Next(ctx, 1))[0]
	want(t, "the cursor's next record", next.Offset, committed["transactional"][0][len(done)].Offset)
}

// latest returns the last record of each key, in order.
func latest(records []oncelog.Record) []oncelog.Record {
	last := map[string]int64{}
	for _, r := range records {
		last[string(r.Key)] = r.Offset
	}
	return slices.DeleteFunc(records, func(r oncelog.Record) bool { return r.Offset != last[string(r.Key)] })
}

// lines shows the event's ID wherever a side keeps it.
func lines(records []oncelog.Record) (all []string) {
	for _, r := range records {
		for _, h := range r.Headers {
			r.ID += string(h.Value)
		}
		all = append(all, fmt.Sprintf("%d %d %s %s %q", r.Offset, r.Time.UnixNano(), r.ID, r.Key, r.Value))
	}
	return all
}
