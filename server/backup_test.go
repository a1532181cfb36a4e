package server_test

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/server"
)

const (
	relayWorkers = 4
	relayInputs  = 5000
)

// relayOne moves a worker's next input to two topics, and its cursor past it, in one transaction.
func relayOne(ctx context.Context, store *oncelog.Store, worker int, cursor oncelog.Cursor) error {
	records, err := cursor.Next(ctx, 1)
	if err != nil {
		return err
	}
	return store.Transact(ctx, func(tx *oncelog.Txn) error {
		for _, name := range []string{"left", "right"} {
			out := oncelog.Record{ID: fmt.Sprint(worker, "/", records[0].Offset), Value: records[0].Value}
			tx.Append(must(store.Topic(ctx, name)).Partition(int32(worker)), out)
		}
		tx.MarkDelete(cursor, records[0].Offset)
		return nil
	})
}

func relayCursor(ctx context.Context, store *oncelog.Store, worker int) oncelog.Cursor {
	return must(must(store.Topic(ctx, "in")).Partition(0).Cursor(ctx, fmt.Sprint("worker-", worker)))
}

func TestABackupUnderTransactionalLoadRestoresToAConsistentState(t *testing.T) {
	t.Run("alone", func(t *testing.T) {
		t.Parallel()
		store := newMember(t, server.Config{}).start().Store()
		backUpUnderLoad(t, store, store)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		members := foundCluster(t, 5)
		backUpUnderLoad(t, members[0].Store(), members[4].Store())
	})
}

func TestARestoreBringsBackUsersAndACLs(t *testing.T) {
	t.Parallel()
	ctx, r, dir := t.Context(), newSecureRig(t, server.Config{}), t.TempDir()
	r.grant("write topic mine")
	for _, name := range []string{"mine", "theirs"} {
		must(r.Store().CreateTopic(ctx, name, oncelog.TopicOptions{}))
	}
	check(r.Store().Backup(ctx, filepath.Join(dir, "backup")))
	check(oncelog.Restore(ctx, filepath.Join(dir, "backup"), filepath.Join(dir, "data")))
	check(r.Close())
	r.Server = must(server.Open(filepath.Join(dir, "data"), server.Config{Auth: true, HTTP: "127.0.0.1:0"}))
	for _, c := range []struct {
		user, topic string
		status      int
	}{{"ann", "mine", 200}, {"ann", "theirs", 403}, {"root", "theirs", 200}, {"bob", "mine", 401}} {
		if res, body := r.send(c.user, "POST", "/v1/topics/"+c.topic+"/records", `[{"value":"v"}]`); res.StatusCode != c.status {
			t.Errorf("%s writing to %s gives %d %s, want %d", c.user, c.topic, res.StatusCode, body, c.status)
		}
	}
}

func backUpUnderLoad(t *testing.T, store, source *oncelog.Store) {
	ctx, dir := t.Context(), t.TempDir()
	inputs := make([]oncelog.Record, relayInputs)
	for i := range inputs {
		inputs[i].Value = fmt.Append(nil, i)
	}
	must(must(store.CreateTopic(ctx, "in", oncelog.TopicOptions{})).Append(ctx, inputs...))
	for _, name := range []string{"left", "right"} {
		must(store.CreateTopic(ctx, name, oncelog.TopicOptions{
			Partitions: relayWorkers, DedupWindow: time.Hour, SegmentBytes: 4096, Settings: map[string]string{"dedup.routing": "any"},
		}))
	}
	must(must(store.EnsureIDSet(ctx, "seen", oncelog.IDSetOptions{})).Commit(ctx, "me", "x"))

	var done [relayWorkers]atomic.Int64
	var workers sync.WaitGroup
	var stop atomic.Bool
	progress := make(chan struct{})
	for worker := range relayWorkers {
		cursor := relayCursor(ctx, store, worker)
		workers.Go(func() {
			for !stop.Load() && done[worker].Load() < relayInputs-1 {
				check(relayOne(ctx, store, worker, cursor))
				done[worker].Add(1)
				select {
				case progress <- struct{}{}:
				default:
				}
			}
		})
	}
	var acknowledged [3][relayWorkers]int64
	for i := range acknowledged {
		for range 10 {
			<-progress
		}
		for worker := range done {
			acknowledged[i][worker] = done[worker].Load()
		}
		check(source.Backup(ctx, filepath.Join(dir, fmt.Sprint("backup-", i))))
	}
	stop.Store(true)
	workers.Wait()

	for i := range acknowledged {
		data := filepath.Join(dir, fmt.Sprint("restored-", i))
		check(oncelog.Restore(ctx, filepath.Join(dir, fmt.Sprint("backup-", i)), data))
		if report := must(verify.Run(vfs.OS(), data, verify.Options{})); len(report.Findings) > 0 {
			t.Fatalf("backup %d: %+v", i, report.Findings[0])
		}
		restored := must(oncelog.Open(data, nil))
		checkRestoredRelay(t, restored, acknowledged[i])
		check(restored.Close())
	}
}

