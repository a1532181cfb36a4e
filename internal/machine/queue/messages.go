package queue

import (
	"time"

	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
)

// The messages that a partition takes for its queues. Each is safe to send again. All but Open, Drop and
// Describe fail with fault.UnknownQueue unless the partition has that incarnation of the queue.
var (
	// Open starts a queue in the partition. If it is there already, only a newer Policy is taken.
	// A later incarnation replaces an earlier one, and an earlier or dropped one gives fault.UnknownQueue.
	Open = shard.Define[OpenRequest, Place](0x0280, shard.ModeCommand, "queue.Open").Since(shard.Rules2)
	// Drop forgets a queue's incarnation and any earlier one, and refuses a late Open of them.
	Drop = shard.Define[Ref, shard.None](0x0281, shard.ModeCommand, "queue.Drop").Since(shard.Rules2)
	// Seek has a queue go on from an offset. It ends every lease, and forgets all but the dead records below that offset.
	Seek = shard.Define[SeekRequest, Place](0x0282, shard.ModeCommand, "queue.Seek").Since(shard.Rules2)
	// Receive leases records. Their raised attempts are durable before it answers.
	Receive = shard.Define[ReceiveRequest, ReceiveReply](0x0283, shard.ModeRequest, "queue.Receive").Since(shard.Rules2)
	// Await returns once Receive may have something to give. It leases nothing, and writes nothing.
	Await = shard.Define[AwaitRequest, AwaitReply](0x0284, shard.ModeRequest, "queue.Await").Since(shard.Rules2)
	// Settle says what became of leased records, in one durable entry.
	Settle = shard.Define[SettleRequest, SettleReply](0x0285, shard.ModeRequest, "queue.Settle").Since(shard.Rules2)
	// Describe counts the records of one queue, or of all.
	Describe = shard.Define[DescribeRequest, []Stats](0x0286, shard.ModeQuery, "queue.Describe").Since(shard.Rules2)
	// ListDead returns a page of dead records, or of those that are due to be copied.
	ListDead = shard.Define[ListDeadRequest, DeadPage](0x0287, shard.ModeQuery, "queue.ListDead").Since(shard.Rules2)
	// RetryDead gives dead records out again with no attempts spent, or discards them.
	RetryDead = shard.Define[RetryDeadRequest, RetryDeadReply](0x0288, shard.ModeRequest, "queue.RetryDead").Since(shard.Rules2)
	// Copied makes the copying of dead records part of the transaction that appends the copies. It fails with
	// fault.LeaseLost, and changes nothing, unless each is still due. The transaction must then abort.
	Copied = shard.Define[CopiedRequest, shard.None](0x0289, shard.ModeCommand, "queue.Copied").Since(shard.Rules2)
)

// The limits, each for one partition.
const (
	// QueuesMax is how many queues a partition may have.
	QueuesMax = 1000
	// UnsettledMax is how many records a queue may have in flight, waiting for a retry or behind
	// their keys, and DeadMax how many may be dead. At either it takes up no new record.
	UnsettledMax, DeadMax = 2_000_000, 2_000_000
	// InFlightMax bounds Policy.InFlight.
	InFlightMax = 100_000
	// ReceiveRecordsMax and ReceiveBytesMax bound a reply. Larger requests are cut to them.
	ReceiveRecordsMax, ReceiveBytesMax = 10_000, 16 << 20
	// SettleRecordsMax is how many records one request may name by their leases.
	SettleRecordsMax = 100_000
	// DelayMax is the longest lease, and the longest wait for a retry.
	DelayMax = 366 * 24 * time.Hour
	// ReasonBytesMax is where the reason for a failure is cut.
	ReasonBytesMax = 256
)

// Ref names a queue. Incarnation rises each time that the name is used again.
type Ref struct {
	_           struct{} `cbor:",toarray"`
	Name        string
	Incarnation uint64
}

