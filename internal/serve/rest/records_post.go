package rest

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/jsonfield"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const (
	recordsPath         = "/v1/topics/{topic}/records"
	recordsBodyBytesMax = protoconv.MessageBytesMax
	recordsMax          = 250_000
)

// rawParameters say where the ID and key of a raw body are.
var rawParameters = []string{"id_field", "id_header", "key_field", "key_header"}

func postRecords(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	query, err := readQuery(r, append([]string{"format", "partition", "topic_id"}, rawParameters...)...)
	if err != nil {
		return err
	}
	partition, err := numberParameter(query, "partition", broker.AnyPartition, 31)
	if err != nil {
		return err
	}
	body, err := readBody(w, r, recordsBodyBytesMax)
	if err != nil {
		return err
	}
	records, err := decodeRecords(body, r, query)
	if err != nil {
		topic := r.PathValue("topic") // Only a writer's words may reach the log and the status.
		return b.CountRefusal(topic, cmp.Or(b.Authorize(r.Context(), acl.Write, acl.Topic(topic)), err))
	}
	for i := range records {
		if records[i].Partition == recordjson.AnyPartition {
			records[i].Partition = int32(partition)
		}
	}
	var t *meta.Topic
	if id := query.Get("topic_id"); id != "" {
		t, err = b.TopicWithID(r.Context(), r.PathValue("topic"), id)
	} else {
		t, err = b.TopicForAppend(r.Context(), r.PathValue("topic"), records)
	}
	if err != nil {
		return err
	}
	results, err := b.AppendRouted(r.Context(), t, records, true)
	if err != nil {
		return err
	}
	setContentType(w, "application/json")
	_, _ = w.Write(encodeResults(results))
	return nil
}

func decodeRecords(body []byte, r *http.Request, query url.Values) ([]record.Record, error) {
	switch format := query.Get("format"); format {
	case "raw":
		raw, err := rawRecord(body, r, query)
		return []record.Record{raw}, err
	case "", "json", "jsonl":
		for _, name := range rawParameters {
			if query.Has(name) {
				return nil, fault.New(fault.InvalidRequest, `%s needs format=raw; otherwise each record has its own "id" and "key"`, name)
			}
		}
		return recordjson.Decode(body, recordsMax)
	default:
		return nil, fault.New(fault.InvalidRequest, "unknown format %.40q: give raw, or none for JSON records", format)
	}
}

func rawRecord(body []byte, r *http.Request, query url.Values) (record.Record, error) {
	raw := record.Record{Partition: recordjson.AnyPartition, Value: body}
	if query.Has("key_field") && query.Has("key_header") {
		return raw, fault.New(fault.InvalidRequest, "give key_field or key_header, not both")
	}
	if count := len(query["id_field"]) + len(query["id_header"]); count > eventid.PartsMax {
		return raw, fault.New(fault.InvalidRequest, "an ID may have at most %d parts, not %d", eventid.PartsMax, count)
	}
	var parts [][]byte
	// The order of an ID's parts matters, and url.Values forgets it.
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		one, _ := url.ParseQuery(pair) // readQuery has passed it.
		for _, parameter := range rawParameters {
			if !one.Has(parameter) {
				continue
			}
			name, isID := one.Get(parameter), strings.HasPrefix(parameter, "id_")
			value, err := rawPart(strings.HasSuffix(parameter, "_header"), name, body, r.Header)
			if err == nil && isID {
				err = eventid.CheckField(name, value)
			}
			switch {
			case err != nil && isID:
				return raw, fault.New(fault.InvalidRequest, "%s: %v", parameter, err).Because(fault.CauseOf(err))
			case err != nil:
				return raw, fault.New(fault.InvalidRequest, "%s: %v", parameter, err)
			case isID:
				parts = append(parts, value)
			default:
				raw.Key = value
			}
		}
	}
	raw.ID = string(eventid.Join(nil, parts...))
	return raw, nil
}

// rawPart returns a header of the request, or a field of its body.
func rawPart(inHeader bool, name string, body []byte, header http.Header) ([]byte, error) {
	if inHeader {
		values := header.Values(name)
		if len(values) != 1 || values[0] == "" {
			return nil, eventid.Refuse(eventid.CauseMissing, "the request must have one header %.80q, and it must not be empty", name)
		}
		return []byte(values[0]), nil
	}
	var finder jsonfield.Finder
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if err := finder.Check(body); err != nil {
		return nil, eventid.Refuse(eventid.CauseUnreadable, "the body is %v", err)
	}
	value, err := finder.Text(body, name)
	switch {
	case errors.Is(err, jsonfield.ErrNoField):
		return nil, eventid.Refuse(eventid.CauseMissing, "%v", err)
	case err != nil:
		return nil, eventid.Refuse(eventid.CauseUnreadable, "%v", err)
	}
	return value, nil
}

func encodeResults(results []record.Result) []byte {
	out := append(make([]byte, 0, 56*len(results)+3), '[')
	for i, r := range results {
		if i > 0 {
			out = append(out, ',')
		}
		out = strconv.AppendInt(append(out, `{"partition":`...), int64(r.Partition), 10)
		out = strconv.AppendInt(append(out, `,"offset":`...), r.Offset, 10)
		out = append(strconv.AppendBool(append(out, `,"duplicate":`...), r.Duplicate), '}')
	}
	return append(out, "]\n"...)
}
