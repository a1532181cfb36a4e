package broker

import (
	"time"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	// JobsMax bounds the jobs that one call receives, and the dead records that one call lists.
	JobsMax = queue.ReceiveRecordsMax
	// SettlementsMax bounds the receipts of one call or transaction.
	SettlementsMax = queue.SettleRecordsMax
	// ReceiveWaitMax bounds the wait of one Receive. A longer one is cut to it.
	ReceiveWaitMax = 5 * time.Minute
	// ReasonBytesMax is how much of the reason for a job's failure is kept.
	ReasonBytesMax = queue.ReasonBytesMax
)

// Queue names a queue on one of its topics.
type Queue struct {
	Name  string
	Topic string
	// ID is what OpenQueue gave. With it, a queue or topic that has been deleted is an error, even if it
	// has been made again. Zero means whichever has these names, and Receive then creates a missing queue.
	ID uint64
}

// ReceiveRequest says how many jobs a worker wants, and for how long.
type ReceiveRequest struct {
	Max      int           // 0: one
	MaxBytes int           // 0: 1 MiB. The first job is given whatever its size.
	Wait     time.Duration // for the first job
	Lease    time.Duration // 0: share.record.lock.duration.ms
}

// Job is a record that a worker holds a lease on.
type Job struct {
	Record  record.Record
	Attempt int    // from 1
	Receipt string // names this lease, in characters that are safe in a URL. It gives no right.
}

// Jobs is what one Receive gives.
type Jobs struct {
	Jobs  []Job
	Lease time.Duration // how long each is held, from some time after the call began
}

// Action is what a worker does with a job.
type Action uint8

// The actions.
const (
	Accept   Action = iota + 1 // it is done
	Retry                      // it failed, and is given out again unless that was its last attempt
	Reject                     // it can never succeed, and is dead
	Extend                     // it needs a longer lease, counted from now
	GiveBack                   // it was not started, so it spends no attempt and is given out again at once
)

// Settlement is one action on one job.
type Settlement struct {
	Receipt string
	Action  Action
	// Delay is the wait before a Retry, or the lease that Extend asks for. Nil is the queue's backoff, or the job's first lease again.
	Delay *time.Duration
	// Reason says why a job failed. It is kept if the job dies.
	Reason string
}

// QueueCounts says where a queue's records are. Accepted ones are not counted.
type QueueCounts struct {
	Waiting  int64 // for a worker, or for their key's turn
	InFlight int64
	Retrying int64 // have failed an attempt, and have not been given out again
	Dead     int64
	Missed   int64 // up to this many were deleted from the topic while unsettled, or dead with no letter
	// Overtaken is when an unsettled record last was.
	Overtaken time.Time
	// Oldest is the age of the oldest record that is neither accepted nor dead.
	Oldest time.Duration
	// Paused says which limit keeps new records from being given out, if one does.
	Paused string
	// Full says that it is the limit on waiting or dead records. Busy workers reach that on leases too.
	Full bool
	// DeadLettersDue is how many dead records have yet to be copied to the dead-letter topic,
	// and DeadLetterError is why the last try failed.
	DeadLettersDue  int64
	DeadLetterError string
}

// QueuePartition is a queue's state in one partition.
type QueuePartition struct {
	Partition Partition
	Start     int64 // every record below it is accepted or dead
	End       int64
	QueueCounts
	Err error // why the partition did not answer
}

// QueueTopic is a queue's state in one topic.
type QueueTopic struct {
	Topic       string
	ID          uint64
	QueueCounts // of the partitions that answered
	Partitions  []QueuePartition
}

// QueueInfo describes a queue, in the topics that the caller may describe.
type QueueInfo struct {
	Name        string
	Members     int // Kafka's. Other workers do not join.
	QueueCounts     // of all its topics
	Topics      []QueueTopic
	// Settings is set by DescribeQueue, for a caller who may read them.
	Settings []meta.Setting
}

// QueueScope is a queue, or a part of one.
type QueueScope struct {
	Name      string
	Topic     string // empty: all of its topics
	Partition *int32 // nil: all. It needs Topic, unless the queue has only one.
}

// QueueMove is what a seek does to one partition.
type QueueMove struct {
	Partition Partition
	From, To  int64
}

// DeadJob is a record that was rejected, or that failed its last attempt.
type DeadJob struct {
	Topic    string
	Record   record.Record
	Attempts int
	Cause    string // rejected, or how its last attempt ended: failed, timed_out or interrupted
	Reason   string
	Died     time.Time
	Copied   bool // to the dead-letter topic
}

// DeadPage is some of a queue's dead records, in order of topic, partition and offset.
type DeadPage struct {
	Jobs []DeadJob
	Next string // what to pass for the next page, or empty after the last
}
