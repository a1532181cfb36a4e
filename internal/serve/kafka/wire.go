package kafka

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sizeBytes      = 4  // the length that precedes each frame
	prefixBytes    = 8  // that length, the key and the version
	headerBytesMin = 10 // key, version, correlation ID and an empty client ID
)

var errMalformed = errors.New("the request is cut short or malformed")

// header is a request's header. clientID aliases the frame.
type header struct {
	api         *api
	version     int16
	correlation int32
	clientID    []byte
}

func (h header) flexible() bool { return h.version >= h.api.flexibleFrom }

// parseHeader splits a frame, less its length, into header and body.
func parseHeader(a *api, frame []byte) (header, []byte, error) {
	d := decoder{Reader: kbin.Reader{Src: frame}}
	d.Int16()
	h := header{api: a, version: d.Int16(), correlation: d.Int32()}
	h.clientID = d.text() // Never compact, so that any version can be answered.
	d.flexible = h.flexible() && h.version <= a.max
	d.skipTags()
	if !d.Ok() {
		return h, nil, errMalformed
	}
	return h, d.Src, nil
}

// decoder reads the fields whose form depends on whether a version is flexible. It
// allocates nothing: what it returns aliases its input.
type decoder struct {
	kbin.Reader
	flexible bool
}

// text reads a string, which is nil if null.
func (d *decoder) text() []byte {
	if d.flexible {
		return d.span(int(d.Uvarint()) - 1)
	}
	return d.span(int(d.Int16()))
}

// bytes reads a byte field, which is nil if null.
func (d *decoder) bytes() []byte {
	if d.flexible {
		return d.span(int(d.Uvarint()) - 1)
	}
	return d.span(int(d.Int32()))
}

func (d *decoder) span(n int) []byte {
	if n == -1 {
		return nil
	}
	return d.Span(n)
}

// count reads an array's length, which is at most the number of bytes left.
func (d *decoder) count() int {
	if d.flexible {
		return int(max(d.CompactArrayLen(), 0))
	}
	return int(max(d.ArrayLen(), 0))
}

func (d *decoder) skipTags() {
	if !d.flexible {
		return
	}
	for n := d.Uvarint(); n > 0 && d.Ok(); n-- {
		d.Uvarint()
		d.Span(int(d.Uvarint()))
	}
}

// encoder appends a reply to buf.
type encoder struct {
	buf      []byte
	flexible bool
}

// begin starts the reply to h, and returns where, for end.
func (e *encoder) begin(h header) int {
	start := len(e.buf)
	e.flexible = h.flexible()
	e.int32(0)
	e.int32(h.correlation)
	// A client reads this reply before it knows which versions the server has.
	if h.api.key != kmsg.ApiVersions.Int16() {
		e.noTags()
	}
	return start
}

// end sets the length of the reply, of which outside bytes are not in buf.
func (e *encoder) end(start, outside int) {
	binary.BigEndian.PutUint32(e.buf[start:], uint32(len(e.buf)-start-sizeBytes+outside))
}

func (e *encoder) int16(v int16) { e.buf = kbin.AppendInt16(e.buf, v) }
func (e *encoder) int32(v int32) { e.buf = kbin.AppendInt32(e.buf, v) }
func (e *encoder) int64(v int64) { e.buf = kbin.AppendInt64(e.buf, v) }

// count writes the length of an array or a byte field, which is -1 for null.
func (e *encoder) count(n int) {
	if e.flexible {
		e.buf = kbin.AppendUvarint(e.buf, uint32(n+1))
	} else {
		e.int32(int32(n))
	}
}

func (e *encoder) text(s string) { e.nullableText(&s) }

func (e *encoder) nullableText(s *string) {
	if e.flexible {
		e.buf = kbin.AppendCompactNullableString(e.buf, s)
	} else {
		e.buf = kbin.AppendNullableString(e.buf, s)
	}
}

func (e *encoder) noTags() {
	if e.flexible {
		e.buf = append(e.buf, 0)
	}
}
