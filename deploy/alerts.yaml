# Example Prometheus rules. docs/operations.md says what to do about each.
groups:
  - name: oncelog
    rules:
      - alert: OncelogNotReady
        expr: oncelog_ready == 0 or up{job="oncelog"} == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot serve."}
      - alert: OncelogShardStopped
        expr: oncelog_shards_stopped > 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "An I/O error or damage has stopped a shard on {{ $labels.instance }}."}
      - alert: OncelogDiskFull
        expr: oncelog_disk_full == 1
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} refuses appends for lack of room."}
      - alert: OncelogDiskFilling
        expr: predict_linear(oncelog_disk_free_bytes[6h], 24 * 3600) < 0 and oncelog_disk_free_bytes < 0.3 * oncelog_disk_total_bytes
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "The disk of {{ $labels.instance }} will be full within a day."}
      - alert: OncelogSlowSync
        expr: histogram_quantile(0.99, rate(oncelog_journal_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Syncs on {{ $labels.instance }} are slow, and every write waits for one."}
      - alert: OncelogDamage
        expr: oncelog_damaged_ranges > 0
        labels: {severity: page}
        annotations: {summary: "A file on {{ $labels.instance }} fails its checksum."}
      - alert: OncelogNoLeader
        expr: oncelog_cluster_shards_leaderless > 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Shards on {{ $labels.instance }} have no majority."}
      - alert: OncelogUnderReplicated
        expr: oncelog_cluster_shards_under_replicated > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Shards led by {{ $labels.instance }} have a replica down or behind."}
      - alert: OncelogBacklogQuota
        expr: oncelog_topic_over_quota == 1 or increase(oncelog_evicted_bytes_total[10m]) > 0
        labels: {severity: page}
        annotations: {summary: "A cursor has reached the backlog quota of {{ $labels.topic }}."}
      - alert: OncelogLagGrowing
        expr: oncelog_group_lag > 10000 and deriv(oncelog_group_lag[15m]) > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.group }} keeps falling behind on {{ $labels.topic }}."}
      - alert: OncelogQueuePaused
        expr: oncelog_queue_paused == 1
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.queue }} has reached a limit, and gives out no new records of {{ $labels.topic }}."}
      - alert: OncelogQueueStalled
        expr: oncelog_queue_waiting > 0 and oncelog_queue_oldest_seconds > 900 and max_over_time(oncelog_queue_in_flight[15m]) == 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Jobs of {{ $labels.topic }} wait in {{ $labels.queue }}, and no worker takes them."}
      - alert: OncelogJobsDied
        expr: delta(oncelog_queue_dead[1h]) > 0
        labels: {severity: ticket}
        annotations: {summary: "Jobs of {{ $labels.topic }} have died in {{ $labels.queue }}."}
      - alert: OncelogDeadLettersStuck
        expr: oncelog_queue_dead_letters_due > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "The dead records of {{ $labels.queue }} do not reach its dead-letter topic."}
      - alert: OncelogMirrorFailing
        expr: oncelog_mirror_failing == 1
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Mirror {{ $labels.mirror }} cannot copy all of its source."}
      - alert: OncelogMirrorBehind
        expr: oncelog_mirror_behind_seconds > 300
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The copy of {{ $labels.topic }} in mirror {{ $labels.mirror }} is over five minutes behind."}
      - alert: OncelogLongTransaction
        expr: oncelog_txn_oldest_open_seconds > 300
        labels: {severity: ticket}
        annotations: {summary: "An open transaction holds back readers of committed records."}
      - alert: OncelogCompactionOverdue
        expr: oncelog_compaction_overdue_seconds > 600
        labels: {severity: ticket}
        annotations: {summary: "Compaction on {{ $labels.instance }} has missed max.compaction.lag.ms."}
      - alert: OncelogWorkMayHaveRepeated
        expr: increase(oncelog_ids_retaken_total[1h]) > 0
        labels: {severity: ticket}
        annotations: {summary: "Locks timed out and were taken again, so their work may have been done twice."}
      - alert: OncelogClockWrong
        expr: oncelog_clock_error_seconds != 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The clock of {{ $labels.instance }} disagrees with the majority's or has jumped, so deleting by age waits."}
      - alert: OncelogCertificateExpiring
        expr: oncelog_tls_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        labels: {severity: ticket}
        annotations: {summary: "The certificate of {{ $labels.instance }} expires within two weeks."}
