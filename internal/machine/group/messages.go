package group

import (
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/ref"
	"github.com/oncelog/oncelog/internal/shard"
)

var (
	commands = shard.Commands[*state]{Machine: "a group shard"}
	requests = shard.Requests[*Machine]{Machine: "a group shard"}
)

// Kafka's classic group protocol. Join and Sync block until the rebalance lets them answer.
var (
	Join      = shard.DefineRequest[JoinRequest, JoinReply](&requests, 0x0301, "group.Join", (*Machine).join)
	Sync      = shard.DefineRequest[SyncRequest, SyncReply](&requests, 0x0302, "group.Sync", (*Machine).sync)
	Heartbeat = shard.DefineRequest[HeartbeatRequest, shard.None](&requests, 0x0303, "group.Heartbeat", (*Machine).heartbeat)
	Leave     = shard.DefineRequest[LeaveRequest, LeaveReply](&requests, 0x0304, "group.Leave", (*Machine).leave)
)

// Offsets and administration.
var (
	// Commit stores offsets durably, or stages them in a transaction.
	Commit = shard.DefineRequest[CommitRequest, shard.None](&requests, 0x0310, "group.Commit", (*Machine).commit)
	// Fetch returns a group's positions. An unknown group has none.
	Fetch = shard.DefineQuery[FetchRequest, FetchReply](&requests, 0x0311, "group.Fetch", (*Machine).fetch)
	// Describe returns a group's members and positions, or fault.UnknownGroup.
	Describe = shard.DefineQuery[Name, Description](&requests, 0x0312, "group.Describe", (*Machine).describe)
	// List returns the groups of one shard, ordered by name.
	List = shard.DefineQuery[ListRequest, ListReply](&requests, 0x0313, "group.List", (*Machine).list)
	// Delete removes a group that has no members.
	Delete = shard.DefineRequest[Name, shard.None](&requests, 0x0314, "group.Delete", (*Machine).delete)
	// DeleteOffsets removes positions, except in topics that members subscribe to.
	DeleteOffsets = shard.DefineRequest[DeleteOffsetsRequest, DeleteOffsetsReply](&requests, 0x0315, "group.DeleteOffsets", (*Machine).deleteOffsets)
	// Positions tells a partition how far each group of one shard has read it.
	Positions = shard.DefineQuery[PositionsRequest, PositionsReply](&requests, 0x0316, "group.Positions", (*Machine).positions)
	// DropPartitions forgets every position in partitions that have been deleted.
	DropPartitions = shard.DefineDecision[DropRequest, shard.None](&commands, 0x0317, "group.DropPartitions", (*state).dropPartitions)
)

// Cursors.
var (
	// Open creates a cursor if need be, and makes the caller its only reader. It gives
	// fault.UnstableOffset while a transaction has a move of the cursor pending.
	Open = shard.DefineRequest[OpenRequest, CursorState](&requests, 0x0320, "group.Open", (*Machine).open)
	// Ack acknowledges offsets durably, all or none, or stages that in a transaction.
	// From outside, it creates a missing cursor at the log start.
	Ack = shard.DefineRequest[AckRequest, CursorState](&requests, 0x0321, "group.Ack", (*Machine).ack)
	// Seek puts a cursor at an offset, creating it if need be, and forgets its single acknowledgements.
	Seek = shard.DefineRequest[SeekRequest, CursorState](&requests, 0x0322, "group.Seek", (*Machine).seek)
	// Unacked returns the first ranges that a cursor has not acknowledged.
	Unacked = shard.DefineQuery[UnackedRequest, UnackedReply](&requests, 0x0323, "group.Unacked", (*Machine).unacked)
)

// Transactions. The transaction coordinator sends both, and may repeat either.
var (
	// Begin opens a producer's numbered transaction on this shard, for all its groups.
	Begin = shard.DefineDecision[BeginRequest, shard.None](&commands, 0x0330, "group.Begin", (*state).begin)
	// Marker ends that transaction, and applies or drops the moves staged in it.
	Marker = shard.DefineDecision[MarkerRequest, shard.None](&commands, 0x0331, "group.Marker", (*state).marker)
)

