package oncelog

import (
	"maps"
	"strconv"
	"time"
)

// TopicOptions describe a topic. A zero field leaves the default, and names the Kafka
// setting that it stands for.
type TopicOptions struct {
	// Partitions is how many logs the topic has. The default is num.partitions, which is 1.
	Partitions int32
	// Replicas is how many nodes of a cluster hold each partition. The default is three,
	// or one on each node where there are fewer.
	Replicas int

	// DedupWindow is how long a record's ID is remembered (dedup.window.ms). Each ID costs
	// about 24 bytes of disk. The default is no deduplication.
	DedupWindow time.Duration
	// Retention deletes a segment once its newest record is this old (retention.ms).
	// The default keeps everything.
	Retention time.Duration
	// RetentionBytes deletes a partition's oldest segments while it would still hold this
	// much (retention.bytes). The default is no limit.
	RetentionBytes int64
	// SegmentBytes is the size of a segment, the unit of deletion (segment.bytes). The default is 1 GiB.
	SegmentBytes int64
	// Compact keeps only each key's last value (cleanup.policy). With Retention or
	// RetentionBytes, old segments are deleted too.
	Compact bool

	// Settings holds any topic settings by name, and wins over the fields above. See docs/settings.md.
	Settings map[string]string
}

// AllSettings returns the topic settings that o stands for, by name.
func (o TopicOptions) AllSettings() map[string]string {
	all := map[string]string{}
	set := func(name string, n int64) {
		if n != 0 {
			all[name] = strconv.FormatInt(n, 10)
		}
	}
	set("dedup.window.ms", millisUp(o.DedupWindow))
	set("retention.ms", millisUp(o.Retention))
	set("retention.bytes", o.RetentionBytes)
	set("segment.bytes", o.SegmentBytes)
	if o.Compact {
		all["cleanup.policy"] = "compact"
		if o.Retention > 0 || o.RetentionBytes > 0 {
			all["cleanup.policy"] = "compact,delete"
		}
	}
	maps.Copy(all, o.Settings)
	return all
}

// millisUp never rounds a duration to zero, which would turn its setting off.
func millisUp(d time.Duration) int64 {
	if d < 0 {
		return -1
	}
	ms := d.Milliseconds()
	if d%time.Millisecond != 0 {
		ms++
	}
	return ms
}
