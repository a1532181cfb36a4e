package server

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

func journalMetrics(s *Server, sc *scrape) {
	st := s.node.DriverStats()
	sc.gauge("ready", "Whether this node can serve.", oneIf(s.ready() == nil))
	sc.gauge("shards", "Shards on this node.", float64(st.Shards))
	sc.gauge("shards_stopped", "Shards stopped by an I/O error or damage.", float64(st.Stopped))
	sc.counter("checkpoints_total", "Checkpoints of one shard each.", float64(st.Checkpoints))
	sc.counter("journal_entries_total", "Entries applied.", float64(st.Entries))
	sc.counter("journal_written_bytes_total", "Bytes written to the journal.", float64(st.Journal.WrittenBytes))
	sc.counter("journal_stalls_total", "Writes that waited for room in the journal.", float64(st.Stalls))
	sc.gauge("journal_live_bytes", "Journal bytes that a restart would replay.", float64(st.Journal.LiveBytes))
	sc.gauge("journal_disk_bytes", "Disk taken by the journal and checkpoints.", float64(st.Journal.DiskBytes))
	sc.gauge("journal_max_bytes", "The journal's cap.", float64(st.JournalBytesMax))

	buckets, below := map[float64]uint64{}, uint64(0)
	for i, n := range st.Journal.CommitCounts[:journal.CommitBuckets-1] {
		below += n
		buckets[journal.CommitBucketBound(i).Seconds()] = below
	}
	desc := prometheus.NewDesc("oncelog_journal_sync_seconds", "Time to write and sync one group commit.", nil, nil)
	sc.out <- prometheus.MustNewConstHistogram(desc, st.Journal.Commits, st.Journal.CommitTime.Seconds(), buckets)

	files := s.node.SegmentStats()
	sc.gauge("segment_open_files", "Segment files that are open.", float64(files.OpenFiles))
	sc.gauge("segment_buffer_bytes", "Memory holding batches that are in the journal but not yet in a segment.", float64(files.BufferBytes))
}

// partitionSeriesMax is the most local partitions for which each has series of its own.
const partitionSeriesMax = 2000

func topicMetrics(s *Server, sc *scrape) {
	local := s.node.LocalPartitions()
	byTopic := map[string]*partition.Stats{}
	seen := map[[2]string]bool{} // A deleted topic's partition can linger beside its namesake's.
	for _, p := range local {
		st := p.Machine.Stats()
		sum := byTopic[p.Topic]
		if sum == nil {
			sum = new(partition.Stats)
			byTopic[p.Topic] = sum
		}
		sum.RecordsIn += st.RecordsIn
		sum.BytesIn += st.BytesIn
		sum.BytesOut += st.BytesOut
		sum.Bytes += st.Bytes
		sum.Segments += st.Segments
		sum.EvictedBytes += st.EvictedBytes
		sum.OverQuota = sum.OverQuota || st.OverQuota

		index := strconv.Itoa(int(p.Index))
		if key := [2]string{p.Topic, index}; len(local) <= partitionSeriesMax && !seen[key] {
			seen[key] = true
			labels := []string{"topic", p.Topic, "partition", index}
			sc.gauge("partition_start_offset", "The log start.", float64(st.Ends.Start), labels...)
			sc.gauge("partition_stable_offset", "The last stable offset.", float64(st.Ends.Stable), labels...)
			sc.gauge("partition_end_offset", "The high watermark.", float64(st.Ends.High), labels...)
		}
	}
	sc.gauge("topics", "Topics in the cluster.", float64(s.node.View().Topics.Len()))
	sc.gauge("partitions", "Partition replicas on this node.", float64(len(local)))
	for topic, sum := range byTopic {
		sc.counter("records_in_total", "Records stored.", float64(sum.RecordsIn), "topic", topic)
		sc.counter("bytes_in_total", "Bytes of batches stored.", float64(sum.BytesIn), "topic", topic)
		sc.counter("bytes_out_total", "Bytes of batches read.", float64(sum.BytesOut), "topic", topic)
		sc.counter("evicted_bytes_total", "Unacknowledged bytes deleted for the backlog quota.", float64(sum.EvictedBytes), "topic", topic)
		sc.gauge("topic_disk_bytes", "Bytes in segments on this node.", float64(sum.Bytes), "topic", topic)
		sc.gauge("topic_segments", "Segments on this node.", float64(sum.Segments), "topic", topic)
		sc.gauge("topic_over_quota", "Whether a partition refuses writes for its backlog quota.", oneIf(sum.OverQuota), "topic", topic)
	}
}

func kafkaMetrics(s *Server, sc *scrape) {
	st := s.kafka.Stats()
	sc.gauge("kafka_connections", "Open Kafka connections.", float64(st.Connections))
	sc.gauge("kafka_request_bytes", "Memory held by Kafka requests in flight.", float64(st.RequestBytes))
	sc.gauge("kafka_reply_bytes", "Memory counted for Kafka replies, other than Fetch's, that have yet to be read.", float64(st.ReplyBytes))
	sc.counter("kafka_connections_refused_total", "Kafka connections closed at once, at a limit.", float64(st.Refused))
	sc.counter("kafka_connections_dropped_total", "Kafka connections closed for a bad request or a stall.", float64(st.Dropped))
	sc.counter("kafka_received_bytes_total", "Bytes read from Kafka clients.", float64(st.BytesIn))
	sc.counter("kafka_sent_bytes_total", "Bytes sent to Kafka clients.", float64(st.BytesOut))
}
