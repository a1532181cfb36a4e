package backend

import (
	"context"
	"iter"
	"time"

	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
)

// Store is a data directory, a server or a cluster. Two Stores that compare equal accept each
// other's topics, logs, cursors and jobs in Transact.
type Store interface {
	CreateTopic(ctx context.Context, spec TopicSpec) (Topic, error)
	// Topic also returns the settings that were made on the topic itself. They must not be changed.
	Topic(ctx context.Context, name string) (t Topic, overrides map[string]string, err error)
	Topics(ctx context.Context) ([]Topic, error)
	DeleteCursor(ctx context.Context, name string) error
	Queues

	EnsureIDSet(ctx context.Context, name string, opts IDSetOptions) error
	DeleteIDSet(ctx context.Context, name string) error
	CallIDs(ctx context.Context, set string, call *idset.Call) (*idset.Reply, error)

	// Transact returns each append's results. It may change the records.
	Transact(ctx context.Context, appends []TxnAppend, acks []TxnAck) ([][]record.Result, error)
	Backup(ctx context.Context, base *backup.Base, send func(backup.Chunk) error) error
	Close() error
}

// Topic is one topic, and never a later one of the same name.
type Topic interface {
	Name() string
	Partitions() int32
	Log(index int32) Log
	OpenQueue(ctx context.Context, spec QueueSpec) (Queue, error)

	Append(ctx context.Context, records []record.Record) ([]record.Result, error)
	// Read yields batches. The caller owns the records, but their slice only until it asks for the next.
	Read(ctx context.Context, sel Selection) iter.Seq2[[]record.Record, error]

	Settings(ctx context.Context) (map[string]string, error)
	Alter(ctx context.Context, values map[string]string) error
	AddPartitions(ctx context.Context, total int32) error
	Delete(ctx context.Context) error

	// RecallIDs returns what the topic remembers of each ID, and with forget then forgets them.
	RecallIDs(ctx context.Context, ids []string, forget bool) ([]record.IDMemory, error)

	// Clean and Erase report on each partition.
	Clean(ctx context.Context) ([]Cleaned, error)
	Erase(ctx context.Context, key []byte) ([]Cleaned, error)
}

// Appender adds records to one partition.
type Appender interface {
	// Append checks the log's end against expected, unless that is nil.
	Append(ctx context.Context, expected *int64, records []record.Record) ([]record.Result, error)
	// AppendAsync calls done once, on any goroutine. done must not block.
	AppendAsync(records []record.Record, done func([]record.Result, error))
}

// Log is one partition.
type Log interface {
	Appender
	Offsets(ctx context.Context) (start, end int64, err error)
	Trim(ctx context.Context) (Trimmed, error)
	TruncateBefore(ctx context.Context, offset int64) error
	// OpenWriter chooses a name for the writer if name is empty.
	OpenWriter(ctx context.Context, name string, takeOver bool) (Writer, error)
	OpenCursor(ctx context.Context, name string, start record.Position, uncommitted bool) (*cursor.Reader, error)
}

// Writer is a partition's exclusive writer.
type Writer interface {
	Appender
	Close() error
}

// TopicSpec describes a topic to create. Zero partitions or replicas are the default.
type TopicSpec struct {
	Name       string
	Partitions int32
	Replicas   int
	Settings   map[string]string
}

// Selection says which of a topic's records to read.
type Selection struct {
	Partition   *int32 // nil for all
	From, To    record.Position
	Last        int64
	Key         []byte
	Follow      bool
	Uncommitted bool
}

// TxnAppend is records that a transaction appends.
type TxnAppend struct {
	Topic Topic
	// Log is one of Topic's Logs or Writers. If it is nil, the records are routed.
	Log     Appender
	Records []record.Record
}

// TxnAck acknowledges everything below Before and each of Offsets, unless a seek has ended Epoch.
// If Queue is set, it accepts that queue's jobs by their Receipts instead.
type TxnAck struct {
	// Cursor is the source of a Reader that OpenCursor returned.
	Cursor  cursor.Source
	Epoch   uint64
	Before  int64
	Offsets []int64

	Queue    string
	Receipts []string
}

// IDSetOptions has the fields of oncelog.IDSetOptions.
type IDSetOptions struct {
	Window      time.Duration
	LockTimeout time.Duration
	Shards      int
}

// Trimmed has the fields of oncelog.Trimmed.
type Trimmed struct {
	Deleted   bool
	Bytes     int64
	Start     int64
	FirstTime time.Time
	HeldBy    string
}

// Cleaned has the fields of oncelog.Cleaned, for one partition.
type Cleaned struct {
	BytesFreed     int64
	RecordsRemoved int64
	ValuesErased   int64
}
