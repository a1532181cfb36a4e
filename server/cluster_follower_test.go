package server_test

import (
	"context"
	"testing"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/server"
)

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