// Name is a request that only names a group.
type Name struct {
	Group string `cbor:"1,keyasint"`
}

// The references that groups share with every other layer.
type (
	Partition = ref.Partition
	Cursor    = ref.Cursor
	Epoch     = ref.Epoch
)

// Identity is who a Kafka request says it is from. A request from outside the group has
// no MemberID and a negative Generation.
type Identity struct {
	MemberID   string `cbor:"1,keyasint,omitempty"`
	InstanceID string `cbor:"2,keyasint,omitempty"` // set by a static member
	Generation int32  `cbor:"3,keyasint,omitempty"` // in the consumer protocol, the member's epoch
	// BeforeEpochs marks a commit in a version from before the consumer protocol.
	BeforeEpochs bool `cbor:"4,keyasint,omitempty"`
}

// Protocol is an assignor that a member supports, with its subscription.
type Protocol struct {
	Name     string `cbor:"1,keyasint"`
	Metadata []byte `cbor:"2,keyasint"`
}

// JoinRequest asks to be in a group's next generation. The shard keeps its byte slices.
type JoinRequest struct {
	Group        string     `cbor:"1,keyasint"`
	MemberID     string     `cbor:"2,keyasint"`
	InstanceID   string     `cbor:"3,keyasint"`
	ClientID     string     `cbor:"4,keyasint"`
	ClientHost   string     `cbor:"5,keyasint"`
	SessionMs    int32      `cbor:"6,keyasint"`
	RebalanceMs  int32      `cbor:"7,keyasint"`
	ProtocolType string     `cbor:"8,keyasint"`
	Protocols    []Protocol `cbor:"9,keyasint"`
	// RequireID says that the client understands fault.MemberIDRequired.
	RequireID bool `cbor:"10,keyasint"`
	// CanSkipAssignment says that the client understands JoinReply.SkipAssignment.
	CanSkipAssignment bool `cbor:"11,keyasint"`
}

// JoinReply is a member's place in a generation.
type JoinReply struct {
	// IDRequired says that nothing but MemberID is set, and the client must join again with it.
	IDRequired     bool         `cbor:"1,keyasint"`
	MemberID       string       `cbor:"2,keyasint"`
	Generation     int32        `cbor:"3,keyasint"`
	ProtocolType   string       `cbor:"4,keyasint"`
	Protocol       string       `cbor:"5,keyasint"`
	Leader         string       `cbor:"6,keyasint"`
	SkipAssignment bool         `cbor:"7,keyasint"`
	Members        []MemberInfo `cbor:"8,keyasint"` // only for the leader
}

// MemberInfo describes a member.
type MemberInfo struct {
	ID         string `cbor:"1,keyasint"`
	InstanceID string `cbor:"2,keyasint"`
	ClientID   string `cbor:"3,keyasint"`
	ClientHost string `cbor:"4,keyasint"`
	Metadata   []byte `cbor:"5,keyasint"`
	Assignment []byte `cbor:"6,keyasint"`
}

// SyncRequest asks for a member's assignment. The leader's carries everyone's, by member ID,
// and the shard keeps those bytes. An empty ProtocolType or Protocol is not checked.
type SyncRequest struct {
	Group        string            `cbor:"1,keyasint"`
	Member       Identity          `cbor:"2,keyasint"`
	ProtocolType string            `cbor:"3,keyasint"`
	Protocol     string            `cbor:"4,keyasint"`
	Assignments  map[string][]byte `cbor:"5,keyasint"`
}

// SyncReply is a member's assignment.
type SyncReply struct {
	ProtocolType string `cbor:"1,keyasint"`
	Protocol     string `cbor:"2,keyasint"`
	Assignment   []byte `cbor:"3,keyasint"`
}

// HeartbeatRequest keeps a member's session alive.
type HeartbeatRequest struct {
	Group  string   `cbor:"1,keyasint"`
	Member Identity `cbor:"2,keyasint"`
}

// LeaveRequest removes members. A static one may be named by its InstanceID alone.
type LeaveRequest struct {
	Group   string     `cbor:"1,keyasint"`
	Members []Identity `cbor:"2,keyasint"`
}

