package server_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/server"
)

// filesWith lists the member's files that hold text.
func (m *member) filesWith(text string) (paths []string) {
	check(vfs.Walk(vfs.OS(), m.dir, func(path string, _ int64) error {
		if filepath.Base(path) == "reserve" { // It is large, and all zeros.
			return nil
		}
		data, err := vfs.ReadFile(vfs.OS(), path)
		if bytes.Contains(data, []byte(text)) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestEraseReachesEveryReplicaOrNamesTheOneItCannot(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	members := foundCluster(t, 3)
	members = append(members, newMember(t, server.Config{NodeID: 4, Peer: "127.0.0.1:0", Join: members[0].PeerAddr(), ReadOnly: true}).start().await())
	people := must(members[0].Store().CreateTopic(ctx, "people", oncelog.TopicOptions{Partitions: 2, Compact: true}))
	must(people.Append(ctx,
		oncelog.Record{Key: []byte("a"), Value: []byte("secret-1")}, oncelog.Record{Key: []byte("a"), Value: []byte("secret-2")},
		oncelog.Record{Key: []byte("b"), Value: []byte("harmless")}))

	if cleaned := must(people.Erase(ctx, []byte("a"))); cleaned.ValuesErased != 2 {
		t.Errorf("got %+v", cleaned)
	}
	for _, m := range members {
		if left := m.filesWith("secret-"); len(left) > 0 || len(m.filesWith("harmless")) == 0 {
			t.Errorf("node %d has the erased values in %v, and the other in %v", m.cfg.NodeID, left, m.filesWith("harmless"))
		}
	}

	members[3].stop()
	if _, err := people.Clean(ctx); err == nil || !strings.Contains(err.Error(), "node 4") {
		t.Errorf("with a replica down, cleaning gave %v", err)
	}
}

func TestAMembersBackupRestoresAsANodeThatGrowsAgain(t *testing.T) {
	t.Parallel()
	ctx, backup := t.Context(), t.TempDir()
	members := foundCluster(t, 3)
	must(members[0].Store().CreateTopic(ctx, "orders", deduplicating))
	members[0].sendOrders(0, 100)
	check(members[1].Store().Backup(ctx, backup))
	for _, m := range members {
		m.stop()
	}
	if report := must(verify.Run(vfs.OS(), members[1].dir, verify.Options{})); len(report.Findings) > 0 || report.Shards == 0 {
		t.Fatalf("a member's directory gave %+v", report)
	}

	restored := newMember(t, server.Config{})
	check(oncelog.Restore(ctx, backup, restored.dir))
	restored.start().wantOrders(100)
	restored.stop()
	restored.cfg.Peer = "127.0.0.1:0"
	second := joining(t, 1, restored.start().await()).start().await()
	second.until(settledOn(1, 2))
	if stored := second.sendOrders(50, 150); stored != 50 {
		t.Errorf("%d of the orders were new, want 50", stored)
	}
}

func TestTheBackgroundCheckHasADamagedReplicaCopiedAgain(t *testing.T) {
	t.Parallel()
	members := foundCluster(t, 3)
	must(members[0].Store().CreateTopic(t.Context(), "orders", oncelog.TopicOptions{DedupWindow: time.Hour}))
	members[0].sendOrders(0, 100)
	m := members[2]
	m.until(settledOn(1, 2, 3))
	check(m.Store().Backup(t.Context(), t.TempDir())) // It catches up and checkpoints.
	m.stop()
	path := filepath.Join(m.dir, "topics", "orders-0", "00000000000000000000.log")
	check(os.WriteFile(path, bytes.Replace(must(os.ReadFile(path)), []byte("order 42"), []byte("ordeR 42"), 1), 0o600))

	m.cfg.Settings = map[string]string{"verify.interval.ms": "50"}
	m.start().await().until(func(c *oncelogv1.GetClusterResponse) string {
		if data, _ := os.ReadFile(path); !bytes.Contains(data, []byte("order 42")) {
			return "the segment is still damaged"
		}
		return settledOn(1, 2, 3)(c)
	})
}
