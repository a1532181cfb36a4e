package server_test

import (
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
)

func TestIDMetrics(t *testing.T) {
	srv, ctx, value := oncelogtest.Start(t), t.Context(), []byte("v")
	topic := must(srv.Store().EnsureTopic(ctx, "t", oncelog.TopicOptions{DedupWindow: time.Hour}))
	must(topic.Append(ctx, oncelog.Record{ID: "a", Value: value}, oncelog.Record{ID: "a", Value: value}, oncelog.Record{Value: value}))
	set := must(srv.Store().IDSet(ctx, "s"))
	must(set.LockFor(ctx, "one", time.Nanosecond, "a"))
	must(set.LockFor(ctx, "two", time.Hour, "a"))
	must(set.Commit(ctx, "two", "b", "c"))

	_, metrics := httpGet(srv.URL() + "/metrics")
	for _, want := range []string{
		`ids_held{kind="topic",name="t"} 1`, `duplicates_dropped_total{topic="t"} 1`, `records_without_id_total{topic="t"} 1`,
		`ids_held{kind="set",name="s"} 2`, `ids_locked{kind="set",name="s"} 1`, `ids_retaken_total{set="s"} 1`, `ids_unlocked_total{set="s"} 2`,
		`ids_oldest_seconds{kind="set",name="s"} `, `ids_disk_bytes{kind="topic",name="t"} `, `ids_memory_bytes{kind="set",name="s"} `,
	} {
		if !strings.Contains(metrics, "\noncelog_"+want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
}
