package fault

import (
	"context"
	"errors"
	"fmt"
)

// Code names a kind of failure. It is an error itself, so that
// errors.Is(err, fault.UnknownTopic) works. The names are public API.
type Code string

func (c Code) Error() string { return string(c) }

// Class returns the broad kind of c, which decides its HTTP and gRPC status.
func (c Code) Class() Class { return table[c].class }

// Kafka returns the Kafka error code for c.
func (c Code) Kafka() int16 {
	if row, ok := table[c]; ok {
		return row.kafka
	}
	return table[Internal].kafka
}

// Class sorts codes by what a caller should do next.
type Class uint8

// The classes. Only ClassUnavailable is worth retrying unchanged at once.
const (
	ClassInternal Class = iota
	ClassInvalid
	ClassNotFound
	ClassExists
	ClassConflict
	ClassOutOfRange
	ClassTooLarge
	ClassExhausted
	ClassUnavailable
	ClassUnauthenticated
	ClassDenied
	ClassDataLoss
)

// Error is a failure with a code and a message that names its cause.
type Error struct {
	Code    Code   `cbor:"1,keyasint"`
	Message string `cbor:"2,keyasint"`
	// Cause, if set, tells apart failures that share a code. It is a constant, fit to label a metric.
	Cause string `cbor:"3,keyasint,omitempty"`
}

// New returns an Error with a formatted message.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Because sets e's Cause, and returns e.
func (e *Error) Because(cause string) *Error {
	e.Cause = cause
	return e
}

// CauseOf returns the Cause in err's chain, or else its code.
func CauseOf(err error) string {
	if e, ok := errors.AsType[*Error](err); ok && e.Cause != "" {
		return e.Cause
	}
	return string(CodeOf(err))
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.Code }

// CodeOf returns the code in err's chain: Timeout for an ended context, and
// Internal if there is none. It returns "" for nil.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if code, ok := errors.AsType[Code](err); ok {
		return code
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return Timeout
	}
	return Internal
}

// From returns err in the form that can be stored or sent, or nil for nil.
func From(err error) *Error {
	if err == nil {
		return nil
	}
	flat := &Error{Code: CodeOf(err), Message: err.Error()}
	if e, ok := errors.AsType[*Error](err); ok {
		flat.Cause = e.Cause
	}
	return flat
}

// Retriable reports whether the same call may succeed a moment later.
func Retriable(err error) bool { return err != nil && CodeOf(err).Class() == ClassUnavailable }

// CorruptionError reports damage to data that had been synced.
type CorruptionError struct {
	Path string
	Pos  int64
	Err  error
}

func (e *CorruptionError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %v", e.Path, e.Pos, e.Err)
}

func (e *CorruptionError) Unwrap() []error { return []error{Damaged, e.Err} }
