package rest

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

const (
	recordsPath         = "/v1/topics/{topic}/records"
	recordsBodyBytesMax = protoconv.MessageBytesMax
	recordsMax          = 250_000
)

// rawParameters say where the ID and key of a raw body are.
var rawParameters = []string{"id_field", "id_header", "key_field", "key_header"}

func postRecords(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	query, err := readQuery(r, append([]string{"format", "partition"}, rawParameters...)...)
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
	records, err := decodeRecords(body, query, r.Header)
	if err != nil {
		return err
	}
	for i := range records {
		if records[i].Partition == recordjson.AnyPartition {
			records[i].Partition = int32(partition)
		}
	}
	t, err := b.TopicForAppend(r.Context(), r.PathValue("topic"), records)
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

func decodeRecords(body []byte, query url.Values, header http.Header) ([]record.Record, error) {
	switch format := query.Get("format"); format {
	case "raw":
		r, err := rawRecord(body, query, header)
		return []record.Record{r}, err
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

func rawRecord(body []byte, query url.Values, header http.Header) (r record.Record, err error) {
	r = record.Record{Partition: recordjson.AnyPartition, Value: body}
	if r.Key, err = rawPart("key", body, query, header); err != nil {
		return r, err
	}
	id, err := rawPart("id", body, query, header)
	r.ID = string(id)
	return r, err
}

// rawPart returns a raw body's "id" or "key", or nil if the query does not say where it is.
func rawPart(part string, body []byte, query url.Values, header http.Header) (value []byte, err error) {
	field, name := part+"_field", part+"_header"
	switch {
	case query.Has(field) && query.Has(name):
		return nil, fault.New(fault.InvalidRequest, "give %s or %s, not both", field, name)
	case query.Has(name):
		values := header.Values(query.Get(name))
		if len(values) != 1 || values[0] == "" {
			return nil, fault.New(fault.InvalidRequest, "%s: the request must have one header %.80q, and it must not be empty", name, query.Get(name))
		}
		return []byte(values[0]), nil
	case !query.Has(field):
		return nil, nil
	}
	var finder recordjson.Finder
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if err = finder.Check(body); err != nil {
		return nil, fault.New(fault.InvalidRequest, "%s: the body is %v", field, err)
	}
	value, err = finder.Text(body, query.Get(field))
	if err == nil && part == "id" && len(value) == 0 {
		err = fmt.Errorf("the field %.80q is empty", query.Get(field))
	}
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "%s: %v", field, err)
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
