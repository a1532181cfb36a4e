package broker_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// cleanRig is a node with one topic of three partitions, in fake time.
type cleanRig struct {
	*testing.T
	fs    *memfs.FS
	b     *brokertest.Broker
	topic *meta.Topic
}

func withCleanRig(t *testing.T, values settings.Values, story func(*cleanRig)) {
	withCleanRigOn(t, nil, values, story)
}

func withCleanRigOn(t *testing.T, node *settings.Broker, values settings.Values, story func(*cleanRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &cleanRig{T: t, fs: memfs.New()}
		var err error
		r.b, err = brokertest.Open(brokertest.Config{FS: r.fs, Dir: "data", Settings: node})
		r.check(err)
		defer r.b.Close()
		r.topic, _, err = r.b.CreateTopic(t.Context(), broker.NewTopic{Name: "t", Partitions: 3, Replicas: broker.Default, Settings: values})
		r.check(err)
		story(r)
	})
}

func (r *cleanRig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *cleanRig) put(index int, txn *partition.Txn, key, value string) {
	r.Helper()
	_, err := r.b.Append(r.Context(), broker.PartitionsOf(r.topic)[index], &partition.AppendRequest{
		Txn: txn, Records: []record.Record{{Key: []byte(key), Value: []byte(value)}},
	})
	r.check(err)
}

// onDisk returns which of the values are in any file.
func (r *cleanRig) onDisk(values ...string) (found []string) {
	var all []byte
	r.check(vfs.Walk(r.fs, "data", func(path string, _ int64) error {
		data, err := vfs.ReadFile(r.fs, path)
		all = append(all, data...)
		return err
	}))
	for _, value := range values {
		if bytes.Contains(all, []byte(value)) {
			found = append(found, value)
		}
	}
	return found
}

func (r *cleanRig) expectOnDisk(want string, values ...string) {
	r.Helper()
	if got := strings.Join(r.onDisk(values...), " "); got != want {
		r.Fatalf("the files hold %q, want %q", got, want)
	}
}

func (r *cleanRig) expectBlocked(want string) {
	r.Helper()
	if _, err := r.b.Clean(r.Context(), r.topic, false); !errors.Is(err, fault.PolicyViolation) || !strings.Contains(err.Error(), want) {
		r.Fatalf("got %v, want it to name %q", err, want)
	}
}

var compacted = settings.Values{"cleanup.policy": "compact"}

func TestAQuietTopicIsCompactedByItsDeadline(t *testing.T) {
	withCleanRig(t, settings.Values{"cleanup.policy": "compact", "max.compaction.lag.ms": "10s"}, func(r *cleanRig) {
		for i := range 5 {
			r.put(0, nil, "k", fmt.Sprint("value-", i))
		}
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			if c := r.b.Compactions()[0]; c.Overdue > 0 {
				r.Fatalf("it is overdue: %+v", c.Status)
			}
		}
		reply, err := partition.Read.Call(r.Context(), r.b.Driver(), r.topic.Partitions[0], &partition.ReadRequest{To: -1})
		if err != nil || len(reply.Records) != 1 || string(reply.Records[0].Value) != "value-4" {
			r.Fatalf("got %+v, %v", reply, err)
		}
	})
}

func TestALongJobDoesNotDelayAShortOnesDeadline(t *testing.T) {
	node, err := settings.ParseBroker(settings.Values{"log.cleaner.io.max.bytes.per.second": "1MiB", "log.cleaner.dedupe.buffer.size": "2048"})
	if err != nil {
		t.Fatal(err)
	}
	withCleanRigOn(t, &node, settings.Values{"cleanup.policy": "compact", "max.compaction.lag.ms": "10s"}, func(r *cleanRig) {
		for i := range 200 {
			r.put(0, nil, fmt.Sprint(i), strings.Repeat("v", 40<<10))
		}
		time.Sleep(5 * time.Second)
		r.put(1, nil, "k", "old")
		r.put(1, nil, "k", "new")
		time.Sleep(10 * time.Second)
		for _, c := range r.b.Compactions() {
			if long := c.Index == 0; long != (c.DirtyBytes > 0) {
				r.Errorf("partition %d, at the short one's deadline: %+v", c.Index, c.Status)
			}
		}
	})
}

