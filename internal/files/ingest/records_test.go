package ingest

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/model/record"
)

func readRecords(input string) (records []record.Record, err error) {
	r, err := NewReader(strings.NewReader(input), "", Options{Format: Records})
	for err == nil {
		var rec record.Record
		if err = r.Next(&rec); err == nil {
			records = append(records, rec)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return records, err
}

func printed(records ...record.Record) string {
	var text []byte
	for _, r := range records {
		r.Partition, r.Offset = 7, 42
		text = append(recordjson.Append(text, &r), '\n')
	}
	return string(text)
}

func TestPrintedRecordsAreReadBackExactly(t *testing.T) {
	at := time.Unix(1772600767, 123456789).UTC()
	want := []record.Record{
		{Time: at, Key: []byte("Zoë"), Value: []byte("a\r\n\uFEFF\u2028"), ID: "1"},
		{Time: time.UnixMilli(-1).UTC()},
		{Time: at, Key: []byte{}, Value: []byte{}, Headers: []record.Header{{}, {Key: "h", Value: []byte{}}, {Key: "h", Value: []byte("2")}}},
		{Time: at, Key: []byte{0xff}, Value: []byte{0, 0xfe}, ID: "\xfd", Headers: []record.Header{{Key: "\xfc", Value: []byte{0xfb}}}},
		{Time: at, Headers: slices.Repeat([]record.Header{{Key: "h"}}, recordjson.HeadersMax+1)},
	}
	forms := map[string]func(string) string{
		"an array": func(s string) string { return "[" + strings.ReplaceAll(strings.TrimSpace(s), "\n", ",\n") + "]" },
		"indented": replacing(`,"`, ",\n  \""),
	}
	maps.Copy(forms, savings)
	for name, save := range forms {
		if got, err := readRecords(save(printed(want...))); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %d records and %v", name, len(got), err)
		}
	}
}

func TestARecordIsReadHoweverMuchItsEscapesTake(t *testing.T) {
	want := record.Record{Time: time.Unix(1, 0).UTC(), Value: make([]byte, rowBytesMax/5)}
	if got, err := readRecords(printed(want)); err != nil || !bytes.Equal(got[0].Value, want.Value) {
		t.Errorf("got %v", err)
	}
}

func TestARowThatIsNoRecordIsRefusedWithItsLine(t *testing.T) {
	for row, want := range map[string]string{
		`{"order":1}`:                  `unknown field "order"`,
		`hello`:                        "consume --json",
		`"hello"`:                      "consume --json",
		`{"key":"k"}`:                  `"value" is missing`,
		`{"value":"a","value":"b"}`:    "value",
		`{"value":{"a":1}}`:            "must be a string",
		`{"value_base64":"!"}`:         "base64",
		`{"value":"cut sho`:            "not valid JSON",
		`{"value":"v"} {"value":"w"}`:  "more follows",
		`{"value":"v","time":"today"}`: "RFC 3339",
		`{"value":"\ud800"}`:           "not valid JSON",
	} {
		got, err := readRecords(`{"value":"v"}` + "\n" + row + "\n")
		if bad, ok := errors.AsType[*RowError](err); !ok || len(got) != 1 || bad.Line != 2 || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", row, err, want)
		}
	}
	if err := (&Options{Format: Records, Key: "k"}).Check(); err == nil {
		t.Error("--key was taken")
	}
}

func FuzzRecords(f *testing.F) {
	f.Add([]byte(`{"key":null,"value_base64":"/w==","id":"1","time":"2026-01-01T00:00:00Z","headers":[{"key":"h","value":""}]}`), []byte("k"), int64(1))
	f.Add([]byte("[{\"value\":\"\"},\n{}]"), []byte{0xff}, int64(-1))
	f.Fuzz(func(t *testing.T, data, other []byte, nanos int64) {
		_, _ = readRecords(string(data))
		r := record.Record{
			Time: time.Unix(0, nanos).UTC(), Key: append([]byte{}, other...), Value: append([]byte{}, data...), ID: string(other),
			Headers: []record.Header{{Key: string(data), Value: append([]byte{}, other...)}},
		}
		if got, err := readRecords(printed(r, r)); err != nil || !reflect.DeepEqual(got, []record.Record{r, r}) {
			t.Fatalf("%+v came back as %+v, %v", r, got, err)
		}
	})
}
