package oncelog

import (
	"time"

	"github.com/oncelog/oncelog/internal/model/record"
)

// Record is one event.
type Record struct {
	// Partition and Offset say where a record was read. An append ignores them.
	Partition int32
	Offset    int64
	// Time is kept to the nanosecond. An append without one gets the time of the append.
	Time time.Time
	// Key chooses the partition, and is what compaction keeps the last value of. Nil is no key.
	Key []byte
	// Value is the event. Nil is a tombstone, which deletes its key under compaction.
	Value []byte
	// ID is what a deduplicating topic remembers. Kafka clients see it where the topic's
	// dedup.id setting says, by default in the header "id". Other topics refuse it.
	// Where dedup.id names a field or the content, leave it empty: reads fill it in.
	ID      string
	Headers []Header
}

// Header is a Key string and a Value []byte attached to a record. Keys may repeat.
type Header = record.Header

// Result says what became of an appended record.
type Result struct {
	Partition int32
	// Offset is -1 for a duplicate.
	Offset int64
	// Duplicate is set if the record's ID had been stored before, so that it was not stored again.
	Duplicate bool
}

// Position is a place in a log. Make one with [Earliest], [Latest], [AtOffset], [AtTime]
// or [ParsePosition].
type Position = record.Position

// Earliest is the position of the oldest record that has not been deleted.
func Earliest() Position { return record.Earliest }

// Latest is the position after the newest record.
func Latest() Position { return record.Latest }

// AtOffset is the position of an offset.
func AtOffset(offset int64) Position { return record.AtOffset(offset) }

// AtTime is the position of the first record whose time is t or later, or [Latest] if there is none.
func AtTime(t time.Time) Position { return record.AtTime(t) }

// ParsePosition reads "earliest", "latest", an offset, an RFC 3339 time, or an age such as "-5d".
func ParsePosition(text string) (Position, error) { return record.ParsePosition(text, time.Now()) }
