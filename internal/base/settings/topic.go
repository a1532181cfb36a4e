package settings

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/base/fault"
)

// Topic is a topic's effective settings. It is stored in partitions' entries, so its
// keys are never renumbered. Times are milliseconds and may be math.MaxInt64: convert
// them with Millis.
type Topic struct {
	Delete  bool `cbor:"1,keyasint,omitempty"` // cleanup.policy has delete
	Compact bool `cbor:"2,keyasint,omitempty"` // cleanup.policy has compact

	RetentionMs    int64 `cbor:"3,keyasint"` // -1: no limit
	RetentionBytes int64 `cbor:"4,keyasint"` // -1: no limit
	SegmentBytes   int64 `cbor:"5,keyasint"`
	SegmentMs      int64 `cbor:"6,keyasint"`

	MaxMessageBytes int `cbor:"7,keyasint"`
	// MaxDecompressedBytes bounds one record of a compressed batch. 0 is no limit.
	MaxDecompressedBytes int `cbor:"26,keyasint,omitempty"`
	// Compression is producer, uncompressed, gzip, snappy, lz4 or zstd.
	Compression string `cbor:"8,keyasint"`

	LogAppendTime        bool  `cbor:"9,keyasint,omitempty"`
	AscendingTime        bool  `cbor:"10,keyasint,omitempty"`
	TimestampBeforeMaxMs int64 `cbor:"11,keyasint"`
	TimestampAfterMaxMs  int64 `cbor:"12,keyasint"`

	DeleteRetentionMs      int64   `cbor:"13,keyasint"`
	MinCleanableDirtyRatio float64 `cbor:"14,keyasint"`
	MinCompactionLagMs     int64   `cbor:"15,keyasint"`
	MaxCompactionLagMs     int64   `cbor:"16,keyasint"`

	DedupWindowMs int64 `cbor:"17,keyasint,omitempty"` // 0: off
	// DedupHeader names the header that holds a record's ID. With it and DedupParts empty, the key is the ID.
	DedupHeader     string `cbor:"18,keyasint,omitempty"`
	DedupAnyRouting bool   `cbor:"19,keyasint,omitempty"`
	// DedupParts is where the ID is, unless that is one header or the key.
	DedupParts   eventid.Source `cbor:"24,keyasint,omitempty"`
	DedupNeedsID bool           `cbor:"25,keyasint,omitempty"` // dedup.missing=refuse

	RetentionCursors  CursorRetention `cbor:"20,keyasint,omitempty"`
	CursorNames       []string        `cbor:"21,keyasint,omitempty"`
	BacklogQuotaBytes int64           `cbor:"22,keyasint"` // -1: no limit
	BacklogEvict      bool            `cbor:"23,keyasint,omitempty"`

	DeadLetters bool `cbor:"27,keyasint,omitempty"` // errors.deadletterqueue.group.enable
}

// CursorRetention is how cursors bear on what retention deletes.
type CursorRetention uint8

// The values of retention.cursors.
const (
	CursorsIgnore CursorRetention = iota
	CursorsWait
	CursorsConsume
)

// MessageBytesMax is the most that max.message.bytes may be under any version of the rules, and so what imports keep to.
const MessageBytesMax = 64 << 20

const (
	longMax    = math.MaxInt64
	longMaxStr = "9223372036854775807"
	day        = 24 * 3600 * 1000

	alwaysSynced = "Every write is synced before it is acknowledged. Under `--sync never` a limit is refused."
	noTiers      = "There is no tiered storage."
	noLevels     = "Each codec runs at its default level."
)

var cursorModes = []string{"ignore", "wait", "consume"}

