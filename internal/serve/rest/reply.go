package rest

import (
	"encoding/json"
	"net/http"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/protoconv"
)

var statusOfClass = map[fault.Class]int{
	fault.ClassInternal:        http.StatusInternalServerError,
	fault.ClassInvalid:         http.StatusBadRequest,
	fault.ClassNotFound:        http.StatusNotFound,
	fault.ClassExists:          http.StatusConflict,
	fault.ClassConflict:        http.StatusConflict,
	fault.ClassOutOfRange:      http.StatusRequestedRangeNotSatisfiable,
	fault.ClassTooLarge:        http.StatusRequestEntityTooLarge,
	fault.ClassExhausted:       http.StatusTooManyRequests,
	fault.ClassUnavailable:     http.StatusServiceUnavailable,
	fault.ClassUnauthenticated: http.StatusUnauthorized,
	fault.ClassDenied:          http.StatusForbidden,
	fault.ClassDataLoss:        http.StatusInternalServerError,
}

// failure is the body of an error.
type failure struct {
	Error string `json:"error"`
}

// WriteError answers with err's message, and the status and header for its fault code.
func WriteError(w http.ResponseWriter, err error) { writeFailure(w, statusOf(err), err) }

func statusOf(err error) int {
	code := fault.CodeOf(err)
	if code == fault.DiskFull {
		return http.StatusInsufficientStorage
	}
	return statusOfClass[code.Class()]
}

func writeFailure(w http.ResponseWriter, status int, err error) {
	writeErrorHeader(w, status, err)
	_ = writeJSON(w, failure{err.Error()})
}

func writeErrorHeader(w http.ResponseWriter, status int, err error) {
	if fault.Retriable(err) {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set(protoconv.ErrorHeader, string(fault.CodeOf(err)))
	setContentType(w, "application/json")
	w.WriteHeader(status)
}

// writeJSON answers with v. It returns nil, since a client that has gone cannot be told more.
func writeJSON(w http.ResponseWriter, v any) error {
	setContentType(w, "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v)
	return nil
}

// setContentType also stops a browser from taking users' text for a page.
func setContentType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
}
