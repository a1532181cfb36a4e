package server_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/fault"
	"github.com/oncelog/oncelog/server"
)

func TestAFullFollowerHasItsLeaderRefuseAppends(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes := foundCluster(t, 3, func(cfg *server.Config) {
		if cfg.NodeID == 3 {
			cfg.MaxDiskBytes = 4 << 20
		}
	})
	ids := must(nodes[0].Store().EnsureIDSet(ctx, "seen", oncelog.IDSetOptions{}))
	logOn := func(name string, to ...int32) oncelog.Log {
		log := must(nodes[0].Store().CreateTopic(ctx, name, oncelog.TopicOptions{})).Partition(0)
		must(nodes[0].admin().MoveShard(ctx, &oncelogv1.MoveShardRequest{Name: name, To: to}))
		nodes[0].until(func(c *oncelogv1.GetClusterResponse) string {
			if s := c.Shards[len(c.Shards)-1]; s.Name != name+"-0" || len(s.Target) > 0 || s.Leader != to[0] {
				return name + " has not moved"
			}
			return ""
		})
		return log
	}
	shared, elsewhere := logOn("shared", 1, 2, 3), logOn("elsewhere", 1, 2)
	add := func(log oncelog.Log, bytes int) error {
		_, err := log.Append(ctx, oncelog.Record{Value: make([]byte, bytes)})
		return err
	}
	refused := func(err error) bool {
		return errors.Is(err, fault.DiskFull) && strings.Contains(err.Error(), "node 3 holds a replica")
	}
	for range 16 {
		if err := add(shared, 256<<10); !refused(err) {
			check(err)
		}
	}
	soon(t, "appends are refused", func() bool { return refused(add(shared, 1)) })
	if _, err := ids.Lock(ctx, "me", "x"); !refused(err) {
		t.Errorf("a lock gave %v", err)
	}
	check(add(elsewhere, 1))

	nodes[2].stop()
	soon(t, "a node that is down holds up nothing", func() bool { return add(shared, 1) == nil })
}

func TestAReadOnlyNodeStartsATailWithoutALeader(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	voter := newMember(t, server.Config{Peer: "127.0.0.1:0"}).start().await()
	reader := joining(t, 2, voter)
	reader.cfg.ReadOnly = true
	topic := must(reader.start().await().Store().CreateTopic(ctx, "t", oncelog.TopicOptions{}))
	must(topic.Append(ctx, oncelog.Record{Value: []byte("tailed")}))
	must(topic.Clean(ctx)) // It waits for every copy.
	voter.stop()

	for rec, err := range topic.Read(ctx, oncelog.Follow()) {
		if err != nil || string(rec.Value) != "tailed" {
			t.Errorf("got %q, %v", rec.Value, err)
		}
		break
	}
}

func TestABackupOfANodeThatIsBehindHasEveryAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	const missed = 64
	ctx, backup, data := t.Context(), t.TempDir(), t.TempDir()
	nodes := foundCluster(t, 3)
	log := must(nodes[0].Store().CreateTopic(ctx, "t", oncelog.TopicOptions{})).Partition(0)
	nodes[2].until(settledOn(1, 2, 3))
	nodes[2].stop()
	for range missed {
		must(log.Append(ctx, oncelog.Record{Value: make([]byte, 512<<10)}))
	}
	check(nodes[2].start().Store().Backup(ctx, backup))

	check(oncelog.Restore(ctx, backup, data))
	restored := must(oncelog.Open(data, nil))
	defer restored.Close()
	count := 0
	for _, err := range must(restored.Topic(ctx, "t")).Read(ctx) {
		check(err)
		count++
	}
	if count != missed {
		t.Errorf("the backup has %d of %d records", count, missed)
	}
}
