package oncelog

import (
	"context"
	"iter"
	"time"
)

// Appender adds records to one log. Each call stores all of its records or none, apart
// from duplicates, and answers with a Result for each. The caller may reuse the records
// once a method has returned.
type Appender interface {
	// Append returns once the records are on stable storage.
	Append(ctx context.Context, records ...Record) ([]Result, error)

	// AppendAsync starts an append, and blocks only while too much is waiting to be
	// written. One goroutine's appends are stored in the order made, and one's failure
	// does not stop the next.
	AppendAsync(records ...Record) Pending

	// AppendAt is Append, unless a record lies at or past offset or the log has not reached
	// it: then it fails with ErrOffsetConflict. Given Tell's answer, it succeeds exactly if
	// no record has been added since.
	AppendAt(ctx context.Context, offset int64, records ...Record) ([]Result, error)
}

// Pending is an append that is under way.
type Pending interface {
	// Wait returns the append's outcome once it is durable or has failed. If ctx ends
	// first the append goes on, and Wait may be called again.
	Wait(ctx context.Context) ([]Result, error)
}

// Log is one partition of a topic: records at rising offsets. Deduplication, compaction
// and transactions leave some offsets unused.
type Log interface {
	Appender

	// Read yields records in order, which the caller then owns. An error is the last thing
	// that it yields. Any number of reads may run at once.
	Read(ctx context.Context, opts ...ReadOption) iter.Seq2[Record, error]

	// Cursor opens the named cursor, creating it if need be. A cursor has one reader in
	// a log: whoever had it before gets ErrCursorFenced from then on.
	Cursor(ctx context.Context, name string, opts ...CursorOption) (Cursor, error)

	// Tell returns the log's end, the offset after its newest record.
	Tell(ctx context.Context) (int64, error)
	// Start returns the log's start, below which everything has been deleted.
	Start(ctx context.Context) (int64, error)

	// OpenWriter makes the caller the log's only writer. Every other append, Kafka's too,
	// fails with ErrFenced until the Writer is closed or its process ends. While another
	// Writer is open, OpenWriter fails likewise, unless it is given TakeOver.
	OpenWriter(ctx context.Context, opts ...WriterOption) (Writer, error)

	// Trim runs retention now, and returns once what it deleted has left the disk.
	Trim(ctx context.Context) (Trimmed, error)
	// TruncateBefore deletes the records below offset, whatever cursors have acknowledged.
	TruncateBefore(ctx context.Context, offset int64) error
}

// Writer is a log's exclusive writer.
type Writer interface {
	Appender
	// Close lets others write again. The Writer's later appends fail with ErrFenced.
	Close() error
}

// WriterOption adjusts [Log.OpenWriter].
type WriterOption func(*WriterOptions)

// WriterOptions is what a list of [WriterOption] amounts to.
type WriterOptions struct {
	Name     string
	TakeOver bool
}

// NewWriterOptions applies opts in order.
func NewWriterOptions(opts ...WriterOption) WriterOptions {
	var o WriterOptions
	for _, apply := range opts {
		apply(&o)
	}
	return o
}

// WriterName names the writer in the errors that others get.
func WriterName(name string) WriterOption { return func(o *WriterOptions) { o.Name = name } }

// TakeOver fences the present writer for good, instead of failing.
func TakeOver() WriterOption { return func(o *WriterOptions) { o.TakeOver = true } }

// Trimmed is the outcome of [Log.Trim].
type Trimmed struct {
	// Deleted is set if anything went, and Bytes is how much.
	Deleted bool
	Bytes   int64
	// Start is the log's start now, and FirstTime the time of its first record, or zero if it has none.
	Start     int64
	FirstTime time.Time
	// HeldBy names the cursor that kept retention from deleting more, or is empty.
	HeldBy string
}
