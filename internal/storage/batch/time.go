package batch

import (
	"cmp"
	"time"
)

// NanosHeader is the reserved record header that holds the part of a time finer
// than a millisecond, as the decimal digits of 1 to 999999 nanoseconds.
const NanosHeader = "oncelog.ns"

const nanosPerMilli = int64(time.Millisecond)

// Time is a record's time. It has two parts because Kafka's millisecond
// timestamps reach further than 64 bits of nanoseconds do.
type Time struct {
	Millis int64 `cbor:"1,keyasint"`
	Nanos  int32 `cbor:"2,keyasint,omitempty"` // 0 to 999999
}

// TimeOf converts t.
func TimeOf(t time.Time) Time {
	return Time{Millis: t.UnixMilli(), Nanos: int32(int64(t.Nanosecond()) % nanosPerMilli)}
}

// Std returns t in UTC.
func (t Time) Std() time.Time {
	return time.Unix(t.Millis/1000, t.Millis%1000*nanosPerMilli+int64(t.Nanos)).UTC()
}

// Before reports whether t is earlier than u.
func (t Time) Before(u Time) bool {
	return t.Millis < u.Millis || t.Millis == u.Millis && t.Nanos < u.Nanos
}

// Compare returns -1, 0 or 1 as t is before, equal to or after u.
func (t Time) Compare(u Time) int {
	return cmp.Or(cmp.Compare(t.Millis, u.Millis), cmp.Compare(t.Nanos, u.Nanos))
}

// parseNanos reads the value of a NanosHeader. Anything else under that name is an ordinary header.
func parseNanos(value []byte) (nanos int32, ok bool) {
	if len(value) == 0 || len(value) > 6 {
		return 0, false
	}
	for _, c := range value {
		if c < '0' || c > '9' {
			return 0, false
		}
		nanos = nanos*10 + int32(c-'0')
	}
	return nanos, true
}
