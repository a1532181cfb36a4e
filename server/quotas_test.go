package server_test

import (
	"net/http"
	"strings"
	"testing"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/oncelogtest"
)

func TestAnAppendOverItsQuotaShowsInTheMetrics(t *testing.T) {
	srv := oncelogtest.Start(t)
	must(oncelogv1connect.NewQuotaServiceClient(http.DefaultClient, srv.URL()).AlterQuota(t.Context(), &oncelogv1.AlterQuotaRequest{
		Entity: &oncelogv1.QuotaEntity{DefaultUser: true}, Set: map[string]float64{"producer_byte_rate": 1},
	}))
	must(oncelogv1connect.NewRecordServiceClient(http.DefaultClient, srv.URL()).Append(t.Context(), &oncelogv1.AppendRequest{
		Topic: "t", Records: []*oncelogv1.Record{{Value: make([]byte, 1000)}},
	}))
	_, metrics := httpGet(srv.URL() + "/metrics")
	if strings.Contains(metrics, `oncelog_quota_throttles_total{quota="producer_byte_rate"} 0`) || !strings.Contains(metrics, "oncelog_quota_buckets 1\n") {
		t.Errorf("the metrics show no throttling:\n%s", metrics)
	}
}
