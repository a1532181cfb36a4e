package server_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/server"
)

// sendTenBatches makes a topic of one partition, with ten orders in each batch.
func (m *member) sendTenBatches() {
	must(m.Store().CreateTopic(m.t.Context(), "orders", oncelog.TopicOptions{Partitions: 1, DedupWindow: time.Hour}))
	for i := 0; i < 100; i += 10 {
		m.sendOrders(i, i+10)
	}
}

func (m *member) firstSegment() string {
	return filepath.Join(m.dir, "topics", "orders-0", "00000000000000000000.log")
}

// spoil changes the batch of the orders 40 to 49.
func (m *member) spoil(change func(batch.Batch)) {
	data := must(os.ReadFile(m.firstSegment()))
	for b := range batch.All(data) {
		if b.BaseOffset() == 40 {
			change(b)
		}
	}
	check(os.WriteFile(m.firstSegment(), data, 0o600))
}

func changeValue(b batch.Batch) { b[bytes.Index(b, []byte("order 42"))] = 'O' }

// consumeOrders reads with a Kafka client until it has them all or is told of an error.
func (m *member) consumeOrders(from int) (next int, err error) {
	cl := must(kgo.NewClient(kgo.SeedBrokers(m.KafkaAddr()), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset().At(int64(from))}})))
	defer cl.Close()
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	defer cancel()
	for next = from; next < 100 && err == nil; {
		fetches := cl.PollFetches(ctx)
		for _, r := range fetches.Records() {
			if r.Offset != int64(next) || string(r.Value) != fmt.Sprint("order ", next) {
				m.t.Fatalf("got %q at offset %d, want order %d", r.Value, r.Offset, next)
			}
			next++
		}
		err = fetches.Err()
	}
	return next, err
}

func (m *member) problems() string {
	client := oncelogv1connect.NewStatusServiceClient(http.DefaultClient, m.URL())
	return strings.Join(must(client.GetStatus(m.t.Context(), &oncelogv1.GetStatusRequest{})).Problems, "\n")
}

func TestNoReaderIsSentDamage(t *testing.T) {
	for name, change := range map[string]func(batch.Batch){
		"value":       changeValue,
		"base offset": func(b batch.Batch) { b.SetBaseOffset(b.BaseOffset() + 8192) },
		"epoch":       func(b batch.Batch) { b.SetLeaderEpoch(b.LeaderEpoch() ^ 64) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMember(t, server.Config{}).start()
			m.sendTenBatches()
			m.stop()
			m.spoil(change)
			m.start()

			if next, err := m.consumeOrders(0); next != 40 || !errors.Is(err, kerr.InvalidRecord) {
				t.Errorf("a Kafka client read up to order %d, and then got %v", next, err)
			}
			if _, err := m.consumeOrders(50); err != nil {
				t.Errorf("past the damage: %v", err)
			}
			if problems := m.problems(); !strings.Contains(problems, m.firstSegment()+" is damaged") {
				t.Errorf("the status says %q", problems)
			}
			count, failure := 0, error(nil)
			for _, err := range must(m.Store().Topic(t.Context(), "orders")).Read(t.Context()) {
				if failure = err; err == nil {
					count++
				}
			}
			if count != 40 || !errors.Is(failure, oncelog.ErrDamaged) {
				t.Errorf("the library read %d orders, and then got %v", count, failure)
			}
			if err := m.Store().Backup(t.Context(), t.TempDir()); !errors.Is(err, oncelog.ErrDamaged) {
				t.Errorf("a backup gave %v", err)
			}
		})
	}
}

// leaderFirst returns a cluster that holds the orders, with their leader first.
func leaderFirst(t *testing.T) []*member {
	members := foundCluster(t, 3)
	members[0].sendTenBatches()
	members[0].until(settledOn(1, 2, 3))
	first := 0
	for _, s := range must(members[0].admin().GetCluster(t.Context(), &oncelogv1.GetClusterRequest{AllShards: true})).Shards {
		if strings.Contains(s.Name, "orders") {
			first = int(s.Leader) - 1
		}
	}
	members[0], members[first] = members[first], members[0]
	return members
}

// spoilRunning damages a member's segment once its bytes no longer count as just written.
func (m *member) spoilRunning() {
	time.Sleep(3 * time.Second)
	m.spoil(changeValue)
}

func (m *member) untilSound() {
	m.until(func(c *oncelogv1.GetClusterResponse) string {
		if data, _ := os.ReadFile(m.firstSegment()); !bytes.Contains(data, []byte("order 42")) {
			return fmt.Sprintf("node %d has no sound copy", m.cfg.NodeID)
		}
		return settledOn(1, 2, 3)(c)
	})
}

func TestAFetchThatMeetsDamageIsServedByAnotherReplica(t *testing.T) {
	t.Parallel()
	members := leaderFirst(t)
	members[0].spoilRunning()
	if _, err := members[1].consumeOrders(0); err != nil {
		t.Fatal(err)
	}
	members[0].untilSound()
}

