package protoconv

import (
	"errors"
	"strings"

	"connectrpc.com/connect"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// ErrorHeader is the header or gRPC metadata that carries a failure's fault code.
const ErrorHeader = "Oncelog-Error"

var statusOfClass = map[fault.Class]connect.Code{
	fault.ClassInternal:        connect.CodeInternal,
	fault.ClassInvalid:         connect.CodeInvalidArgument,
	fault.ClassNotFound:        connect.CodeNotFound,
	fault.ClassExists:          connect.CodeAlreadyExists,
	fault.ClassConflict:        connect.CodeFailedPrecondition,
	fault.ClassOutOfRange:      connect.CodeOutOfRange,
	fault.ClassTooLarge:        connect.CodeResourceExhausted,
	fault.ClassExhausted:       connect.CodeResourceExhausted,
	fault.ClassUnavailable:     connect.CodeUnavailable,
	fault.ClassUnauthenticated: connect.CodeUnauthenticated,
	fault.ClassDenied:          connect.CodePermissionDenied,
	fault.ClassDataLoss:        connect.CodeDataLoss,
}

// codeOfStatus names the failures that arise before a handler runs.
var codeOfStatus = map[connect.Code]fault.Code{
	connect.CodeInvalidArgument:   fault.InvalidRequest,
	connect.CodeResourceExhausted: fault.RequestTooLarge,
	connect.CodeUnimplemented:     fault.Unsupported,
	connect.CodeUnauthenticated:   fault.Unauthenticated,
	connect.CodePermissionDenied:  fault.ClusterDenied,
	connect.CodeUnavailable:       fault.Closed,
	connect.CodeDeadlineExceeded:  fault.Timeout,
	connect.CodeCanceled:          fault.Timeout,
}

// Error returns err as a gRPC status that carries its fault code, or nil for nil.
func Error(err error) error {
	if _, done := errors.AsType[*connect.Error](err); done || err == nil {
		return err
	}
	code := fault.CodeOf(err)
	status := connect.NewError(statusOfClass[code.Class()], errors.New(Text(err.Error())))
	status.Meta().Set(ErrorHeader, string(code))
	return status
}

// Fault undoes Error. A status that did not come from Error gets the nearest code.
func Fault(status *connect.Error) *fault.Error {
	code := fault.Code(status.Meta().Get(ErrorHeader))
	if code == "" {
		code = codeOfStatus[status.Code()]
	}
	if code == "" {
		code = fault.Internal
	}
	return &fault.Error{Code: code, Message: status.Message()}
}

// Text makes s fit for a protobuf string. Names that came from Kafka clients may be any bytes.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
