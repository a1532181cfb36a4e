package record

import (
	"time"
	"unsafe"
)

// Fields is what Record and the library's public record both are.
type Fields = struct {
	Partition int32
	Offset    int64
	Time      time.Time
	Key       []byte
	Value     []byte
	ID        string
	Headers   []Header
}

// Convert views a slice of one record type as the other, without copying. The
// constraint has the compiler prove that their layouts are the same.
func Convert[To, From ~Fields](records []From) []To {
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(records))), len(records))
}

type resultFields = struct {
	Partition int32
	Offset    int64
	Duplicate bool
}

// ConvertResults is Convert for results.
func ConvertResults[To, From ~resultFields](results []From) []To {
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(results))), len(results))
}