// Policy is a queue's settings. The partition keeps the one with the highest Version, and among
// equal versions the last that it was sent. The zero Policy in a request changes nothing.
type Policy struct {
	Version uint64 `cbor:"1,keyasint,omitempty"`
	// Attempts is how often a record is given out before it is dead. It is at least 1.
	Attempts int32 `cbor:"2,keyasint,omitempty"`
	// Lease is the length of a lease for which the worker names none. It is above zero.
	Lease time.Duration `cbor:"3,keyasint,omitempty"`
	// InFlight is how many records may be leased at once: share.partition.max.record.locks. It is at least 1.
	InFlight int32 `cbor:"4,keyasint,omitempty"`
	// Backoff is the wait after a first failed attempt. It doubles with each, up to BackoffMax or itself, whichever is more.
	Backoff    time.Duration `cbor:"5,keyasint,omitempty"`
	BackoffMax time.Duration `cbor:"6,keyasint,omitempty"`
	// ByKey gives a record out only once each earlier one of its key is accepted or dead. Records with no key have no order.
	ByKey bool `cbor:"7,keyasint,omitempty"`
	// Uncommitted includes the records of open and aborted transactions.
	Uncommitted bool `cbor:"8,keyasint,omitempty"`
	// UnsettledMax and DeadMax, if above zero, lower the limits of those names.
	UnsettledMax int32 `cbor:"9,keyasint,omitempty"`
	DeadMax      int32 `cbor:"10,keyasint,omitempty"`
}

// The places that a queue can start from, beside an offset.
const (
	Latest   int64 = -1
	Earliest int64 = -2
)

// OpenRequest starts a queue at Start: an offset, Latest or Earliest. An offset outside the log is moved to its nearer end.
type OpenRequest struct {
	Queue  Ref    `cbor:"1,keyasint"`
	Policy Policy `cbor:"2,keyasint"`
	Start  int64  `cbor:"3,keyasint,omitempty"`
}

// SeekRequest moves a queue to Start, which is as for Open.
type SeekRequest struct {
	Queue Ref   `cbor:"1,keyasint"`
	Start int64 `cbor:"2,keyasint,omitempty"`
	// Token, if not zero, is random. A repeat of the last seek's changes nothing.
	Token uint64 `cbor:"3,keyasint,omitempty"`
}

// Place is where a queue is: no record below Start is left to be worked on.
type Place struct {
	Start int64 `cbor:"1,keyasint,omitempty"`
}

// ReceiveRequest asks for records. Those due for a retry come first.
type ReceiveRequest struct {
	Queue  Ref    `cbor:"1,keyasint"`
	Policy Policy `cbor:"2,keyasint,omitzero"`
	// Owner names the worker, for settling without receipts. It may be empty.
	Owner string `cbor:"3,keyasint,omitempty"`
	// MaxRecords is at least 1. MaxBytes is 1 MiB if zero, and one record or batch is always allowed.
	MaxRecords int `cbor:"4,keyasint,omitempty"`
	MaxBytes   int `cbor:"5,keyasint,omitempty"`
	// Lease is zero for the policy's.
	Lease time.Duration `cbor:"6,keyasint,omitempty"`
	// Wait is how long to wait if there is nothing to give. The reply is empty if it passes.
	Wait time.Duration `cbor:"7,keyasint,omitempty"`
	// Batches asks for the reply's Batches in place of its Records.
	Batches bool `cbor:"8,keyasint,omitempty"`
	// WholeBatches lets the reply pass MaxRecords to finish a batch: Kafka's batch-optimized mode.
	WholeBatches bool `cbor:"9,keyasint,omitempty"`
}

// Waits tells a cluster that the call may stay idle for long, and must not hold up others.
func (r *ReceiveRequest) Waits() bool { return r.Wait > 0 }

// Range is the leased records at every offset in [From, To).
type Range struct {
	_        struct{} `cbor:",toarray"`
	From, To int64
	Attempt  int32 // from 1: Kafka's delivery count
}

// ReceiveReply holds what one lease covers. The caller owns it.
type ReceiveReply struct {
	// Lease is zero if there are no records. Duration is its length.
	Lease    Lease
	Duration time.Duration
	// Ranges rise, and cover no gap, marker or hidden record.
	Ranges []Range
	// Records has a record for each offset of Ranges, in order.
	Records []record.Record
	// Batches are the stored batches that hold those records. They may hold others too.
	Batches []byte
	// More says that another Receive may get records at once.
	More bool
}

