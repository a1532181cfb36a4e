package partition

import (
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

var (
	commands = shard.Commands[*Partition]{Machine: "a partition"}
	requests = shard.Requests[*Partition]{Machine: "a partition"}
)

// The messages that change a partition. Each is safe to send again, Append only
// with a Session.
var (
	// Configure is a partition's first entry, and follows each change of its topic.
	Configure = shard.DefineCommand[Config, shard.None](&commands, 0x0201, "partition.Configure", (*Partition).applyConfigure)
	// Append stores records from our own APIs, all or none.
	Append = shard.DefineRequest[AppendRequest, AppendReply](&requests, 0x0202, "partition.Append", (*Partition).appendAndWait)

	// AcquireWriter makes a token the only one that may append.
	AcquireWriter = shard.DefineCommand[WriterRequest, Ends](&commands, 0x0203, "partition.AcquireWriter", (*Partition).applyAcquire)
	// RenewWriter restarts a writer's lease, or fails with fault.WriterFenced.
	RenewWriter = shard.DefineCommand[WriterToken, shard.None](&commands, 0x0204, "partition.RenewWriter", (*Partition).applyRenew)
	// ReleaseWriter lets everyone append again. It ignores a token that no longer holds.
	ReleaseWriter = shard.DefineCommand[WriterToken, shard.None](&commands, 0x0205, "partition.ReleaseWriter", (*Partition).applyRelease)

	// BeginTxn lets a producer write transactionally until the marker of the same number.
	BeginTxn = shard.DefineCommand[Txn, shard.None](&commands, 0x0206, "partition.BeginTxn", (*Partition).applyBegin)
	// EndTxn writes a marker. For a transaction that has ended, or that never began
	// here, it stores nothing, succeeds, and still fences older epochs and a late BeginTxn.
	EndTxn = shard.DefineCommand[Marker, shard.None](&commands, 0x0207, "partition.EndTxn", (*Partition).applyEnd)
	// ForceEndTxn is an operator's marker: it ignores Number, and ends whichever
	// transaction the producer has open at exactly that epoch.
	ForceEndTxn = shard.DefineCommand[Marker, shard.None](&commands, 0x0208, "partition.ForceEndTxn", (*Partition).applyForceEnd)

	// Hold voids every trim that was worked out before it. A coordinator that creates or
	// rewinds a cursor reports the new position first, then sends Hold, and checks
	// Ends.Missed in the reply before it commits.
	Hold = shard.DefineRawCommand[shard.None, Ends](&commands, 0x0209, "partition.Hold", (*Partition).applyHold)
	// Retain runs retention and the backlog quota now. What it deletes has left the
	// leader's disk when it returns.
	Retain = shard.DefineRequest[RetainRequest, TrimReply](&requests, 0x020b, "partition.Retain", (*Partition).Retain)
	// Truncate advances the log start, whatever cursors and holds say.
	Truncate = shard.DefineRequest[TruncateRequest, TrimReply](&requests, 0x020c, "partition.Truncate", (*Partition).Truncate)
)

// The messages that read a partition. A follower answers the same through the
// Partition methods of the same names.
var (
	// Tell returns the ends of the log.
	Tell = shard.DefineQuery[shard.None, Ends](&requests, 0x0220, "partition.Tell", (*Partition).tell)
	// Read returns data records, checksums verified.
	Read = shard.DefineQuery[ReadRequest, ReadReply](&requests, 0x0221, "partition.Read", (*Partition).Read)
	// Locate finds an offset by time, or at an end of the log.
	Locate = shard.DefineQuery[LocateRequest, Location](&requests, 0x0222, "partition.Locate", (*Partition).serveLocate)
	// Skip counts data records forwards or backwards from an offset.
	Skip = shard.DefineQuery[SkipRequest, SkipReply](&requests, 0x0223, "partition.Skip", (*Partition).Skip)
	// NextData moves each offset on to the first committed data record at or after
	// it, or to the last stable offset. It never moves one back, nor one whose data was deleted.
	NextData = shard.DefineQuery[Offsets, Offsets](&requests, 0x0224, "partition.NextData", (*Partition).NextData)
	// Backlog measures the committed data in ranges of offsets.
	Backlog = shard.DefineQuery[BacklogRequest, BacklogReply](&requests, 0x0225, "partition.Backlog", (*Partition).Backlog)
	// Describe returns what an operator wants to know.
	Describe = shard.DefineQuery[DescribeRequest, Description](&requests, 0x0226, "partition.Describe", (*Partition).Describe)
)

// The entries that a leader proposes to itself.
var (
	appendEntry = shard.DefineRawCommand[appendCommand, AppendReply](&commands, 0x0240, "partition.appendEntry", (*Partition).applyAppend)
	trimEntry   = shard.DefineCommand[trimCommand, Ends](&commands, 0x0241, "partition.trimEntry", (*Partition).applyTrim)
	quotaEntry  = shard.DefineCommand[quotaState, shard.None](&commands, 0x0242, "partition.quotaEntry", (*Partition).applyQuota)
	tickEntry   = shard.DefineCommand[tickCommand, shard.None](&commands, 0x0243, "partition.tickEntry", (*Partition).applyTick)
)

// The messages of package claim, which a partition takes too.
var _ = []shard.Op{
	shard.HandleCommand(&commands, claim.Claim, (*Partition).applyClaim),
	shard.HandleCommand(&commands, claim.Decide, (*Partition).applyDecide),
	shard.HandleCommand(&commands, claim.Retire, (*Partition).applyRetire),
	shard.HandleRequest(&requests, claim.Look, (*Partition).look),
	shard.HandleRequest(&requests, claim.Ask, (*Partition).answer),
}

// Config is all that a partition knows of its topic. One whose Version is not above
// the current one is ignored.
type Config struct {
	Version    uint64         `cbor:"1,keyasint"` // at least 1
	Settings   settings.Topic `cbor:"2,keyasint"`
	Partitions int32          `cbor:"3,keyasint"` // how many the topic has
	// Keys fingerprint IDs. New IDs use the first, and the rest are still recognised.
	Keys idstore.Keys `cbor:"4,keyasint,omitempty"`
	// Homes remember the topic's IDs. Without them, each partition remembers its own records'.
	Homes claim.Homes `cbor:"5,keyasint,omitzero"`
	// Mirror is set while the topic is a copy of another cluster's.
	Mirror Mirroring `cbor:"10,keyasint,omitzero"`
}

// Ends are the offsets that bound a log. None ever falls.
type Ends struct {
	// Start is the log start.
	Start int64 `cbor:"1,keyasint,omitempty"`
	// Stable is the last stable offset: the end for readers of committed data.
	Stable int64 `cbor:"2,keyasint,omitempty"`
	// High is the high watermark: one past the last stored record or marker, or Start.
	High int64 `cbor:"3,keyasint,omitempty"`
	// Next is the next offset to assign. It passes High after trailing duplicates, and
	// no reader is told it.
	Next int64 `cbor:"4,keyasint,omitempty"`
	// Deleted is one past the last data record that was trimmed away.
	Deleted int64 `cbor:"5,keyasint,omitempty"`
}

// End returns where a reader of committed data, or of all data, stops.
func (e Ends) End(committed bool) int64 {
	if committed {
		return e.Stable
	}
	return e.High
}

// Missed returns how many offsets a reader at position lost to trimming: zero exactly
// if it lost no record, and otherwise at least the number that it lost.
func (e Ends) Missed(position int64) int64 { return max(0, e.Deleted-position) }

// AppendRequest is a native append. A record without a time gets the append's, to the
// millisecond. Partition and Offset in the records are ignored.
type AppendRequest struct {
	Records []record.Record
	// Expect, if HasExpect, refuses the append with fault.OffsetConflict when it is past
	// the next offset or a data record lies at or past it.
	Expect    int64
	HasExpect bool
	Writer    uint64 // the exclusive writer's token, or zero
	Session   Session
	Txn       *Txn // the open transaction that the records belong to, or nil
	// KeepRepeats stores the records whatever IDs they have, and remembers none. It needs version 2 of the rules.
	KeepRepeats bool
}

// Session makes a retried append safe. A caller picks a random non-zero ID and raises
// Sequence with each append. A repeat of any of its last five stored appends stores
// nothing and gets the same answer. Any other Sequence that is not above the last one
// stored fails with fault.OutOfOrderSequence.
type Session struct {
	ID       uint64
	Sequence int64
}

// AppendReply says where an append went.
type AppendReply struct {
	// Base is the first offset used. A Kafka batch uses one for each record, and a native
	// append one for each record that it stores.
	Base int64
	// Count is how many records were sent.
	Count int32
	// Duplicates are the rising indexes of the records that were not stored.
	Duplicates []int32
	// AppendTime is the time that LogAppendTime gave the records, in Unix milliseconds, or -1.
	AppendTime int64
	// Start is the log start.
	Start int64
}

// Results returns the outcome of each record of a native append.
func (r *AppendReply) Results(partition int32) []record.Result {
	results := make([]record.Result, r.Count)
	offset, duplicates := r.Base, r.Duplicates
	for i := range results {
		if len(duplicates) > 0 && int(duplicates[0]) == i {
			results[i] = record.Result{Partition: partition, Offset: -1, Duplicate: true}
			duplicates = duplicates[1:]
			continue
		}
		results[i] = record.Result{Partition: partition, Offset: offset}
		offset++
	}
	return results
}

// WriterRequest asks for the exclusive writer.
type WriterRequest struct {
	// Token is random and not zero. Asking again with the holder's token succeeds.
	Token uint64 `cbor:"1,keyasint"`
	// Owner names the holder in the errors that other writers get.
	Owner string `cbor:"2,keyasint,omitempty"`
	// Lease is how long the writer fences others after its last append or renewal; zero is
	// for ever. After that the first write by another ends it.
	Lease time.Duration `cbor:"3,keyasint,omitempty"`
	// Process is set for a holder that lives inside a node's process. The writer ends
	// when that node leads the partition after a restart.
	Process Process `cbor:"4,keyasint,omitzero"`
	// TakeOver fences the present holder for good. Without it, a live holder makes the
	// request fail with fault.WriterFenced.
	TakeOver bool `cbor:"5,keyasint,omitempty"`
}

// Process names one run of a node.
type Process struct {
	Node shard.NodeID `cbor:"1,keyasint,omitempty"`
	Run  uint64       `cbor:"2,keyasint,omitempty"` // random for each start, and not zero
}

// WriterToken names a writer.
type WriterToken struct {
	Token uint64 `cbor:"1,keyasint"`
}

// Txn names a transaction. Number starts at 1 or more, and rises with each transaction
// of a producer ID, across epochs.
type Txn struct {
	ProducerID int64  `cbor:"1,keyasint"`
	Epoch      int16  `cbor:"2,keyasint"`
	Number     uint64 `cbor:"3,keyasint"`
}

// Marker is a transaction's outcome. Its Epoch may be above the one that began it.
type Marker struct {
	Txn              Txn   `cbor:"1,keyasint"`
	Commit           bool  `cbor:"2,keyasint,omitempty"`
	CoordinatorEpoch int32 `cbor:"3,keyasint,omitempty"`
}

// Position is how far a cursor or group has acknowledged: everything below Offset.
type Position struct {
	Name   string `cbor:"1,keyasint"`
	Offset int64  `cbor:"2,keyasint"`
	// Queue is the incarnation of a queue, whose Offset the partition fills in itself. It is zero for any other.
	Queue uint64 `cbor:"3,keyasint,omitempty"`
}

// RetainRequest asks for a retention pass.
type RetainRequest struct {
	DryRun bool `cbor:"1,keyasint,omitempty"`
}

// TruncateRequest deletes what lies below Before: at most the next offset, or -1 for
// the high watermark.
type TruncateRequest struct {
	Before int64 `cbor:"1,keyasint"`
	DryRun bool  `cbor:"2,keyasint,omitempty"`
}

// TrimReply says what a trim deleted, or in a dry run what it would delete.
type TrimReply struct {
	// From and Start are the log start before and after.
	From  int64 `cbor:"1,keyasint,omitempty"`
	Start int64 `cbor:"2,keyasint,omitempty"`
	// FirstTime is the time of the first record left, or zero if none is.
	FirstTime time.Time `cbor:"3,keyasint,omitzero"`
	// Segments and Bytes count the whole segments that go.
	Segments int   `cbor:"4,keyasint,omitempty"`
	Bytes    int64 `cbor:"5,keyasint,omitempty"`
	// HeldBy says who kept retention from deleting more, or is empty.
	HeldBy string `cbor:"6,keyasint,omitempty"`
	// Evicted are the cursors that the backlog quota took unacknowledged data from.
	Evicted []Position `cbor:"7,keyasint,omitempty"`
}

// ReadRequest asks for the data records in [From, To). A From past the next offset, or
// below deleted data, fails with fault.OffsetOutOfRange, whose message says how much was missed.
type ReadRequest struct {
	From int64 `cbor:"1,keyasint,omitempty"`
	To   int64 `cbor:"2,keyasint,omitempty"` // -1 for no limit
	// MaxRecords and MaxBytes bound the reply, though one record is always allowed.
	// Zero means no limit on records, and DefaultReadBytes.
	MaxRecords int `cbor:"3,keyasint,omitempty"`
	MaxBytes   int `cbor:"4,keyasint,omitempty"`
	// Uncommitted includes the records of open and aborted transactions.
	Uncommitted bool `cbor:"5,keyasint,omitempty"`
	// Wait is how long to wait when From is at the end. The reply is empty if it passes.
	Wait time.Duration `cbor:"6,keyasint,omitempty"`
	// SkipDeleted reads on from the log start instead of failing, for a reader that asked
	// for the earliest record.
	SkipDeleted bool `cbor:"7,keyasint,omitempty"`
	// FinishBytes, if larger, replaces MaxBytes for the sake of finishing a batch, which
	// the next read would otherwise load and inflate again.
	FinishBytes int `cbor:"8,keyasint,omitempty"`
	// Spare is an earlier reply's Records, which a replica on the caller's node may overwrite.
	// The keys and values that they point to are left alone.
	Spare []record.Record `cbor:"-"`
}

// Waits tells a cluster that the call may stay idle for long, and must not hold up others.
func (r *ReadRequest) Waits() bool { return r.Wait > 0 }

// ReadReply holds records that the caller owns.
type ReadReply struct {
	Records []record.Record
	// Next is where to read on. No data record in [From, Next) was left out. A reply may
	// be empty and still move Next, past markers, gaps and aborted records.
	Next int64
	Ends Ends
}

// Landmark is a place in a log.
type Landmark uint8

// The landmarks.
const (
	Earliest Landmark = iota // the log start
	Latest                   // the end, for the chosen isolation
	AtTime                   // the first record at or after a time
	MaxTime                  // the first record with the greatest time
)

// LocateRequest asks for a landmark.
type LocateRequest struct {
	Landmark    Landmark  `cbor:"1,keyasint,omitempty"`
	Time        time.Time `cbor:"2,keyasint,omitzero"` // for AtTime, to the nanosecond
	Uncommitted bool      `cbor:"3,keyasint,omitempty"`
}

// Location is a landmark's place. If no record matches, Found is false and Offset is the end.
type Location struct {
	Found       bool      `cbor:"1,keyasint,omitempty"`
	Offset      int64     `cbor:"2,keyasint,omitempty"`
	Time        time.Time `cbor:"3,keyasint,omitzero"` // the record's, for AtTime and MaxTime
	LeaderEpoch int32     `cbor:"4,keyasint,omitempty"`
	Ends        Ends      `cbor:"5,keyasint"`
}

// SkipRequest asks for the position after Count data records from From on, or with a
// negative Count for the offset of the -Count'th data record before From.
type SkipRequest struct {
	From        int64 `cbor:"1,keyasint,omitempty"`
	Count       int64 `cbor:"2,keyasint,omitempty"`
	Uncommitted bool  `cbor:"3,keyasint,omitempty"`
}

// SkipReply is where a skip stopped, and how many records it passed before an end of the log.
type SkipReply struct {
	Offset  int64 `cbor:"1,keyasint,omitempty"`
	Skipped int64 `cbor:"2,keyasint,omitempty"`
}

// Offsets is a list of positions. Ends is set in a reply.
type Offsets struct {
	Offsets []int64 `cbor:"1,keyasint,omitempty"`
	Ends    Ends    `cbor:"2,keyasint,omitzero"`
}

// Span is the offsets in [From, To). A To of -1 is the last stable offset.
type Span struct {
	From int64 `cbor:"1,keyasint,omitempty"`
	To   int64 `cbor:"2,keyasint,omitempty"`
}

// BacklogRequest lists the ranges to measure.
type BacklogRequest struct {
	Spans []Span `cbor:"1,keyasint,omitempty"`
}

// BacklogReply is the total of the ranges.
type BacklogReply struct {
	// Records counts committed data records exactly.
	Records int64 `cbor:"1,keyasint,omitempty"`
	// Bytes counts the stored batches that end in the ranges, and is zero if Records is.
	Bytes int64 `cbor:"2,keyasint,omitempty"`
	Ends  Ends  `cbor:"3,keyasint"`
}

// DescribeRequest chooses the costlier parts of a Description.
type DescribeRequest struct {
	Segments  bool `cbor:"1,keyasint,omitempty"`
	Producers bool `cbor:"2,keyasint,omitempty"`
	Cursors   bool `cbor:"3,keyasint,omitempty"` // fills Slowest, by asking the coordinators
}

// Description is a partition at one moment.
type Description struct {
	Stats     Stats          `cbor:"1,keyasint"`
	FirstTime time.Time      `cbor:"2,keyasint,omitzero"`  // of the first record
	LastTime  time.Time      `cbor:"3,keyasint,omitzero"`  // the greatest ever stored
	Writer    string         `cbor:"4,keyasint,omitempty"` // the exclusive writer's owner
	Segments  []SegmentInfo  `cbor:"5,keyasint,omitempty"`
	Producers []ProducerInfo `cbor:"6,keyasint,omitempty"`
	// OldestTxn is the open transaction that holds the last stable offset back, or nil.
	OldestTxn *ProducerInfo `cbor:"7,keyasint,omitempty"`
	// Slowest is the cursor that holds most data back under retention.cursors, or nil.
	// One that is named in retention.cursors.names and has no position is at the log start.
	Slowest   *Position `cbor:"8,keyasint,omitempty"`
	HeldBytes int64     `cbor:"9,keyasint,omitempty"` // the bytes that Slowest has not acknowledged
	// Damage is the first damage that this replica has met in the segments that it still has.
	Damage string `cbor:"10,keyasint,omitempty"`
}

// SegmentInfo describes one segment, which holds offsets in [Base, End).
type SegmentInfo struct {
	Base    int64     `cbor:"1,keyasint,omitempty"`
	End     int64     `cbor:"2,keyasint,omitempty"`
	Bytes   int64     `cbor:"3,keyasint,omitempty"`
	MaxTime time.Time `cbor:"4,keyasint,omitzero"`
}

// ProducerInfo is a row of Kafka's DescribeProducers.
type ProducerInfo struct {
	ID               int64  `cbor:"1,keyasint"`
	Epoch            int16  `cbor:"2,keyasint"`
	LastSequence     int32  `cbor:"3,keyasint"`           // -1 if none
	LastTimestamp    int64  `cbor:"4,keyasint"`           // Unix milliseconds, or -1
	CoordinatorEpoch int32  `cbor:"5,keyasint"`           // -1 before its first marker
	TxnFirstOffset   int64  `cbor:"6,keyasint"`           // -1 unless an open transaction has records here
	TxnNumber        uint64 `cbor:"7,keyasint,omitempty"` // of the open transaction, or zero
}

// Stats are a replica's gauges, and its counters since the process started.
type Stats struct {
	Ends          Ends   `cbor:"1,keyasint"`
	ConfigVersion uint64 `cbor:"2,keyasint,omitempty"`
	Segments      int    `cbor:"3,keyasint,omitempty"`
	Bytes         int64  `cbor:"4,keyasint,omitempty"` // in segments
	Producers     int    `cbor:"5,keyasint,omitempty"`
	OpenTxns      int    `cbor:"6,keyasint,omitempty"`
	LockedIDs     int    `cbor:"7,keyasint,omitempty"`
	OverQuota     bool   `cbor:"8,keyasint,omitempty"`

	RecordsIn        int64 `cbor:"9,keyasint,omitempty"`
	BytesIn          int64 `cbor:"10,keyasint,omitempty"`
	BytesOut         int64 `cbor:"11,keyasint,omitempty"`
	Duplicates       int64 `cbor:"12,keyasint,omitempty"`
	RecordsWithoutID int64 `cbor:"13,keyasint,omitempty"` // on a deduplicating topic
	EvictedBytes     int64 `cbor:"14,keyasint,omitempty"` // unacknowledged, deleted for the backlog quota

	IDs    idstore.Stats `cbor:"15,keyasint"`
	Claims claim.Stats   `cbor:"20,keyasint,omitzero"`
	// EverWithoutID is RecordsWithoutID, kept across restarts.
	EverWithoutID int64 `cbor:"21,keyasint,omitempty"`
}
