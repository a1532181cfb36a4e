package server

import "github.com/oncelog/oncelog/internal/security/quota"

// quotaMetrics names no user or client ID, since clients could then add series.
func quotaMetrics(s *Server, sc *scrape) {
	stats := s.broker.QuotaStats()
	for kind := range quota.Kinds {
		sc.counter("quota_throttles_total", "Requests, and parts of streams, that left a client over its quota.", float64(stats.Throttles[kind]), "quota", kind.String())
		sc.counter("quota_throttle_seconds_total", "The waits that clients over a quota were given.", stats.ThrottledSeconds[kind], "quota", kind.String())
	}
	sc.gauge("quota_buckets", "Token buckets in use, one for each quota that a client has lately used.", float64(stats.Buckets))
}
