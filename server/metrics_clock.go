package server

func clockMetrics(s *Server, sc *scrape) {
	sc.gauge("clock_error_seconds", "How far the system clock is ahead of the majority's or, on a single node, jumped in the last hour. Zero while it is believed.",
		s.node.ClockDoubt().Seconds())
}