// LeaveReply has an entry for each member named, nil if it left.
type LeaveReply struct {
	Errors []*fault.Error `cbor:"1,keyasint"`
}

// Producer names the producer whose open transaction a move belongs to.
type Producer struct {
	ID    int64 `cbor:"1,keyasint"`
	Epoch int16 `cbor:"2,keyasint"`
}

// Offset is a position as Kafka commits it.
type Offset struct {
	Partition   Partition `cbor:"1,keyasint"`
	Offset      int64     `cbor:"2,keyasint"`
	LeaderEpoch int32     `cbor:"3,keyasint"` // -1 if unknown
	Metadata    string    `cbor:"4,keyasint,omitempty"`
}

// CommitRequest stores all of its offsets or none.
type CommitRequest struct {
	Group   string    `cbor:"1,keyasint"`
	Member  Identity  `cbor:"2,keyasint"`
	Offsets []Offset  `cbor:"3,keyasint"`
	Txn     *Producer `cbor:"4,keyasint,omitempty"`
}

// FetchRequest selects positions: those in Partitions, or every one if All is set.
type FetchRequest struct {
	Group      string     `cbor:"1,keyasint"`
	Partitions []shard.ID `cbor:"2,keyasint"`
	All        bool       `cbor:"3,keyasint"`
	// Member, if set, must be in its epoch, unless the group is a classic one.
	Member *Identity `cbor:"4,keyasint,omitempty"`
}

// FetchReply lists the selected positions that exist or are pending, by topic and index.
type FetchReply struct {
	Positions []Position `cbor:"1,keyasint"`
}

// Position is where a group stands in a partition.
type Position struct {
	Partition Partition `cbor:"1,keyasint"`
	// Offset is the first one not acknowledged, or -1 if there is only a pending move.
	Offset      int64  `cbor:"2,keyasint"`
	LeaderEpoch int32  `cbor:"3,keyasint"`
	Metadata    string `cbor:"4,keyasint"`
	Pending     bool   `cbor:"5,keyasint"` // an open transaction has a move staged
	Cursor      bool   `cbor:"6,keyasint"` // it has been used as a cursor, so it never expires
	Holes       int    `cbor:"7,keyasint"` // unacknowledged ranges below an acknowledged one
	Acked       int64  `cbor:"8,keyasint"` // offsets acknowledged beyond Offset
	UpdatedMs   int64  `cbor:"9,keyasint"` // when it last moved, in Unix milliseconds
}

// State is a group's phase, spelled as Kafka spells it.
type State string

// The phases of a group.
const (
	StateEmpty      State = "Empty"
	StatePreparing  State = "PreparingRebalance"
	StateCompleting State = "CompletingRebalance"
	StateStable     State = "Stable"
	// The consumer protocol has these two in place of Preparing and Completing.
	StateAssigning   State = "Assigning"
	StateReconciling State = "Reconciling"
)

// Description is a picture of a group.
type Description struct {
	Name         string       `cbor:"1,keyasint"`
	State        State        `cbor:"2,keyasint"`
	ProtocolType string       `cbor:"3,keyasint"`
	Protocol     string       `cbor:"4,keyasint"`
	Generation   int32        `cbor:"5,keyasint"`
	Members      []MemberInfo `cbor:"6,keyasint"`
	Positions    []Position   `cbor:"7,keyasint"`
	// Consumers says that it uses the consumer protocol. Protocol is then its assignor, and Generation its epoch.
	Consumers bool `cbor:"8,keyasint,omitempty"`
}

// ListRequest says whether to include each group's members and positions.
type ListRequest struct {
	Detail bool `cbor:"1,keyasint"`
}

// ListReply holds the groups of one shard.
type ListReply struct {
	Groups []Description `cbor:"1,keyasint"`
}

// DeleteOffsetsRequest names positions to remove.
type DeleteOffsetsRequest struct {
	Group      string      `cbor:"1,keyasint"`
	Partitions []Partition `cbor:"2,keyasint"`
}

// DeleteOffsetsReply has an entry for each partition named, nil if its position is gone.
type DeleteOffsetsReply struct {
	Errors []*fault.Error `cbor:"1,keyasint"`
}

