package server_test

import (
	"strings"
	"testing"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
)

func TestTransactionAndCompactionMetrics(t *testing.T) {
	srv, ctx := oncelogtest.Start(t), t.Context()
	topic := must(srv.Store().EnsureTopic(ctx, "t", oncelog.TopicOptions{Partitions: 2, Compact: true}))
	record := oncelog.Record{Key: []byte("k"), Value: []byte("v")}
	err := srv.Store().Transact(ctx, func(tx *oncelog.Txn) error {
		tx.Append(topic.Partition(0), record, record, record)
		tx.Append(topic.Partition(1), record)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	must(topic.Clean(ctx))

	_, metrics := httpGet(srv.URL() + "/metrics")
	for _, want := range []string{
		"txn_ids 1", "txn_open 0", "txn_committed_total 1", "txn_aborted_total 0",
		"compaction_removed_records_total 2", `compaction_dirty_bytes{topic="t"} 0`, `compaction_overdue_seconds{topic="t"} 0`,
	} {
		if !strings.Contains(metrics, "\noncelog_"+want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
}
