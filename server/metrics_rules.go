package server

func rulesMetrics(s *Server, sc *scrape) {
	sc.gauge("rules_supported", "The newest version of the rules that this node's release has.", float64(s.node.NodeRules(s.node.NodeID())))
	sc.gauge("rules_in_force", "The version of the rules in force. It rises once every node has a newer one.", float64(s.node.Rules()))
}
