package record

import "time"

// Header is a named value attached to a record. Names may repeat.
type Header struct {
	Key   string
	Value []byte
}

// Record is one event. A nil Key is no key, and a nil Value is a tombstone.
// The public oncelog.Record converts to it, so the two keep the same fields.
type Record struct {
	Partition int32
	Offset    int64
	Time      time.Time
	Key       []byte
	Value     []byte
	ID        string
	Headers   []Header
}

// Result says where an appended record went. A duplicate's Offset is -1.
type Result struct {
	Partition int32
	Offset    int64
	Duplicate bool
}
