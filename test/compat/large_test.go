package compat

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// Large writes go straight to their segments, and the journal only refers to them.
// These tests make such writes under the default sizes.

const largePace = 300 * time.Millisecond

// largeRecords returns records whose values cannot be compressed, and follow from their IDs.
func largeRecords(topic, prefix string, count, size int) []*kgo.Record {
	records := make([]*kgo.Record, count)
	for i := range records {
		id := fmt.Sprint(prefix, "-", i)
		records[i] = event{key: id, id: id}.toFranz(topic)
		records[i].Value = make([]byte, size)
		_, _ = rand.NewChaCha8(sha256.Sum256([]byte(id))).Read(records[i].Value) // It never fails.
	}
	return records
}

// digests is fromFranz with a checksum in place of each value.
func digests(records []*kgo.Record) []record {
	converted := fromFranz(records)
	for i, r := range records {
		converted[i].value = fmt.Sprint(crc32.ChecksumIEEE(r.Value))
	}
	return converted
}

func eventsOf(records []record) (events []event) {
	for _, r := range records {
		events = append(events, r.event)
	}
	return events
}

// tail reads a topic's committed records as they come. The result checks them against the final log.
func (b *broker) tail(topic string) (compare func(log []record)) {
	var mu sync.Mutex
	var read []record
	cl := b.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	go func() {
		for ctx := b.t.Context(); ctx.Err() == nil; {
			records := digests(cl.PollFetches(ctx).Records())
			mu.Lock()
			read = append(read, records...)
			mu.Unlock()
		}
	}()
	return func(log []record) {
		b.t.Helper()
		eventually(b.t, func() error {
			mu.Lock()
			defer mu.Unlock()
			return need(len(read) >= len(log), "the reader of %s has %d records of %d", topic, len(read), len(log))
		})
		mu.Lock()
		defer mu.Unlock()
		expectOnce(b.t, read, eventsOf(log))
		b.expectInPlace("read", read, log)
	}
}

// largeWrites must stay at the offsets that were acknowledged.
func (b *broker) largeWrites(count, size int) *workload {
	topic, cl := b.topic(2), b.client()
	compare := b.tail(topic)
	var acked []record
	return &workload{
		name: fmt.Sprintf("records of %d bytes", size),
		step: func(round int) error {
			records := largeRecords(topic, fmt.Sprint(round), count, size)
			err := cl.ProduceSync(b.t.Context(), records...).FirstErr()
			acked = append(acked, digests(records)...)
			return err
		},
		verify: func() {
			log := digests(b.scan(topic))
			expectOnce(b.t, log, eventsOf(acked))
			b.expectInPlace("acknowledged", acked, log)
			compare(log)
		},
	}
}

// largeRepeats sends some of the last round's records again in every third round.
func (b *broker) largeRepeats(partitions int) *workload {
	topic, cl := b.topic(partitions, dedupOn), b.client()
	compare := b.tail(topic)
	var sent []event
	return &workload{
		name: fmt.Sprintf("repeats in %d partitions", partitions),
		step: func(round int) error {
			records := largeRecords(topic, fmt.Sprint(round), 100*partitions, 8<<10)
			if sent = append(sent, eventsOf(digests(records))...); round%3 == 2 {
				records = append(records, largeRecords(topic, fmt.Sprint(round-1), 5, 8<<10)...)
			}
			return cl.ProduceSync(b.t.Context(), records...).FirstErr()
		},
		verify: func() {
			log := digests(b.scan(topic))
			expectOnce(b.t, log, sent)
			compare(log)
		},
	}
}

// largeTransactions commits two of three. One whose commit failed may have either outcome.
func (b *broker) largeTransactions() *workload {
	topic, id := b.topic(2), b.name()
	cl, compare := b.client(kgo.TransactionalID(id)), b.tail(topic)
	var committed []event
	var doubtful [][]event
	return &workload{
		name: "large transactions",
		step: func(round int) error {
			ctx, commit := b.t.Context(), round%3 != 0
			records := largeRecords(topic, fmt.Sprint(round), 6, 200<<10)
			err := cl.BeginTransaction()
			if err == nil {
				err = cl.ProduceSync(ctx, records...).FirstErr()
			}
			if err == nil {
				if err = cl.EndTransaction(ctx, kgo.TransactionEndTry(commit)); commit && err == nil {
					committed = append(committed, eventsOf(digests(records))...)
				} else if commit {
					doubtful = append(doubtful, eventsOf(digests(records)))
				}
			}
			if err != nil && ctx.Err() == nil {
				cl.Close()
				cl = b.client(kgo.TransactionalID(id))
			}
			return nil
		},
		verify: func() {
			eventually(b.t, func() error {
				stable, ends := b.offsets(topic, b.admin.ListCommittedOffsets), b.ends(topic)
				return need(slices.Equal(stable, ends), "the stable offsets stick at %v of %v", stable, ends)
			})
			log := digests(b.scan(topic))
			for _, events := range doubtful {
				if slices.Contains(eventsOf(log), events[0]) {
					committed = append(committed, events...)
				}
			}
			must(b.t, need(len(committed) > 0, "no transaction committed"))
			expectOnce(b.t, log, committed)
			compare(log)
		},
	}
}

// awaitStaging waits until the first node has written a batch only once.
func (b *broker) awaitStaging() {
	b.t.Helper()
	eventually(b.t, func() error { return need(b.metric("oncelog_segment_adopted_bytes_total") > 0, "nothing is staged") })
}

// killAndVerify kills a node and checks its directory.
func (b *broker) killAndVerify(n *testrig.Node) {
	b.t.Helper()
	n.Kill()
	run(b.t, nil, n.Argv[0], "verify", "--data", n.DataDir())
}