// PositionsRequest asks for a partition's slowest groups, and for those in Names however fast.
type PositionsRequest struct {
	Partition shard.ID `cbor:"1,keyasint"`
	Names     []string `cbor:"2,keyasint,omitempty"`
	// Earlier, for a partition that was added to its topic, are the first and last that the topic had before.
	// A group that is in both reads the whole topic, so it needs all of the new one until it commits there.
	Earlier []shard.ID `cbor:"3,keyasint,omitempty"`
	// First, if it is the shard of the topic's partition 0, asks for the queues on the topic.
	First shard.ID `cbor:"4,keyasint,omitempty"`
}

// PositionsReply lists the lowest offset that each group may still need, the lowest first.
type PositionsReply struct {
	Groups []GroupOffset  `cbor:"1,keyasint"`
	Queues []QueueOnTopic `cbor:"2,keyasint,omitempty"` // in order of name
}

// GroupOffset is one group's entry in a PositionsReply.
type GroupOffset struct {
	Group  string `cbor:"1,keyasint"`
	Offset int64  `cbor:"2,keyasint"`
}

// DropRequest names deleted partitions.
type DropRequest struct {
	Partitions []shard.ID `cbor:"1,keyasint"`
}

// Range is the offsets from From up to, but not including, To.
type Range struct {
	_        struct{} `cbor:",toarray"`
	From, To int64
}

const (
	// AnyEpoch names no seek, so none makes it stale.
	AnyEpoch Epoch = 0
	// UnbornEpoch is that of a cursor which does not exist yet. It holds until the first seek.
	UnbornEpoch Epoch = 1
)

// OpenRequest opens a cursor. A new one starts at Start, or at the log start if that is later.
type OpenRequest struct {
	Cursor Cursor `cbor:"1,keyasint"`
	Start  int64  `cbor:"2,keyasint"`
}

// AckRequest acknowledges every offset below Before, and each of Offsets.
type AckRequest struct {
	Cursor  Cursor    `cbor:"1,keyasint"`
	Before  int64     `cbor:"2,keyasint"`
	Offsets []int64   `cbor:"3,keyasint"`
	Txn     *Producer `cbor:"4,keyasint,omitempty"`
}

// SeekRequest moves a cursor to Offset. A seek from outside fences the reader.
type SeekRequest struct {
	Cursor Cursor `cbor:"1,keyasint"`
	Offset int64  `cbor:"2,keyasint"`
	// Clamp takes the log start for an Offset that has been deleted, instead of failing.
	Clamp bool `cbor:"3,keyasint"`
}

// CursorState is a cursor after a change.
type CursorState struct {
	Reader uint64 `cbor:"1,keyasint"`
	Offset int64  `cbor:"2,keyasint"` // the first one not acknowledged
	Holes  int    `cbor:"3,keyasint"`
	Epoch  Epoch  `cbor:"4,keyasint,omitempty"`
}

// UnackedRequest asks for at most Max ranges at or past From.
type UnackedRequest struct {
	Cursor Cursor `cbor:"1,keyasint"`
	From   int64  `cbor:"2,keyasint"`
	Max    int    `cbor:"3,keyasint"`
}

// UnackedReply lists at least one range, in order. The cursor's last ends at math.MaxInt64.
type UnackedReply struct {
	Offset int64   `cbor:"1,keyasint"` // the cursor's position
	Ranges []Range `cbor:"2,keyasint"`
	Epoch  Epoch   `cbor:"3,keyasint,omitempty"`
}

// BeginRequest opens transaction number Txn. A producer's numbers start above zero and only rise.
type BeginRequest struct {
	ProducerID int64  `cbor:"1,keyasint"`
	Epoch      int16  `cbor:"2,keyasint"`
	Txn        uint64 `cbor:"3,keyasint"`
}

// MarkerRequest ends transaction number Txn. It does nothing to a later transaction.
type MarkerRequest struct {
	ProducerID int64  `cbor:"1,keyasint"`
	Epoch      int16  `cbor:"2,keyasint"`
	Txn        uint64 `cbor:"3,keyasint"`
	Commit     bool   `cbor:"4,keyasint"`
}