// AwaitRequest waits for records, for at most Wait.
type AwaitRequest struct {
	Queue  Ref           `cbor:"1,keyasint"`
	Policy Policy        `cbor:"2,keyasint,omitzero"`
	Wait   time.Duration `cbor:"3,keyasint,omitempty"`
}

// Waits tells a cluster that the call may stay idle for long, and must not hold up others.
func (r *AwaitRequest) Waits() bool { return r.Wait > 0 }

// AwaitReply says whether a Receive is worth sending. That may still find nothing, and Await then waits again.
type AwaitReply struct {
	Ready bool `cbor:"1,keyasint,omitempty"`
}

// Action is what a worker does with a record. The first five have the numbers of Kafka's acknowledge types.
type Action uint8

// The actions.
const (
	Gap     Action = iota // Accept, for an offset at which a Kafka client found no record.
	Accept                // The record is done.
	Release               // The attempt failed. The record waits for the next, or is dead if that was its last.
	Reject                // The record is dead.
	Extend                // The lease starts again.
	Return                // The job was not begun. It is given out again at once, with its attempt unspent.
)

// Ack is one action for the records in [From, To).
type Ack struct {
	_        struct{} `cbor:",toarray"`
	From, To int64
	Action   Action
	// Lease is the one that the records came with. It is zero in a request that has an Owner.
	Lease Lease
	// Delay, if above zero, replaces the backoff of a Release, or the lease's own length in an Extend.
	Delay time.Duration
	// Reason is kept with a record that this makes dead.
	Reason string
}

// Txn names a transaction that has begun in the partition. It converts to and from partition.Txn.
type Txn struct {
	ProducerID int64  `cbor:"1,keyasint"`
	Epoch      int16  `cbor:"2,keyasint"`
	Number     uint64 `cbor:"3,keyasint"`
}

// SettleRequest settles records in one of three ways.
//
// By their leases, each record is settled or refused by itself, and one that was settled in the same way
// before succeeds again.
//
// With an Owner, as in Kafka, all are settled or the request fails with fault.LeaseLost. Offsets below
// the queue's start are passed over.
//
// With a Txn, every action is Accept, and all are staged or the request fails with fault.LeaseLost. The
// transaction must then abort. The commit marker accepts the records. An abort hands them back to their
// leases, so the worker may settle them again, and they are given out again once those have ended.
type SettleRequest struct {
	Queue  Ref    `cbor:"1,keyasint"`
	Policy Policy `cbor:"2,keyasint,omitzero"`
	Acks   []Ack  `cbor:"3,keyasint,omitempty"`
	Owner  string `cbor:"4,keyasint,omitempty"`
	Txn    *Txn   `cbor:"5,keyasint,omitempty"`
	// Rest, if Release or Return, is done after Acks to all that Owner still holds, even if Acks fail.
	Rest Action `cbor:"6,keyasint,omitempty"`
}

// SettleReply lists the records that were not settled, in the order of the request.
type SettleReply struct {
	Refused []Refusal `cbor:"1,keyasint,omitempty"`
}

// DescribeRequest names a queue, or is zero for all. One that the partition lacks is left out of the reply.
type DescribeRequest struct {
	Queue Ref `cbor:"1,keyasint,omitzero"`
}

