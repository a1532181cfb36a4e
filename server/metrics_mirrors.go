package server

import (
	"time"

	"github.com/oncelog/oncelog/internal/broker"
)

// mirrorMetrics reports the mirrored partitions that this node leads, so a cluster reports each once.
func mirrorMetrics(s *Server, sc *scrape) {
	for _, m := range s.broker.LocalMirrors() {
		if m.State == broker.MirrorPromoted {
			continue
		}
		sc.gauge("mirror_failing", "Whether this node sees a mirror, or one of its topics, retrying, stopped or in conflict.", oneIf(m.State.Failing()), "mirror", m.Name)
		sc.gauge("mirror_paused", "Whether a mirror is paused.", oneIf(m.State == broker.MirrorPaused), "mirror", m.Name)
		for _, t := range m.Topics {
			if len(t.Partitions) == 0 {
				continue
			}
			labels := []string{"mirror", m.Name, "topic", t.Name}
			sc.gauge("mirror_lag", "Offsets yet to be copied into the partitions that this node leads, as of the source's last answer.", float64(t.Lag), labels...)
			sc.gauge("mirror_copied_bytes", "Bytes that have been copied into the partitions that this node leads.", float64(t.Bytes), labels...)
			if left, known := t.TimeLeft(); known {
				sc.gauge("mirror_time_left_seconds", "An estimate of how long catching up will take. Absent while the lag is not falling.", left.Seconds(), labels...)
			}
			if !t.CaughtUp.IsZero() {
				sc.gauge("mirror_behind_seconds", "Time since the copy last had all that its source had committed, or since it began.", max(time.Since(t.CaughtUp), 0).Seconds(), labels...)
			}
		}
	}
}