func checkRestoredRelay(t *testing.T, store *oncelog.Store, acknowledged [relayWorkers]int64) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for worker, least := range acknowledged {
		// One more transaction goes through only if none was left hanging, and shows where the cursor was.
		cursor := relayCursor(ctx, store, worker)
		check(relayOne(ctx, store, worker, cursor))
		moved := relayInputs - must(cursor.Backlog(ctx)).Records
		if moved <= least {
			t.Fatalf("worker %d had %d transactions acknowledged before the backup, which has %d", worker, least, moved-1)
		}
		for _, name := range []string{"left", "right"} {
			log := must(store.Topic(ctx, name)).Partition(int32(worker))
			results := must(log.Append(ctx, oncelog.Record{ID: fmt.Sprint(worker, "/0")}, oncelog.Record{ID: fmt.Sprint(worker, "/0"), Value: []byte("again")}))
			if !results[1].Duplicate {
				t.Errorf("%s has forgotten its IDs", name)
			}
			var got, want []string
			for rec, err := range log.Read(ctx, oncelog.Follow()) {
				if check(err); rec.Value == nil {
					break
				}
				got = append(got, string(rec.Value))
			}
			for i := range moved {
				want = append(want, fmt.Sprint(i))
			}
			if !slices.Equal(got, want) {
				t.Fatalf("worker %d's cursor has passed %d inputs, and %s has %v", worker, moved, name, got)
			}
		}
	}
	if result := must(must(store.IDSet(ctx, "seen")).Check(ctx, "", "x")); result.Status[0] != oncelog.IDExists {
		t.Errorf("the ID set answers %v", result)
	}
}

// Batches this large are written past their segment's visible end before they are journaled.
func TestBackupsAmidLargeBatchesRestoreWithAQueueThatGoesOn(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir, store := t.TempDir(), newMember(t, server.Config{}).start().Store()
	large := must(store.CreateTopic(ctx, "large", oncelog.TopicOptions{Partitions: 1}))
	jobs := must(store.CreateTopic(ctx, "jobs", oncelog.TopicOptions{Partitions: 1}))
	queue := must(jobs.Queue(ctx, "q"))
	must(jobs.Append(ctx, oncelog.Record{Value: []byte("done")}, oncelog.Record{Value: []byte("waiting")}))
	check(queue.Accept(ctx, must(queue.Receive(ctx, 1))...))

	value := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 300<<10) }
	const rounds, batches = 3, 10
	for round := range rounds {
		var writer sync.WaitGroup
		writer.Go(func() {
			for i := range batches {
				must(large.Append(ctx, oncelog.Record{Value: value(round*batches + i)}))
			}
		})
		check(store.Backup(ctx, filepath.Join(dir, "backup")))
		writer.Wait()
	}
	check(oncelog.Restore(ctx, filepath.Join(dir, "backup"), filepath.Join(dir, "data")))
	restored := must(oncelog.Open(filepath.Join(dir, "data"), nil))
	defer restored.Close()
	count := 0
	for rec, err := range must(restored.Topic(ctx, "large")).Read(ctx) {
		if check(err); !bytes.Equal(rec.Value, value(count)) {
			t.Fatalf("record %d differs", count)
		}
		count++
	}
	if count < (rounds-1)*batches {
		t.Errorf("the backup has only %d records", count)
	}

	jobs = must(restored.Topic(ctx, "jobs"))
	must(jobs.Append(ctx, oncelog.Record{Value: []byte("new")}))
	queue = must(jobs.Queue(ctx, "q"))
	for _, want := range []string{"waiting", "new"} {
		job := must(queue.Receive(ctx, 1))[0]
		if check(job.Accept(ctx)); string(job.Value) != want {
			t.Errorf("the queue gave %q, want %q", job.Value, want)
		}
	}
}
