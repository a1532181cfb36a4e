package recordjson

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/jsonfield"
	"github.com/oncelog/oncelog/internal/model/record"
)

// AnyPartition is the Partition of a decoded record that names none.
const AnyPartition = -1

// HeadersMax bounds the headers of one record of Decode's.
const HeadersMax = 1000

// Decode reads a JSON array of records, or records one after another, and refuses more
// than recordsMax. An error names the record by its index from 0, and its line. An
// offset is accepted and ignored, so that what Append wrote can be sent back.
func Decode(body []byte, recordsMax int) ([]record.Record, error) {
	body = bytes.TrimPrefix(body, byteOrderMark)
	d := decoder{jsontext.NewDecoder(bytes.NewBuffer(body)), HeadersMax, "to store a whole body as the value, add ?format=raw"}
	var records []record.Record
	refuse := func(err error) error {
		at := d.InputOffset()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			at, err = syntax.ByteOffset, jsonfield.NotJSON(err)
		}
		line := 1 + bytes.Count(body[:min(int(at), len(body))], []byte{'\n'})
		return fault.New(fault.InvalidRequest, "record %d (line %d): %v", len(records), line, err).Because(fault.From(err).Cause)
	}

	inArray := d.PeekKind() == '['
	if inArray {
		_, _ = d.ReadToken() // the bracket that was just seen
	}
	for {
		token, err := d.ReadToken()
		switch {
		case errors.Is(err, io.EOF) && len(records) == 0:
			return nil, fault.New(fault.InvalidRequest, `the body is empty: send records such as [{"value": "hello"}]`)
		case errors.Is(err, io.EOF):
			return records, nil
		case err != nil:
			return nil, refuse(err)
		case token.Kind() == ']':
			if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
				return nil, refuse(errors.New("more follows the array: send one array, or one record a line"))
			}
			return records, nil
		case token.Kind() != '{':
			return nil, refuse(errors.New(`a record is an object such as {"value": "hello"}`))
		case len(records) == recordsMax:
			return nil, fault.New(fault.RequestTooLarge, "a request may hold at most %d records: send several requests", recordsMax)
		}
		r, err := d.record()
		if err != nil {
			return nil, refuse(err)
		}
		records = append(records, r)
	}
}

// DecodeOne reads one record as Append wrote it, however many headers it has.
func DecodeOne(text []byte) (r record.Record, err error) {
	const cure = "give what `oncelog consume --json` prints, or another --format"
	if !bytes.HasPrefix(text, []byte{'{'}) {
		return r, errors.New("it is not a record: " + cure)
	}
	d := decoder{jsontext.NewDecoder(bytes.NewBuffer(text)), math.MaxInt, cure}
	_, _ = d.ReadToken() // the brace that was just seen
	r, err = d.record()
	if _, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return r, jsonfield.NotJSON(err)
	} else if err == nil && len(bytes.TrimSpace(text[d.InputOffset():])) > 0 {
		err = errors.New("more follows the record: give one a line")
	}
	return r, err
}

var byteOrderMark = []byte("\uFEFF")

type decoder struct {
	*jsontext.Decoder
	headersMax int
	cure       string // for JSON that is no record
}

// members calls read for each member of the object that has just been opened, and closes it.
func (d decoder) members(read func(name string) error) error {
	for {
		token, err := d.ReadToken()
		if err != nil || token.Kind() == '}' {
			return err
		}
		if err := read(token.String()); err != nil {
			return err
		}
	}
}

