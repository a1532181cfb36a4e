package server

func diskMetrics(s *Server, sc *scrape) {
	st := s.node.DiskStats()
	sc.gauge("disk_full", "Whether appends are refused for lack of room.", oneIf(st.Full))
	sc.counter("disk_refusals_total", "Appends refused for lack of room.", float64(st.Refusals))
	sc.gauge("disk_reserve_bytes", "The free space below which appends are refused.", float64(st.ReserveBytes))
	sc.gauge("disk_reserve_file_bytes", "The space held for when something else fills the disk.", float64(st.ReserveFileBytes))
	if st.TotalBytes > 0 {
		sc.gauge("disk_total_bytes", "The size of the data directory's file system.", float64(st.TotalBytes))
		sc.gauge("disk_free_bytes", "The free space on the data directory's file system.", float64(st.FreeBytes))
	}
	if st.LimitBytes > 0 {
		sc.gauge("disk_limit_bytes", "The limit given by --max-disk.", float64(st.LimitBytes))
		sc.gauge("disk_used_bytes", "What counts against the limit.", float64(st.UsedBytes))
	}
}
