package recordjson

import (
	"encoding/base64"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/oncelog/oncelog/internal/model/record"
)

// Append appends r to dst as a JSON object on one line, without a line ending.
func Append(dst []byte, r *record.Record) []byte {
	dst = strconv.AppendInt(append(dst, `{"partition":`...), int64(r.Partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), r.Offset, 10)
	dst = r.Time.UTC().AppendFormat(append(dst, `,"time":"`...), time.RFC3339Nano)
	dst = appendBytes(append(dst, `",`...), "key", r.Key)
	dst = appendBytes(append(dst, ','), "value", r.Value)
	if r.ID != "" {
		dst = appendBytes(append(dst, ','), "id", []byte(r.ID))
	} else {
		dst = append(dst, `,"id":null`...)
	}
	dst = append(dst, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendBytes(append(dst, '{'), "key", append([]byte{}, h.Key...))
		dst = append(appendBytes(append(dst, ','), "value", h.Value), '}')
	}
	return append(dst, "]}"...)
}

func appendBytes(dst []byte, name string, data []byte) []byte {
	dst = append(append(dst, '"'), name...)
	switch {
	case data == nil:
		return append(dst, `":null`...)
	case utf8.Valid(data):
		dst, _ = jsontext.AppendQuote(append(dst, `":`...), data) // fails only on invalid UTF-8
		return dst
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), data), '"')
}