// Stats are one queue's counts of records in one partition.
type Stats struct {
	Queue Ref `cbor:"1,keyasint"`
	// Start is the first offset that is left to be worked on, and End is where the log ends for the queue.
	Start int64 `cbor:"2,keyasint,omitempty"`
	End   int64 `cbor:"3,keyasint,omitempty"`
	// Waiting records need only a worker, or their key's turn. Behind counts those known to wait for their key.
	Waiting int64 `cbor:"4,keyasint,omitempty"`
	Behind  int64 `cbor:"5,keyasint,omitempty"`
	// InFlight records are leased, or staged in a transaction.
	InFlight int64 `cbor:"6,keyasint,omitempty"`
	// Retrying records have failed an attempt, and have not been given out again.
	Retrying int64 `cbor:"7,keyasint,omitempty"`
	// Dead counts the dead records, and Uncopied those of them that have no copy in a dead-letter topic.
	Dead     int64 `cbor:"8,keyasint,omitempty"`
	Uncopied int64 `cbor:"9,keyasint,omitempty"`
	// Oldest is the time of the first record that is neither accepted nor dead, or zero.
	Oldest time.Time `cbor:"10,keyasint,omitzero"`
	// Paused says which limit keeps the queue from taking up new records, or is empty.
	Paused string `cbor:"11,keyasint,omitempty"`
	// Full says that it is the limit on unsettled or dead records. Busy workers reach that on leases too.
	Full bool `cbor:"14,keyasint,omitempty"`
	// Missed counts the unsettled and uncopied dead records that retention or truncation has deleted, and any
	// gaps between those that the queue had not looked at. Overtaken is when it last lost an unsettled one.
	Missed    int64     `cbor:"12,keyasint,omitempty"`
	Overtaken time.Time `cbor:"15,keyasint,omitzero"`
	// CopyFailure is what the leader was last told by NoteCopyFailure.
	CopyFailure string `cbor:"13,keyasint,omitempty"`
}

// Cause is why a record is dead.
type Cause uint8

// The causes. All but the first describe the last attempt.
const (
	Rejected Cause = iota + 1
	Released
	TimedOut
	Interrupted // by a restart or a change of leader
)

func (c Cause) String() string {
	switch c {
	case Rejected:
		return "rejected"
	case Released:
		return "failed"
	case TimedOut:
		return "timed_out"
	case Interrupted:
		return "interrupted"
	}
	return "unknown"
}

// ListDeadRequest asks for the dead records from an offset on.
type ListDeadRequest struct {
	Queue Ref   `cbor:"1,keyasint"`
	From  int64 `cbor:"2,keyasint,omitempty"`
	// MaxRecords is 1,000 if zero, and MaxBytes 1 MiB. One record is always allowed.
	MaxRecords int `cbor:"3,keyasint,omitempty"`
	MaxBytes   int `cbor:"4,keyasint,omitempty"`
	// Due lists only those that have no copy, and that no open transaction is copying.
	Due bool `cbor:"5,keyasint,omitempty"`
}

// Death names one death of a record. One that is retried may die again.
type Death struct {
	_      struct{} `cbor:",toarray"`
	Offset int64
	Lease  uint64 // the Number of its last
}

// Dead is a dead record.
type Dead struct {
	Death    Death         `cbor:"1,keyasint"`
	Record   record.Record `cbor:"2,keyasint"`
	Attempts int32         `cbor:"3,keyasint,omitempty"`
	Cause    Cause         `cbor:"4,keyasint,omitempty"`
	Reason   string        `cbor:"5,keyasint,omitempty"`
	Time     time.Time     `cbor:"6,keyasint"` // of its death
	Copied   bool          `cbor:"7,keyasint,omitempty"`
}

// DeadPage is some dead records, by offset. Next is the From of the next page, or -1 after the last.
type DeadPage struct {
	Dead []Dead `cbor:"1,keyasint,omitempty"`
	Next int64  `cbor:"2,keyasint,omitempty"`
}

// RetryDeadRequest names the dead records in [From, To). A To of -1 is the end.
type RetryDeadRequest struct {
	Queue Ref   `cbor:"1,keyasint"`
	From  int64 `cbor:"2,keyasint,omitempty"`
	To    int64 `cbor:"3,keyasint,omitempty"`
	// Discard forgets them instead.
	Discard bool `cbor:"4,keyasint,omitempty"`
}

// RetryDeadReply counts the records that were retried or discarded, and those left
// dead because a transaction is copying them. Those can be asked for again in a moment.
type RetryDeadReply struct {
	Count   int64 `cbor:"1,keyasint,omitempty"`
	Copying int64 `cbor:"2,keyasint,omitempty"`
}

// CopiedRequest names the dead records that a transaction copies. Once it commits they are still dead, and can
// be listed and retried. But they hold back no retention, and the oldest are forgotten to keep under DeadMax.
type CopiedRequest struct {
	Queue  Ref     `cbor:"1,keyasint"`
	Txn    Txn     `cbor:"2,keyasint"`
	Deaths []Death `cbor:"3,keyasint,omitempty"`
}