func TestEraseReachesEveryPartitionAndTheJournal(t *testing.T) {
	withCleanRig(t, compacted, func(r *cleanRig) {
		values := []string{"secret-0", "secret-1", "secret-2", "harmless"}
		for i := range 3 {
			r.put(i, nil, "k", values[i]) // Clients do not agree on a key's partition.
		}
		r.put(0, nil, "other", "harmless")
		for _, dryRun := range []bool{true, false} {
			r.expectOnDisk(strings.Join(values, " "), values...)
			results, err := r.b.Erase(r.Context(), r.topic, []byte("k"), dryRun)
			r.check(err)
			for _, got := range results {
				if got.Values != 1 || (got.Tombstone < 0) != dryRun {
					r.Fatalf("got %+v", got)
				}
			}
		}
		r.expectOnDisk("harmless", values...)
		r.fs = r.fs.Image(memfs.DropUnsynced, 0)
		b, err := brokertest.Open(brokertest.Config{FS: r.fs, Dir: "data"})
		r.check(err)
		defer b.Close()
		r.expectOnDisk("harmless", values...)
	})
}

func TestCleanRemovesTruncatedRecordsFromATopicThatIsNotCompacted(t *testing.T) {
	withCleanRig(t, nil, func(r *cleanRig) {
		values := []string{"value-0", "value-1", "value-2"}
		for _, value := range values {
			r.put(0, nil, "k", value)
		}
		_, err := r.b.Truncate(r.Context(), broker.PartitionsOf(r.topic)[0], record.Position{Kind: record.PositionOffset, Value: 1}, false)
		r.check(err)
		_, err = r.b.Clean(r.Context(), r.topic, false)
		r.check(err)
		r.expectOnDisk("value-1 value-2", values...)
		if _, err := r.b.Erase(r.Context(), r.topic, []byte("k"), false); !errors.Is(err, fault.PolicyViolation) {
			r.Fatalf("erasing gave %v", err)
		}
	})
}

func TestCleanNamesAnOpenTransactionAndCleansUpToIt(t *testing.T) {
	withCleanRig(t, settings.Values{"cleanup.policy": "compact", "max.compaction.lag.ms": "1m"}, func(r *cleanRig) {
		values := []string{"value-0", "value-1", "aborted", "value-2"}
		r.put(0, nil, "k", "value-0")
		r.put(0, nil, "k", "value-1")
		txn := partition.Txn{ProducerID: 77, Number: 1}
		_, err := partition.BeginTxn.Call(r.Context(), r.b.Driver(), r.topic.Partitions[0], &txn)
		r.check(err)
		r.put(0, &txn, "k", "aborted")
		r.put(0, nil, "k", "value-2")
		r.expectBlocked("producer 77")
		r.expectOnDisk("value-1 aborted value-2", values...)
		if time.Sleep(2 * time.Minute); r.b.Compactions()[0].Overdue < time.Minute {
			r.Fatalf("it does not show as overdue: %+v", r.b.Compactions()[0].Status)
		}

		_, err = partition.EndTxn.Call(r.Context(), r.b.Driver(), r.topic.Partitions[0], &partition.Marker{Txn: txn})
		r.check(err)
		_, err = r.b.Clean(r.Context(), r.topic, false)
		r.check(err)
		r.expectOnDisk("value-2", values...)
	})
}

func TestCleanNamesTheMinimumLagABackupAndBytesSetAside(t *testing.T) {
	withCleanRig(t, settings.Values{"cleanup.policy": "compact", "min.compaction.lag.ms": "1m"}, func(r *cleanRig) {
		r.put(0, nil, "k", "value-0")
		r.put(0, nil, "k", "value-1")
		r.expectBlocked("min.compaction.lag.ms")
		time.Sleep(time.Minute)
		r.check(r.b.Backup(r.Context(), nil, func(backup.Chunk) error {
			r.expectBlocked("a backup")
			return nil
		}))
		r.expectOnDisk("value-1", "value-0", "value-1")
		r.check(r.fs.MkdirAll("data/damaged"))
		r.expectBlocked("set aside")
	})
}
