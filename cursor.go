package oncelog

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/cursor"
)

// Cursor reads a log and remembers, durably, what has been acknowledged. A newly opened
// Cursor gives exactly the records that are not. To Kafka's tools it is a consumer group,
// and under the topic setting retention.cursors it holds data back.
//
// Only committed records need acknowledging. Its methods may run concurrently, and it
// holds nothing that needs closing.
type Cursor interface {
	// Name returns the name that it was opened under.
	Name() string

	// Next waits for unacknowledged records that this Cursor has not given yet, and returns
	// from one to limit of them, in order. If records were deleted before they were read,
	// it fails once with a [MissedError]; the next call acknowledges those and goes on.
	Next(ctx context.Context, limit int) ([]Record, error)
	// Poll is Next without the wait. At the end of the log it returns no records.
	Poll(ctx context.Context, limit int) ([]Record, error)

	// MarkDelete acknowledges every record up to and including offset. It is durable on return.
	MarkDelete(ctx context.Context, offset int64) error
	// Ack acknowledges up to 100,000 single records, in any order, all or none. It is durable
	// on return. It fails with [ErrTooManyHoles] rather than leave more than 1,048,576
	// unacknowledged stretches behind acknowledged records.
	Ack(ctx context.Context, offsets ...int64) error
	// Skip acknowledges the first n unacknowledged records, and returns how many there were.
	Skip(ctx context.Context, n int64) (int64, error)

	// Rewind makes Next start again from the first unacknowledged record.
	Rewind()
	// Seek durably makes everything before a position acknowledged, and everything from it on not.
	// No acknowledgement that was made before it, even one that timed out, takes effect after it.
	Seek(ctx context.Context, to Position) error

	// Backlog measures what is not acknowledged.
	Backlog(ctx context.Context) (Backlog, error)
}

// Backlog is what a cursor has not acknowledged: Records and their stored Bytes, from the offset
// Position on. Missed counts the unacknowledged offsets that have been deleted. All are int64.
type Backlog = cursor.Backlog

// MissedError says that Count offsets were truncated or evicted before a cursor read them, and
// that it goes on at the offset Next. Find it with errors.As. It also matches [ErrOutOfRange].
type MissedError = cursor.MissedError

// Errors of cursors, to test for with errors.Is.
var (
	// ErrCursorFenced means that the cursor has since been opened by another reader, joined
	// by Kafka consumers, moved from outside or deleted. Opening it again takes it back.
	ErrCursorFenced error = fault.CursorFenced
	// ErrGroupActive means that a cursor's name is that of a Kafka consumer group with members.
	ErrGroupActive error = fault.GroupNotEmpty
	// ErrCursorNotFound means that there is no cursor or group of that name.
	ErrCursorNotFound error = fault.UnknownGroup
	// ErrTooManyHoles means that acknowledgements were refused until older records have theirs.
	ErrTooManyHoles error = fault.TooManyHoles
)

// CursorOption adjusts [Log.Cursor].
type CursorOption func(*CursorOptions)

// CursorOptions is what a list of [CursorOption] amounts to.
type CursorOptions struct {
	Start       Position
	Uncommitted bool
}

// NewCursorOptions applies opts in order.
func NewCursorOptions(opts ...CursorOption) CursorOptions {
	var o CursorOptions
	for _, apply := range opts {
		apply(&o)
	}
	return o
}

// StartAt says where a cursor starts if it does not exist yet. The default is [Earliest].
// It is Kafka's auto.offset.reset, except that it never moves a cursor that exists.
func StartAt(p Position) CursorOption { return func(o *CursorOptions) { o.Start = p } }

// CursorUncommitted makes a cursor give the records of open and aborted transactions too.
func CursorUncommitted() CursorOption { return func(o *CursorOptions) { o.Uncommitted = true } }

// openCursor implements Cursor.
type openCursor struct {
	cursor.Of[Record]
	store *Store
}

func (l *partitionLog) Cursor(ctx context.Context, name string, opts ...CursorOption) (Cursor, error) {
	o := NewCursorOptions(opts...)
	reader, err := l.backend.OpenCursor(ctx, name, o.Start, o.Uncommitted)
	if err != nil {
		return nil, err
	}
	return &openCursor{cursor.Of[Record]{Reader: reader}, l.topic.store}, nil
}

// DeleteCursor removes a cursor or consumer group from every partition, and so frees
// what it held back. It fails with [ErrGroupActive] while Kafka consumers are in the group.
func (s *Store) DeleteCursor(ctx context.Context, name string) error {
	return s.backend.DeleteCursor(ctx, name)
}
