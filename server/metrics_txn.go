package server

// txnMetrics reports the transactions that this node coordinates, so a cluster reports each once.
func txnMetrics(s *Server, sc *scrape) {
	st := s.node.TxnStats()
	sc.gauge("txn_ids", "Transactional IDs.", float64(st.IDs))
	sc.gauge("txn_open", "Transactions that have yet to write all their markers.", float64(st.Open))
	sc.gauge("txn_oldest_open_seconds", "The age of the oldest of those. It holds back readers of committed records.", st.OldestOpen.Seconds())
	sc.counter("txn_committed_total", "Transactions committed.", float64(st.Committed))
	sc.counter("txn_aborted_total", "Transactions aborted, for any reason.", float64(st.Aborted))
	sc.counter("txn_timed_out_total", "Transactions aborted because their timeout ended.", float64(st.TimedOut))
}
