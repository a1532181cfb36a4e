package server_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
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

func TestStatusAddsUpEveryNodesRefusals(t *testing.T) {
	t.Parallel()
	members, ctx := foundCluster(t, 3), t.Context()
	must(members[0].Store().CreateTopic(ctx, "orders", deduplicating))
	for _, m := range members {
		_, err := must(m.Store().Topic(ctx, "orders")).Append(ctx, oncelog.Record{Value: []byte("v"), Headers: []oncelog.Header{{Key: "Id", Value: []byte("1")}}})
		if _, metrics := httpGet(m.URL() + "/metrics"); !strings.Contains(metrics, `oncelog_appends_refused_total{cause="id_header_case",topic="orders"} 1`) {
			t.Errorf("node %d did not count the refusal %v", m.cfg.NodeID, err)
		}
	}
	status := must(oncelogv1connect.NewStatusServiceClient(http.DefaultClient, members[1].URL()).GetStatus(ctx, &oncelogv1.GetStatusRequest{}))
	if len(status.Refusals) != 1 || status.Refusals[0].Count != 3 {
		t.Errorf("the refusals are %v", status.Refusals)
	}
}
