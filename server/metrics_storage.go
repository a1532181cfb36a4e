package server

func storageMetrics(s *Server, sc *scrape) {
	overdue, dirty := map[string]float64{}, map[string]float64{}
	for _, c := range s.node.Compactions() {
		overdue[c.Topic] = max(overdue[c.Topic], c.Overdue.Seconds())
		dirty[c.Topic] += float64(c.DirtyBytes)
	}
	for topic := range overdue {
		sc.gauge("compaction_overdue_seconds", "How long ago max.compaction.lag.ms ended for the oldest record not yet compacted.", overdue[topic], "topic", topic)
		sc.gauge("compaction_dirty_bytes", "Bytes not yet compacted.", dirty[topic], "topic", topic)
	}
	cleaner := s.node.CleanerStats()
	sc.counter("compaction_passes_total", "Compaction passes finished.", float64(cleaner.Passes))
	sc.counter("compaction_read_bytes_total", "Bytes read by compaction.", float64(cleaner.BytesRead))
	sc.counter("compaction_written_bytes_total", "Bytes written by compaction.", float64(cleaner.BytesWritten))
	sc.counter("compaction_removed_records_total", "Records removed by compaction.", float64(cleaner.RecordsRemoved))
	sc.counter("compaction_busy_seconds_total", "Time spent compacting, waits for the throttle included.", cleaner.Busy.Seconds())

	segments := s.node.SegmentStats()
	sc.counter("segment_staged_bytes_total", "Bytes written straight to segments, with only a reference in the journal.", float64(segments.StagedBytes))
	sc.counter("segment_adopted_bytes_total", "Staged bytes that were stored where they lay, and so were written once.", float64(segments.AdoptedBytes))
	sc.counter("segment_copied_bytes_total", "Staged bytes that were refused or had to be written again, as after a retry or a duplicate.", float64(segments.CopiedBytes))

	verified := s.node.VerifierStats()
	sc.gauge("damaged_ranges", "Damaged ranges of files that reads or the background check have found.", float64(verified.Damaged))
	sc.counter("verified_bytes_total", "Bytes read by the background check.", float64(verified.Bytes))
	sc.counter("indexes_rebuilt_total", "Lost or damaged indexes rebuilt from their segments.", float64(segments.IndexesRebuilt))
	if !verified.Finished.IsZero() {
		sc.gauge("verified_timestamp_seconds", "When the background check last finished a round.", float64(verified.Finished.Unix()))
	}
}
