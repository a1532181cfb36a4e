package server

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/broker"
)

const (
	// lagSeriesMax is the most pairs of group and topic that have series of their own.
	lagSeriesMax = 5000
	lagTimeout   = 5 * time.Second
)

// groupMetrics reports the groups that this node coordinates, so a cluster reports each once.
func groupMetrics(s *Server, sc *scrape) {
	st := s.node.GroupStats()
	sc.gauge("groups", "Consumer groups and cursors.", float64(st.Groups))
	sc.gauge("group_members", "Kafka consumers in groups.", float64(st.Members))
	sc.gauge("cursor_holes", "Unacknowledged ranges behind acknowledged records.", float64(st.Holes))
	sc.counter("group_commits_total", "Offset commits asked for.", float64(st.Commits))
	sc.counter("cursor_acks_total", "Acknowledgement calls.", float64(st.Acks))
	sc.counter("group_rebalances_total", "Generations begun.", float64(st.Rebalances))

	ctx, cancel := context.WithTimeout(context.Background(), lagTimeout)
	defer cancel()
	groups, err := s.broker.Groups(ctx, broker.GroupQuery{Local: true, Detail: true})
	complete := err == nil
	var worst int64
	series := 0
	for i, lags := range s.broker.Lags(ctx, groups) {
		byTopic := map[string]broker.Lag{}
		for _, lag := range lags {
			sum := byTopic[lag.Partition.Topic]
			byTopic[lag.Partition.Topic] = broker.Lag{Records: sum.Records + lag.Records, Missed: sum.Missed + lag.Missed}
			complete = complete && lag.Err == nil
		}
		series += len(byTopic)
		for topic, sum := range byTopic {
			if worst = max(worst, sum.Records); series <= lagSeriesMax {
				labels := []string{"group", groups[i].Name, "topic", topic}
				sc.gauge("group_lag", "Unacknowledged records that can be read, over a topic's partitions.", float64(sum.Records), labels...)
				sc.gauge("group_missed", "Unacknowledged offsets that have been deleted.", float64(sum.Missed), labels...)
			}
		}
	}
	sc.gauge("group_lag_max", "The greatest lag of any group in any topic, with or without a series of its own.", float64(worst))
	sc.gauge("group_lag_complete", "Whether every partition answered and every group has its series.", oneIf(complete && series <= lagSeriesMax))
}