func eachTopology(t *testing.T, test func(b *broker)) {
	oncelogOnly(t)
	for _, kind := range []string{"oncelog", "cluster"} {
		t.Run(kind, func(t *testing.T) { test(private(t, kind)) })
	}
}

func TestLargeWritesSurviveKills(t *testing.T) {
	eachTopology(t, func(b *broker) {
		tr := b.startTraffic(largePace,
			b.largeWrites(2000, 1<<10), b.largeWrites(10, 500<<10), b.largeRepeats(1), b.largeRepeats(2), b.largeTransactions())
		b.awaitStaging()
		for i := range 3 {
			tr.awaitProgress()
			n := b.nodes[i%len(b.nodes)]
			if b.killAndVerify(n); len(b.nodes) > 1 {
				tr.awaitProgress()
			}
			must(b.t, n.Start())
		}
		tr.awaitProgress()
		b.crash()
		tr.stopAndVerify()
		for _, n := range b.nodes {
			b.killAndVerify(n)
		}
	})
}

// expectInNoFile fails if any node has the value on its disk.
func (b *broker) expectInNoFile(what string, value []byte) {
	b.t.Helper()
	for _, n := range b.nodes {
		must(b.t, filepath.WalkDir(n.DataDir(), func(path string, entry fs.DirEntry, err error) error {
			var data []byte
			if err == nil && !entry.IsDir() {
				data, err = os.ReadFile(path)
			}
			if errors.Is(err, fs.ErrNotExist) { // The node is running.
				return nil
			}
			// A reference holds a batch's ends, and the segment its middle.
			found := slices.ContainsFunc([]int{0, len(value) / 2, len(value) - 32}, func(at int) bool { return bytes.Contains(data, value[at:at+32]) })
			return errors.Join(err, need(!found, "%s is still in %s", what, path))
		}))
	}
}

// Each secret is sent twice. Its repeat is staged too, and then not stored.
func TestLargeWritesAreErasedUnderLoad(t *testing.T) {
	eachTopology(t, func(b *broker) {
		compacted, truncated := b.topic(1, dedupOn, "cleanup.policy=compact"), b.topic(1, dedupOn)
		bounded, deleted := b.topic(1, "retention.bytes=1048576", "segment.bytes=2097152"), b.topic(1, dedupOn)
		cl := b.client()
		for _, topic := range []string{compacted, truncated, bounded, deleted} {
			for range 2 {
				must(b.t, cl.ProduceSync(b.ctx(), largeRecords(topic, topic, 1, 500<<10)...).FirstErr())
			}
		}
		b.awaitStaging()
		secret := func(topic string) *kgo.Record { return largeRecords(topic, topic, 1, 500<<10)[0] }
		tr := b.startTraffic(largePace, &workload{
			name: "writes to the topics that are cleaned",
			step: func(round int) error {
				var records []*kgo.Record
				for _, topic := range []string{compacted, truncated, bounded} {
					records = append(records, largeRecords(topic, fmt.Sprint(round), 2, 400<<10)...)
				}
				return cl.ProduceSync(b.t.Context(), records...).FirstErr()
			},
			verify: func() {},
		})
		tr.awaitProgress()
		b.cli(nil, "topic", "erase", compacted, "--key", string(secret(compacted).Key))
		b.expectInNoFile("an erased value", secret(compacted).Value)

		b.cli(nil, "topic", "delete", deleted)
		b.cli(nil, "topic", "truncate", truncated, "--before", "1")
		eventually(b.t, func() error { return need(b.starts(bounded)[0] >= 2, "retention keeps the first records") })
		for _, topic := range []string{truncated, bounded} {
			b.cli(nil, "topic", "clean", topic)
			b.expectInNoFile("a value that was dropped", secret(topic).Value)
		}
		b.expectInNoFile("a value of a deleted topic", secret(deleted).Value)
		tr.stopAndVerify()

		b.crash()
		for _, topic := range []string{compacted, truncated} {
			got := len(slices.DeleteFunc(b.scan(topic), func(r *kgo.Record) bool { return r.Value == nil }))
			want := 2 * int(tr.workloads[0].rounds.Load())
			must(b.t, need(got == want, "%s has %d values, want %d", topic, got, want))
		}
	})
}

func TestLargeWritesResumeOnAFullDisk(t *testing.T) {
	oncelogOnly(t)
	const limit = 64 << 20
	b := private(t, "oncelog", func(c testrig.Cluster) { c[0].Argv = append(c[0].Argv, "--max-disk", fmt.Sprint(limit)) })
	filler, cl := b.topic(1), b.client()
	must(t, cl.ProduceSync(b.ctx(), largeRecords(filler, "filler", 80, 500<<10)...).FirstErr())
	b.awaitStaging()

	w, written := b.largeWrites(60, 500<<10), make(chan error, 1)
	go func() { written <- w.step(0) }()
	for range 2 {
		eventually(t, func() error { return need(b.metric("oncelog_disk_full") == 1, "the disk is not full") })
		if used := b.metric("oncelog_topic_disk_bytes") + b.metric("oncelog_journal_disk_bytes"); used > limit {
			t.Fatalf("the node stores %.0f bytes", used)
		}
		b.killAndVerify(b.nodes[0])
		must(t, b.nodes.Start())
	}
	b.cli(nil, "topic", "delete", filler)
	select {
	case err := <-written:
		must(t, err)
	case <-b.ctx().Done():
		t.Fatal("the producer has not resumed")
	}
	w.verify()
}
