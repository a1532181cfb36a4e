package server

import "context"

// queueMetrics reports the queues that this node coordinates, so a cluster reports each once.
func queueMetrics(s *Server, sc *scrape) {
	ctx, cancel := context.WithTimeout(context.Background(), lagTimeout)
	defer cancel()
	queues, err := s.broker.CoordinatedQueues(ctx)
	complete, series := err == nil, 0
	for _, q := range queues {
		for _, t := range q.Topics {
			if series++; series > lagSeriesMax {
				break
			}
			complete = complete && t.Silent() == 0
			labels := []string{"queue", q.Name, "topic", t.Topic}
			sc.gauge("queue_waiting", "Records that wait for a worker, or for their key's turn.", float64(t.Waiting), labels...)
			sc.gauge("queue_in_flight", "Records that workers hold.", float64(t.InFlight), labels...)
			sc.gauge("queue_retrying", "Records that have failed an attempt, and have not been given out again.", float64(t.Retrying), labels...)
			sc.gauge("queue_dead", "Records that were rejected, or failed their last attempt.", float64(t.Dead), labels...)
			sc.gauge("queue_missed", "Records that were deleted before the queue had settled them.", float64(t.Missed), labels...)
			sc.gauge("queue_oldest_seconds", "Age of the oldest record that is neither accepted nor dead.", t.Oldest.Seconds(), labels...)
			sc.gauge("queue_paused", "Whether a partition has reached the limit of waiting or dead records, and gives out no new ones.", oneIf(t.Full), labels...)
			sc.gauge("queue_dead_letters_due", "Dead records that have yet to be copied to the dead-letter topic.", float64(t.DeadLettersDue), labels...)
		}
	}
	sc.gauge("queues", "Queues, which Kafka calls share groups.", float64(len(queues)))
	sc.gauge("queue_counts_complete", "Whether every partition answered and every queue has its series.", oneIf(complete && series <= lagSeriesMax))
}
