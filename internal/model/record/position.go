package record

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
)

// PositionKind says how a Position names a place.
type PositionKind uint8

// The kinds of position.
const (
	PositionUnset PositionKind = iota
	PositionEarliest
	PositionLatest
	PositionOffset
	PositionTime
)

// Position is a place in a partition. The zero Position is unset.
type Position struct {
	Kind PositionKind `cbor:"1,keyasint,omitempty"`
	// Value is an offset, or a time in Unix nanoseconds.
	Value int64 `cbor:"2,keyasint,omitempty"`
}

// The log's start, and its end.
var (
	Earliest = Position{Kind: PositionEarliest}
	Latest   = Position{Kind: PositionLatest}
)

// AtOffset is the position of an offset.
func AtOffset(offset int64) Position { return Position{PositionOffset, offset} }

// AtTime is the position of the first record at or after t, or the log's end if there is none.
func AtTime(t time.Time) Position {
	switch {
	case t.Before(time.Unix(0, math.MinInt64)):
		return Position{PositionTime, math.MinInt64}
	case t.After(time.Unix(0, math.MaxInt64)):
		return Position{PositionTime, math.MaxInt64}
	}
	return Position{PositionTime, t.UnixNano()}
}

// ParsePosition reads earliest, latest, an offset, an RFC 3339 time, or a duration
// before now such as -5d. Empty text is the unset position.
func ParsePosition(text string, now time.Time) (Position, error) {
	switch text {
	case "":
		return Position{}, nil
	case "earliest":
		return Earliest, nil
	case "latest":
		return Latest, nil
	}
	if offset, err := strconv.ParseUint(text, 10, 63); err == nil {
		return AtOffset(int64(offset)), nil
	}
	if t, err := time.Parse(time.RFC3339Nano, text); err == nil {
		return AtTime(t), nil
	}
	if ago, ok := strings.CutPrefix(text, "-"); ok && ago != "0" {
		if d, err := settings.ParseDuration(ago); err == nil {
			return AtTime(now.Add(-d)), nil
		}
	}
	return Position{}, fault.New(fault.InvalidRequest,
		"%q is not a position: give earliest, latest, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as -5d", text)
}

// String returns text that ParsePosition reads back.
func (p Position) String() string {
	switch p.Kind {
	case PositionEarliest:
		return "earliest"
	case PositionLatest:
		return "latest"
	case PositionOffset:
		return strconv.FormatInt(p.Value, 10)
	case PositionTime:
		return time.Unix(0, p.Value).UTC().Format(time.RFC3339Nano)
	}
	return ""
}
