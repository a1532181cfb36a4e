package server

func clusterMetrics(s *Server, sc *scrape) {
	if s.member == nil {
		return
	}
	st, v := s.member.Driver().Stats(), s.node.View()
	moving := 0
	for _, p := range v.Shards.All() {
		if p.Target != nil {
			moving++
		}
	}
	sc.gauge("cluster_nodes", "Members of the cluster.", float64(len(v.Nodes)))
	sc.gauge("cluster_nodes_alive", "Members that this node hears from, itself included.", float64(len(s.node.LiveNodes())))
	sc.gauge("cluster_shards_moving", "Shards that are being moved.", float64(moving))
	sc.gauge("cluster_shards_led", "Shards that this node leads.", float64(st.Leading))
	sc.gauge("cluster_shards_leaderless", "Shards on this node that have no leader.", float64(st.Leaderless))
	sc.gauge("cluster_shards_under_replicated", "Shards led here with a replica that does not keep up.", float64(st.UnderReplicated))
	sc.gauge("cluster_log_bytes", "Memory holding entries for replicas that lag.", float64(st.LogBytes))
	sc.counter("cluster_elections_total", "Elections that this node won.", float64(st.Elections))
	sc.counter("cluster_snapshots_sent_total", "Snapshots sent to other nodes.", float64(st.SnapshotsSent))
	sc.counter("cluster_snapshot_sent_bytes_total", "Bytes of snapshots sent.", float64(st.SnapshotBytesSent))
	sc.counter("cluster_snapshots_installed_total", "Snapshots installed here, whole or incremental.", float64(st.SnapshotsInstalled))
	sc.counter("cluster_deltas_installed_total", "The installed snapshots that were incremental.", float64(st.DeltasInstalled))
}
