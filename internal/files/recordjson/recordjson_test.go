package recordjson

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/jsonfield"
	"github.com/oncelog/oncelog/internal/model/record"
)

func TestAppend(t *testing.T) {
	r := record.Record{
		Partition: 1, Offset: 2, Time: time.Unix(1772600767, 1), Key: []byte{0xff}, Value: []byte("<é>\n"), ID: "i",
		Headers: []record.Header{{Key: "h", Value: []byte("v")}, {Key: "h"}},
	}
	const want = `{"partition":1,"offset":2,"time":"2026-03-04T05:06:07.000000001Z","key_base64":"/w==","value":"<é>\n","id":"i",` +
		`"headers":[{"key":"h","value":"v"},{"key":"h","value":null}]}`
	if got := Append(nil, &r); string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestDecode(t *testing.T) {
	want := []record.Record{
		{Partition: AnyPartition, Key: []byte{}, Value: []byte{}, Headers: []record.Header{{Key: "h", Value: []byte("v")}}},
		{Partition: 3, ID: "x"},
	}
	const first, second = `{"key":"","value_base64":"","headers":{"h":"v"}}`, `{"value":null,"id":"x","partition":3,"offset":9}`
	for _, body := range []string{"[" + first + "," + second + "]", first + "\r\n\r\n" + second, "\uFEFF" + first + "\n" + second + "\n"} {
		if got, err := Decode([]byte(body), 2); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", body, got, err)
		}
	}
}

func TestDecodeRefuses(t *testing.T) {
	for body, want := range map[string]string{
		``:                                    "empty",
		`[{"value":"a"},{"key":"k"}]`:         `record 1 (line 1): "value" is missing`,
		"{\"value\":\"a\"}\n{\"Value\":\"\"}": `record 1 (line 2): unknown field "Value"`,
		`{"value":{"a":1}}`:                   "must be a string",
		`{"value":"a","value":"b"}`:           "twice",
		`{"value":"a","value_base64":"YQ=="}`: "not both",
		`{"value_base64":"!"}`:                "base64",
		"{\"value\":\"\xff\"}":                "UTF-8",
		`{"value":"\ud800"}`:                  "surrogate",
		`{"value":"a","id":""}`:               `"id" is empty`,
		`{"value":"a","time":"today"}`:        "RFC 3339",
		`{"value":"a","partition":-1}`:        "partition",
		`{"value":"a","headers":[{}]}`:        "headers",
		`["a"]`:                               "record 0",
		`[{"value":"a"}`:                      "ends too soon",
		`[] []`:                               "more follows",
	} {
		if _, err := Decode([]byte(body), 2); !errors.Is(err, fault.InvalidRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", body, err, want)
		}
	}
	if _, err := Decode([]byte(strings.Repeat(`{"value":""}`, 3)), 2); !errors.Is(err, fault.RequestTooLarge) {
		t.Errorf("too many records gave %v", err)
	}
}

func TestARefusalKeepsItsCause(t *testing.T) {
	for body, want := range map[string]string{`{"value":"v","id":""}`: "id_empty", `{"id":"a"}`: "invalid_request"} {
		if _, err := Decode([]byte(body), 1); fault.CauseOf(err) != want || !errors.Is(err, fault.InvalidRequest) {
			t.Errorf("%s is refused for %q, want %q: %v", body, fault.CauseOf(err), want, err)
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add([]byte("k"), []byte("\xff"), "id", "", uint32(1))
	f.Fuzz(func(t *testing.T, key, value []byte, id, header string, ns uint32) {
		want := record.Record{Time: time.Unix(0, int64(ns)).UTC(), Key: key, Value: value, ID: id, Headers: []record.Header{{Key: header, Value: value}}}
		if got, err := Decode(Append(nil, &want), 1); err != nil || !reflect.DeepEqual(got[0], want) {
			t.Fatalf("%+v came back as %+v, %v", want, got, err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`[{"value":"a","headers":[{"key":"h","value":null}],"time":"2026-01-01T00:00:00Z"}]`), "0.headers.0.key")
	f.Fuzz(func(t *testing.T, body []byte, path string) {
		if _, err := Decode(body, 10); err != nil && fault.CodeOf(err) == fault.Internal {
			t.Fatalf("%v has no code", err)
		}
		var finder jsonfield.Finder
		if finder.Check(body) == nil {
			if text, _ := finder.Text(body, path); len(text) > 3*len(body) {
				t.Fatalf("found %q in %q", text, body)
			}
		}
	})
}
