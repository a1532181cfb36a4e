package group

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// Limits. Those that Apply enforces are part of its rules, so they are not settings.
const (
	// NameBytesMax bounds a group's name, which Kafka's oldest encodings must be able to carry.
	NameBytesMax = 1<<15 - 1
	// HolesMax bounds the unacknowledged ranges below a cursor's last acknowledgement.
	HolesMax = 1 << 20
	// AckOffsetsMax bounds the single offsets in one call.
	AckOffsetsMax = 100_000

	shardHolesMax       = 16 << 20 // all cursors of a shard, at 16 to 32 bytes each
	shardGroupsMax      = 250_000
	shardPositionsMax   = 4_000_000
	shardQueuesMax      = 50_000
	queueTopicsMax      = 10_000
	shardQueueTopicsMax = 1_000_000 // all queues of a shard
	txnMovesMax         = 100_000   // staged by one transaction
	groupBytesMax       = 32 << 20  // the subscriptions of a group's members, and likewise their assignments
	unackedRangesMax    = 16_384    // in one reply
	slowestMax          = 16        // groups that a shard names to a partition unasked
	holdsAtOnce         = 64
)

// Config is what a node's group shards share. A zero number takes its default.
type Config struct {
	// SessionMin and SessionMax bound a member's session timeout. Defaults: 6 s and 30 min.
	SessionMin, SessionMax time.Duration
	// InitialDelay is how long an empty group waits for more members. Default: none.
	InitialDelay time.Duration
	// MembersMax bounds the size of a classic group, and ConsumersMax of one that uses the consumer protocol. Defaults: 10,000.
	MembersMax, ConsumersMax int
	// SharersMax bounds the Kafka members of a queue. Default: 10,000.
	SharersMax int
	// OffsetRetention says how long a position outlives its use. It must not block. Default, and zero: as long as its partition.
	OffsetRetention func() time.Duration
	// ExpiryInterval is how often a leader looks for expired positions. Default: 10 min.
	ExpiryInterval time.Duration

	// Partitions is required.
	Partitions Partitions
	// Metadata returns the newest that the node has, and must not block. The consumer protocol requires it.
	Metadata func() Metadata
}

func (c Config) withDefaults() Config {
	setDefault(&c.SessionMin, 6*time.Second)
	setDefault(&c.SessionMax, 30*time.Minute)
	setDefault(&c.MembersMax, 10_000)
	setDefault(&c.ConsumersMax, 10_000)
	setDefault(&c.SharersMax, 10_000)
	setDefault(&c.ExpiryInterval, 10*time.Minute)
	if c.OffsetRetention == nil {
		c.OffsetRetention = func() time.Duration { return 0 }
	}
	return c
}

func setDefault[T int | time.Duration](v *T, fallback T) {
	if *v <= 0 {
		*v = fallback
	}
}

// Metadata is the topics and the groups' settings at one index. It never changes.
type Metadata interface {
	Index() uint64
	// Topic and TopicName return the zero value if there is no such topic.
	Topic(name string) Topic
	TopicName(id TopicID) string
	Timing(group string) Timing
	ShareTiming(group string) Timing
}

// Topic is what a group needs to know of a topic in order to assign it.
type Topic struct {
	ID         TopicID
	Partitions int32
}

// Timing is the settings of a group that uses the consumer protocol, or of a share group.
type Timing struct {
	Session, Heartbeat time.Duration
	// AssignmentInterval is the least time between two assignments.
	AssignmentInterval time.Duration
}

// Partitions is what a group shard's leader asks of the partitions that its groups read.
type Partitions interface {
	// Standing says what a group's position means to a partition. It must not block.
	Standing(group string, p Partition) Standing
	// Hold durably makes a partition refuse every trim worked out before the call.
	Hold(ctx context.Context, id shard.ID) (Extent, error)
	// NextData returns, for each of some ascending offsets, the first offset at or past it
	// that needs an acknowledgement or may yet need one.
	NextData(ctx context.Context, id shard.ID, offsets []int64) ([]int64, Extent, error)
}

// Standing is what a position means to its partition.
type Standing uint8

// The standings.
const (
	Ignored    Standing = iota // retention does not wait for it
	Protecting                 // retention waits for it
	Deleted                    // the partition is known to be gone
)

// Extent is the offsets that a partition holds.
type Extent struct {
	// DeletedEnd is one past the last deleted data record: a lower position has missed something.
	DeletedEnd int64
	Start, End int64
}
