package oncelog

import "github.com/oncelog/oncelog/internal/base/fault"

// Errors to test for with errors.Is. The error that a call returns says more.
var (
	// ErrClosed means that the Store has been closed.
	ErrClosed error = fault.Closed
	// ErrLocked means that another process, or another Store, has the directory.
	ErrLocked error = fault.DirectoryLocked
	// ErrNewerFormat means that a later release wrote the directory.
	ErrNewerFormat error = fault.NewerFormat
	// ErrDamaged means that synced data failed its checksum. See [CorruptionError].
	ErrDamaged error = fault.Damaged
	// ErrDiskFull means that an append was refused for want of space. Nothing was stored.
	ErrDiskFull error = fault.DiskFull

	// ErrTopicNotFound means that a topic or partition does not exist, or has been deleted.
	ErrTopicNotFound error = fault.UnknownTopic
	// ErrTopicExists means that a topic's name is taken.
	ErrTopicExists error = fault.TopicExists
	// ErrInvalidTopic means that a name cannot be a topic's.
	ErrInvalidTopic error = fault.InvalidTopic
	// ErrInvalidSetting means that a setting's name or value was refused.
	ErrInvalidSetting error = fault.InvalidSetting

	// ErrInvalidRecord means that the topic can never take a record, such as one with an
	// ID where there is no deduplication window.
	ErrInvalidRecord error = fault.InvalidRecord
	// ErrRecordTooLarge means that a record is over the topic's max.message.bytes.
	ErrRecordTooLarge error = fault.RecordTooLarge
	// ErrInvalidTime means that a record's time is out of order or out of bounds.
	ErrInvalidTime error = fault.InvalidTimestamp
	// ErrOffsetConflict means that AppendAt found the log's end elsewhere.
	ErrOffsetConflict error = fault.OffsetConflict
	// ErrFenced means that an exclusive writer holds the log, or that this one no longer does.
	ErrFenced error = fault.WriterFenced
	// ErrOutOfRange means that an offset is past the log's end, or that records at it have been deleted.
	ErrOutOfRange error = fault.OffsetOutOfRange
	// ErrBacklogQuota means that a cursor holds back more than the topic's backlog.quota.bytes.
	ErrBacklogQuota error = fault.BacklogQuota
)

// CorruptionError reports damage to synced data. Its fields are the file's Path, the
// byte position Pos, and the cause Err. Find it with errors.As.
type CorruptionError = fault.CorruptionError

// Retriable reports whether a call that failed with err may succeed unchanged a moment later.
func Retriable(err error) bool { return fault.Retriable(err) }