var topicTable = table[Topic]{
	list("cleanup.policy", "delete", "`delete` applies the age and size limits, `compact` keeps each key's last value, and both may be given.",
		setCleanupPolicy).brokerName("log.cleanup.policy"),
	long("retention.ms", -1, -1, "A segment is deleted once its newest record is this old. -1 keeps it.",
		func(t *Topic) *int64 { return &t.RetentionMs }).brokerName("log.retention.ms"),
	long("retention.bytes", -1, -1, "A partition's oldest segments are deleted while it would still hold this much. -1 is no limit.",
		func(t *Topic) *int64 { return &t.RetentionBytes }).brokerName("log.retention.bytes"),
	number("segment.bytes", 1<<30, 14, math.MaxInt32, "A new segment is started rather than pass this size.",
		func(t *Topic) *int64 { return &t.SegmentBytes }).brokerName("log.segment.bytes"),
	long("segment.ms", 7*day, 1, "A new segment is started once the current one is this old.",
		func(t *Topic) *int64 { return &t.SegmentMs }).brokerName("log.roll.ms"),
	number("max.message.bytes", 1048588, 0, math.MaxInt32, "The largest record batch, as stored. Other [limits](limits.md) also apply from 100 MiB on.",
		func(t *Topic) *int { return &t.MaxMessageBytes }).brokerName("message.max.bytes"),
	maxDecompressed(),
	choice("compression.type", []string{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"},
		"The codec of stored batches. `producer` keeps what was sent; the others are `uncompressed`, `gzip`, `snappy`, `lz4` and `zstd`.",
		func(t *Topic, word string) { t.Compression = word }).brokerName("compression.type"),

	choice("message.timestamp.type", []string{"CreateTime", "LogAppendTime"}, "`LogAppendTime` replaces the producer's time with the server's.",
		func(t *Topic, word string) { t.LogAppendTime = word == "LogAppendTime" }).brokerName("log.message.timestamp.type"),
	choice("message.timestamp.order", []string{"any", "ascending"}, "`ascending` refuses a record older than the partition's newest.",
		func(t *Topic, word string) { t.AscendingTime = word == "ascending" }),
	long("message.timestamp.before.max.ms", longMax, 0, "How far in the past a record's time may be.",
		func(t *Topic) *int64 { return &t.TimestampBeforeMaxMs }).brokerName("log.message.timestamp.before.max.ms"),
	long("message.timestamp.after.max.ms", 3600_000, 0, "How far in the future a record's time may be.",
		func(t *Topic) *int64 { return &t.TimestampAfterMaxMs }).brokerName("log.message.timestamp.after.max.ms"),

	long("delete.retention.ms", day, 0, "How long compaction keeps a tombstone after first seeing it.",
		func(t *Topic) *int64 { return &t.DeleteRetentionMs }).brokerName("log.cleaner.delete.retention.ms"),
	ratio("min.cleanable.dirty.ratio", "0.5", "The share of a partition that must be new before it is compacted.",
		func(t *Topic) *float64 { return &t.MinCleanableDirtyRatio }).brokerName("log.cleaner.min.cleanable.ratio"),
	long("min.compaction.lag.ms", 0, 0, "A record younger than this is not compacted.",
		func(t *Topic) *int64 { return &t.MinCompactionLagMs }).brokerName("log.cleaner.min.compaction.lag.ms"),
	long("max.compaction.lag.ms", longMax, 1, "The deadline for compacting a record, kept on a quiet topic too.",
		func(t *Topic) *int64 { return &t.MaxCompactionLagMs }).brokerName("log.cleaner.max.compaction.lag.ms"),

	long("dedup.window.ms", 0, 0, "A record whose ID the topic stored within the window is acknowledged and not stored again. 0 is off.",
		func(t *Topic) *int64 { return &t.DedupWindowMs }),
	{Info{Name: "dedup.id", Type: TypeString, Default: "header:id", Doc: "Where a record's ID is: `header:NAME`, `key`, `json:FIELD` of its value, " +
		"`content` for its key and value, or several of those with commas between them."}, setDedupID},
	choice("dedup.missing", []string{"store", "refuse"}, "What a topic with a window does with a record that has no ID. A tombstone is always stored.",
		func(t *Topic, word string) { t.DedupNeedsID = word == "refuse" }),
	choice("dedup.routing", []string{"any", "murmur2"}, "`any` stores an ID once in the topic, wherever its records go. "+
		"`murmur2` is a faster check within each partition, and refuses a record with an ID outside its key's partition.",
		func(t *Topic, word string) { t.DedupAnyRouting = word == "any" }),

	choice("retention.cursors", cursorModes, "`wait` never deletes what a cursor has not acknowledged. `consume` also deletes what all have, without waiting for a limit.",
		func(t *Topic, word string) { t.RetentionCursors = CursorRetention(slices.Index(cursorModes, word)) }),
	strs("retention.cursors.names", "The groups that count, even before their first commit. Empty means each group that has a position.",
		func(t *Topic) *[]string { return &t.CursorNames }),
	long("backlog.quota.bytes", -1, -1, "The most that cursors may hold back in a partition. -1 is no limit.",
		func(t *Topic) *int64 { return &t.BacklogQuotaBytes }),
	choice("backlog.quota.policy", []string{"reject", "evict"}, "At the quota, `reject` refuses writes and `evict` deletes anyway.",
		func(t *Topic, word string) { t.BacklogEvict = word == "evict" }),
	boolean(DeadLetterEnable, false, "Whether queues may use this topic for their dead letters.",
		func(t *Topic) *bool { return &t.DeadLetters }),

	inert[Topic]("flush.messages", TypeLong, longMaxStr, alwaysSynced).brokerName("log.flush.interval.messages"),
	inert[Topic]("flush.ms", TypeLong, longMaxStr, alwaysSynced).brokerName("log.flush.interval.ms"),
	inert[Topic]("min.insync.replicas", TypeInt, "1", "Every write waits for a majority of the replicas. A value that needs more of them, such as 3 of 3, is refused.").brokerName("min.insync.replicas"),
	inert[Topic]("unclean.leader.election.enable", TypeBool, "false", "Only a replica with every acknowledged write can lead.").brokerName("unclean.leader.election.enable"),
	inert[Topic]("file.delete.delay.ms", TypeLong, "60000", "A file goes as soon as nothing reads it.").brokerName("log.segment.delete.delay.ms"),
	inert[Topic]("index.interval.bytes", TypeInt, "4096", "Indexes have a fixed spacing.").brokerName("log.index.interval.bytes"),
	inert[Topic]("segment.index.bytes", TypeInt, "10485760", "Indexes grow as needed.").brokerName("log.index.size.max.bytes"),
	inert[Topic]("segment.jitter.ms", TypeLong, "0", "Rolling a segment stalls nothing.").brokerName("log.roll.jitter.ms"),
	inert[Topic]("preallocate", TypeBool, "false", "Segments grow as they are written.").brokerName("log.preallocate"),
	inert[Topic]("compression.gzip.level", TypeInt, "-1", noLevels).brokerName("compression.gzip.level"),
	inert[Topic]("compression.lz4.level", TypeInt, "9", noLevels).brokerName("compression.lz4.level"),
	inert[Topic]("compression.zstd.level", TypeInt, "3", noLevels).brokerName("compression.zstd.level"),
	inert[Topic]("leader.replication.throttled.replicas", TypeList, "", "Every bulk copy is throttled."),
	inert[Topic]("follower.replication.throttled.replicas", TypeList, "", "Every bulk copy is throttled."),
	inert[Topic]("remote.storage.enable", TypeBool, "false", "There is no tiered storage, so `true` is refused."),
	inert[Topic]("remote.log.copy.disable", TypeBool, "false", noTiers),
	inert[Topic]("remote.log.delete.on.disable", TypeBool, "false", noTiers),
	inert[Topic]("local.retention.ms", TypeLong, "-2", noTiers).brokerName("log.local.retention.ms"),
	inert[Topic]("local.retention.bytes", TypeLong, "-2", noTiers).brokerName("log.local.retention.bytes"),
	inert[Topic]("remote.copy.lag.ms", TypeLong, "0", noTiers).brokerName("log.remote.copy.lag.ms"),
	inert[Topic]("remote.copy.lag.bytes", TypeLong, "-1", noTiers).brokerName("log.remote.copy.lag.bytes"),
	inert[Topic]("message.downconversion.enable", TypeBool, "false", "Only v2 batches are served."),
	inert[Topic]("message.format.version", TypeString, "3.0-IV1", "Only v2 batches are stored."),
	inert[Topic]("message.timestamp.difference.max.ms", TypeLong, longMaxStr, "The before and after limits replace it, so a limit here is refused."),
}

// maxDecompressed keeps Kafka's default as zero, which is also what a topic stored without the setting has.
func maxDecompressed() def[Topic] {
	const name, unlimited = "max.decompressed.message.bytes", math.MaxInt32 - 8
	d := number(name, unlimited, 1, unlimited, "The largest record, once decompressed, in a batch that a Kafka client has compressed.",
		func(t *Topic) *int { return &t.MaxDecompressedBytes }).brokerName(name)
	set := d.set
	d.set = func(t *Topic, text string) (string, error) {
		canonical, err := set(t, text)
		if t.MaxDecompressedBytes == unlimited {
			t.MaxDecompressedBytes = 0
		}
		return canonical, err
	}
	return d
}

func setCleanupPolicy(t *Topic, policies []string) error {
	t.Delete, t.Compact = false, false
	for _, policy := range policies {
		switch policy {
		case "delete":
			t.Delete = true
		case "compact":
			t.Compact = true
		default:
			return fmt.Errorf("it must be delete, compact or both")
		}
	}
	return nil
}

var topicDefaults = topicTable.defaults()

// TopicInfos describes every topic setting, in order of name.
func TopicInfos() []Info { return topicTable.infos() }

// TopicInfo describes one topic setting, or refuses its name.
func TopicInfo(name string) (Info, error) {
	d, ok := topicTable.find(name)
	if !ok {
		return Info{}, unknown("topic", name, topicTable.names())
	}
	return d.Info, nil
}

// CanonicalTopic checks each name and value by itself, and returns them in the form
// that is stored: retention.ms=7d becomes 604800000.
func CanonicalTopic(values Values) (Values, error) {
	return new(Topic).apply(values)
}

func (t *Topic) apply(values Values) (Values, error) {
	canonical := make(Values, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		d, ok := topicTable.find(name)
		if !ok {
			return nil, unknown("topic", name, topicTable.names())
		}
		text, err := d.apply(t, name, values[name])
		if err != nil {
			return nil, err
		}
		canonical[name] = text
	}
	return canonical, nil
}

// ParseTopic lays each of layers in turn over the defaults, and checks the result as a whole.
func ParseTopic(layers ...Values) (Topic, error) {
	t := topicDefaults
	for _, layer := range layers {
		if _, err := t.apply(layer); err != nil {
			return Topic{}, err
		}
	}
	switch {
	case t.Compact && t.DedupWindowMs > 0 && !t.DedupSource().NamesEvent():
		return Topic{}, fault.New(fault.InvalidSetting, "dedup.id=%s cannot go with cleanup.policy=compact, since it cannot tell "+
			"every update of a key from a duplicate; put the ID in a header or a field", t.DedupSource())
	case t.MinCompactionLagMs > t.MaxCompactionLagMs:
		return Topic{}, fault.New(fault.InvalidSetting, "min.compaction.lag.ms (%d) is above max.compaction.lag.ms (%d)",
			t.MinCompactionLagMs, t.MaxCompactionLagMs)
	}
	return t, nil
}
