package cursor

import (
	"context"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Source is one open cursor, in this process or on a server.
type Source interface {
	Read(ctx context.Context, req Request) (*Batch, error)
	// Ack acknowledges every offset below before, and each of offsets. Unless epoch is zero,
	// it fails if a seek has ended that epoch.
	Ack(ctx context.Context, epoch uint64, before int64, offsets []int64) error
	Seek(ctx context.Context, to record.Position) (epoch uint64, err error)
	Skip(ctx context.Context, epoch uint64, n int64) (skipped int64, err error)
	Backlog(ctx context.Context) (Backlog, error)
}

// Request asks for the unacknowledged records at or past From.
type Request struct {
	From        int64
	MaxRecords  int           // zero leaves only the limit on bytes
	Wait        time.Duration // how long to wait if there are none
	Uncommitted bool
}

// Batch is the answer to a Request. It is empty only at the end of the log, or with Missed.
type Batch struct {
	Records []record.Record
	Epoch   uint64 // names the seek that the read came after; zero if the server cannot say
	Next    int64  // where to read on
	End     int64  // of the log
	// Missed, if not zero, is how many unacknowledged offsets below Next were deleted unread.
	Missed int64
}

// Backlog is what a cursor has not acknowledged.
type Backlog struct {
	// Position is the first offset that is not acknowledged.
	Position int64
	// Records counts the committed records that are not acknowledged, and Bytes is their size as stored.
	Records, Bytes int64
	// Missed counts the unacknowledged offsets that have been deleted.
	Missed int64
}

// MissedError says that records were deleted before a cursor had read them.
type MissedError struct {
	Cursor    string
	Topic     string
	Partition int32
	// Count is how many unacknowledged offsets were deleted. It is the number of
	// records, unless gaps or transaction markers lay among them.
	Count int64
	// Next is where reading goes on.
	Next int64
}

func (e *MissedError) Error() string {
	return fmt.Sprintf("cursor %q missed %d record(s) of %s-%d: they were deleted before it read them, and it goes on at offset %d",
		e.Cursor, e.Count, e.Topic, e.Partition, e.Next)
}

func (e *MissedError) Unwrap() error { return fault.OffsetOutOfRange }