func TestASnapshotDoesNotSpreadDamage(t *testing.T) {
	t.Parallel()
	members := leaderFirst(t)
	members[1].stop()
	check(os.RemoveAll(members[1].dir))
	members[0].spoilRunning()
	members[1].start().await().untilSound()
	members[0].untilSound()
}

func TestARepairGivesUpNoRecordThatAnotherReplicaHas(t *testing.T) {
	t.Parallel()
	members := leaderFirst(t)
	m := members[0]
	m.stop()
	m.spoil(changeValue)
	report := must(verify.Run(vfs.OS(), m.dir, verify.Options{Repair: true}))
	if report.Repaired || len(report.Findings) != 1 || !strings.Contains(report.Findings[0].Remedy, "other replicas") {
		t.Fatalf("the repair gave %+v", report)
	}
	m.start().await().until(func(c *oncelogv1.GetClusterResponse) string {
		for _, s := range c.Shards {
			if strings.Contains(s.Name, "orders") && s.Leader != m.cfg.NodeID {
				return "the damaged replica has not got the lead back"
			}
		}
		return ""
	})
	if _, err := members[1].consumeOrders(0); err != nil {
		t.Fatal(err)
	}
	m.untilSound()
}

func TestAMemberRepairsAShardsOnlyReplica(t *testing.T) {
	t.Parallel()
	m := newMember(t, server.Config{Peer: "127.0.0.1:0"}).start().await()
	m.sendTenBatches()
	m.stop()
	m.spoil(changeValue)
	if report := must(verify.Run(vfs.OS(), m.dir, verify.Options{Repair: true})); !report.Repaired || len(report.Findings) != 1 {
		t.Fatalf("the repair gave %+v", report)
	}
	m.start().await().wantOrders(90)
}

// killedCopy returns a copy of an idle member's directory, as killing the member would leave it.
func (m *member) killedCopy() string {
	time.Sleep(time.Second)
	dir := filepath.Join(m.t.TempDir(), "data")
	check(os.CopyFS(dir, os.DirFS(m.dir)))
	return dir
}

// journalFileWith returns the journal file of a data directory that has text, and where.
func journalFileWith(t *testing.T, dir, text string) (string, int64) {
	for _, path := range must(filepath.Glob(filepath.Join(dir, "journal", "*.wal"))) {
		if at := bytes.Index(must(os.ReadFile(path)), []byte(text)); at >= 0 {
			return path, int64(at)
		}
	}
	t.Fatalf("no journal file has %q", text)
	return "", 0
}

func TestANodeThatLostJournalFilesDoesNotStart(t *testing.T) {
	t.Parallel()
	m := newMember(t, server.Config{}).start()
	m.sendTenBatches()
	killed := m.killedCopy()
	for name, slip := range map[string]func(dir, newest string, at int64) error{
		"deleted":   func(_, newest string, _ int64) error { return os.Remove(newest) },
		"truncated": func(_, newest string, at int64) error { return os.Truncate(newest, at) },
		"no folder": func(dir, _ string, _ int64) error { return os.RemoveAll(filepath.Join(dir, "journal")) },
		"no folder and no witness": func(dir, _ string, _ int64) error {
			return errors.Join(os.RemoveAll(filepath.Join(dir, "journal")), os.Remove(filepath.Join(dir, "synced")))
		},
	} {
		dir := filepath.Join(t.TempDir(), "data")
		check(os.CopyFS(dir, os.DirFS(killed)))
		newest, at := journalFileWith(t, dir, "order 95")
		check(slip(dir, newest, at))
		if report := must(verify.Run(vfs.OS(), dir, verify.Options{})); len(report.Findings) != 1 {
			t.Errorf("%s: verify gave %+v", name, report)
		}
		if _, err := server.Open(dir, m.cfg); !errors.Is(err, oncelog.ErrDamaged) || !strings.Contains(err.Error(), "oncelog verify") {
			t.Errorf("%s: started with %v", name, err)
		}
		if name == "truncated" {
			must(verify.Run(vfs.OS(), dir, verify.Options{Repair: true}))
			repaired := newMember(t, server.Config{})
			repaired.dir = dir
			repaired.start().wantOrders(90)
		}
	}
}

func TestAMemberThatLostAJournalFileStaysOutUntilItIsRebuilt(t *testing.T) {
	t.Parallel()
	members := foundCluster(t, 3)
	m := members[2]
	m.sendTenBatches()
	m.wantOrders(100)
	m.until(settledOn(1, 2, 3))
	killed := m.killedCopy()
	m.stop()
	m.dir = killed
	newest, _ := journalFileWith(t, m.dir, "order 95")
	check(os.Remove(newest))
	if _, err := server.Open(m.dir, m.cfg); !errors.Is(err, oncelog.ErrDamaged) || !strings.Contains(err.Error(), "rebuilt from its peers") {
		t.Fatalf("it started with %v", err)
	}
	check(os.Rename(m.dir, m.dir+".old"))
	m.start().await().until(settledOn(1, 2, 3))
	members[0].stop()
	m.wantOrders(100)
}
