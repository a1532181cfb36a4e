package group

import (
	"github.com/oncelog/oncelog/internal/machine/group/assignor"
	"github.com/oncelog/oncelog/internal/shard"
)

// Kafka's consumer protocol, in which the coordinator assigns the partitions.
var (
	// ConsumerHeartbeat joins a group, leaves it, or takes a member a step towards its target.
	ConsumerHeartbeat = shard.DefineRequest[ConsumerRequest, ConsumerReply](&requests, 0x0305, "group.ConsumerHeartbeat", (*Machine).consumerHeartbeat).Since(shard.Rules2)
	// DescribeConsumers gives fault.UnknownGroup for a classic group too.
	DescribeConsumers = shard.DefineQuery[Name, ConsumersDescription](&requests, 0x0306, "group.DescribeConsumers", (*Machine).describeConsumers).Since(shard.Rules2)
)

// The consumer protocol names a partition by its topic's ID and its index.
type (
	TopicID        = assignor.TopicID
	TopicPartition = assignor.Partition
)

// The epochs with which a member joins and leaves.
const (
	EpochJoin  int32 = 0
	EpochLeave int32 = -1
	// EpochAway is that of a static member which has left, and whose partitions are kept for one session.
	EpochAway int32 = -2
)

// ConsumerRequest is a member's heartbeat. A nil field, or a RebalanceMs of -1, is unchanged since the last.
type ConsumerRequest struct {
	Group       string           `cbor:"1,keyasint"`
	MemberID    string           `cbor:"2,keyasint"` // made up for a member that joins without one
	Epoch       int32            `cbor:"3,keyasint"`
	InstanceID  *string          `cbor:"4,keyasint"`
	Rack        *string          `cbor:"5,keyasint"`
	ClientID    string           `cbor:"6,keyasint"`
	ClientHost  string           `cbor:"7,keyasint"`
	RebalanceMs int32            `cbor:"8,keyasint"`
	Topics      []string         `cbor:"9,keyasint"`
	Assignor    *string          `cbor:"10,keyasint"`
	Owned       []TopicPartition `cbor:"11,keyasint"`
	// Pattern is a regular expression for more topics, or empty for none. Matches must come with it.
	Pattern *string  `cbor:"12,keyasint"`
	Matches *Matches `cbor:"13,keyasint"`
}

// Matches is the topics that a member's pattern matches and that it may describe.
// The sender works them out, since a shard knows nothing of rights.
type Matches struct {
	Topics []string `cbor:"1,keyasint"` // in order
	Index  uint64   `cbor:"2,keyasint"` // of the metadata that they come from
}

// ConsumerReply tells a member its epoch and its partitions.
type ConsumerReply struct {
	// Rematch, unless empty, is the member's pattern. Nothing was done: send the request again with its Matches.
	Rematch     string `cbor:"1,keyasint"`
	MemberID    string `cbor:"2,keyasint"`
	Epoch       int32  `cbor:"3,keyasint"`
	HeartbeatMs int32  `cbor:"4,keyasint"`
	// Assigned is in order, and nil if the member knows it already.
	Assigned []TopicPartition `cbor:"5,keyasint"`
}

// ConsumersDescription is a picture of a group that uses the consumer protocol.
type ConsumersDescription struct {
	State           State          `cbor:"1,keyasint"`
	Epoch           int32          `cbor:"2,keyasint"`
	AssignmentEpoch int32          `cbor:"3,keyasint"`
	Assignor        string         `cbor:"4,keyasint"`
	Members         []ConsumerInfo `cbor:"5,keyasint"`
}

// ConsumerInfo describes a member. Its slices are shared, and must not be changed.
type ConsumerInfo struct {
	ID         string           `cbor:"1,keyasint"`
	InstanceID string           `cbor:"2,keyasint"`
	Rack       string           `cbor:"3,keyasint"`
	ClientID   string           `cbor:"4,keyasint"`
	ClientHost string           `cbor:"5,keyasint"`
	Epoch      int32            `cbor:"6,keyasint"`
	Topics     []string         `cbor:"7,keyasint"`
	Pattern    string           `cbor:"8,keyasint"`
	Assigned   []TopicPartition `cbor:"9,keyasint"` // with those that it has yet to give up
	Target     []TopicPartition `cbor:"10,keyasint"`
	Classic    bool             `cbor:"11,keyasint"` // it speaks the classic protocol
}