func (d decoder) record() (record.Record, error) {
	r := record.Record{Partition: AnyPartition}
	var key, value, id field
	err := d.members(func(name string) (err error) {
		switch name {
		case "key", "key_base64":
			return key.read(d, name)
		case "value", "value_base64":
			return value.read(d, name)
		case "id", "id_base64":
			return id.read(d, name)
		case "time":
			r.Time, err = d.time()
		case "partition":
			r.Partition, err = d.partition()
		case "headers":
			r.Headers, err = d.headers()
		case "offset", "epoch", "attempt", "receipt": // A read gives them.
			err = d.SkipValue()
		default:
			err = fmt.Errorf("unknown field %.80q: a record has key, value, id, time, headers and partition; %s", name, d.cure)
		}
		return err
	})
	switch {
	case err != nil:
		return r, err
	case !value.given:
		return r, errors.New(`"value" is missing: give a string, or null for a tombstone`)
	case id.data != nil && len(id.data) == 0:
		return r, eventid.Refuse(eventid.CauseEmpty, `"id" is empty: give an ID or leave the field out`)
	}
	r.Key, r.Value, r.ID = key.data, value.data, string(id.data)
	return r, nil
}

// field is bytes that may come as text, as base64 or as null.
type field struct {
	data  []byte
	given bool
}

func (f *field) read(d decoder, name string) (err error) {
	plain, encoded := strings.CutSuffix(name, "_base64")
	if f.given {
		return fmt.Errorf(`give %q or "%s_base64", not both`, plain, plain)
	}
	f.given = true
	if f.data, err = d.text(name); err != nil || f.data == nil || !encoded {
		return err
	}
	if f.data, err = base64.StdEncoding.AppendDecode([]byte{}, f.data); err != nil {
		return fmt.Errorf("%q is not standard base64: %w", name, err)
	}
	return nil
}

// text reads a string, or null as nil.
func (d decoder) text(name string) ([]byte, error) {
	raw, err := d.ReadValue()
	switch {
	case err != nil || raw.Kind() == 'n':
		return nil, err
	case raw.Kind() != '"':
		return nil, fmt.Errorf("%.80q must be a string, not %s: put it in quotes", name, jsonfield.Describe(raw.Kind()))
	}
	return jsontext.AppendUnquote(make([]byte, 0, len(raw)), raw)
}

func (d decoder) time() (time.Time, error) {
	text, err := d.text("time")
	if err != nil || text == nil {
		return time.Time{}, err
	}
	t, err := time.Parse(time.RFC3339Nano, string(text))
	if err != nil || t.IsZero() {
		return t, fmt.Errorf(`"time" is %.80q: write it in RFC 3339, like 2026-01-31T09:00:00Z`, text)
	}
	return t, nil
}

func (d decoder) partition() (int32, error) {
	raw, err := d.ReadValue()
	if err != nil || raw.Kind() == 'n' {
		return AnyPartition, err
	}
	n, err := strconv.ParseUint(string(raw), 10, 31)
	if err != nil {
		return 0, errors.New(`"partition" must be a whole number from 0 up`)
	}
	return int32(n), nil
}

var errHeaders = errors.New(`"headers" must be like {"name": "text"} or [{"key": "name", "value": "text"}]`)

func (d decoder) headers() (headers []record.Header, err error) {
	add := func(h record.Header, err error) error {
		if len(headers) == d.headersMax {
			return fmt.Errorf("a record may have at most %d headers", d.headersMax)
		}
		headers = append(headers, h)
		return err
	}
	token, err := d.ReadToken()
	switch {
	case err != nil || token.Kind() == 'n':
		return nil, err
	case token.Kind() == '{':
		err = d.members(func(name string) error {
			value, err := d.text(name)
			return add(record.Header{Key: name, Value: value}, err)
		})
		return headers, err
	case token.Kind() != '[':
		return nil, errHeaders
	}
	for {
		if token, err = d.ReadToken(); err != nil || token.Kind() == ']' {
			return headers, err
		}
		if token.Kind() != '{' {
			return nil, errHeaders
		}
		if err := add(d.header()); err != nil {
			return nil, err
		}
	}
}

func (d decoder) header() (record.Header, error) {
	var key, value field
	err := d.members(func(name string) error {
		switch name {
		case "key", "key_base64":
			return key.read(d, name)
		case "value", "value_base64":
			return value.read(d, name)
		}
		return errHeaders
	})
	if err == nil && (key.data == nil || !value.given) {
		err = errHeaders
	}
	return record.Header{Key: string(key.data), Value: value.data}, err
}
