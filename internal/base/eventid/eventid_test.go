package eventid

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// idOf returns a record's ID, or the cause of its refusal. Headers are NAME=VALUE.
func idOf(t *testing.T, m *Maker, setting string, key, value []byte, headers ...string) string {
	source, err := Parse(setting)
	if err != nil {
		t.Fatal(err)
	}
	m.Begin(source)
	for _, h := range headers {
		name, value, _ := bytes.Cut([]byte(h), []byte("="))
		m.Header(name, value)
	}
	id, err := m.End(key, value)
	return string(id) + fault.CauseOf(err)
}

func TestAnEventBecomesItsID(t *testing.T) {
	var m Maker
	for _, c := range []struct{ setting, value, headers, want string }{
		{"header:id", "v", "id=a id=b ID=c", "b"},
		{"header:id", "v", "other=a", ""},
		{"header:id", "v", "id=", CauseEmpty},
		{"header:id", "v", "id", CauseEmpty},
		{"header:id", "v", "Id=a", CauseHeaderCase},
		{"header:id", "v", "id=1.23457E+11", CauseRounded},
		{"key", "v", "", "k"},
		{"json:id", `{"id":12345678901234567890123}`, "", "12345678901234567890123"},
		{"json:id", "\uFEFF" + `{"\u0069d":"\u00e9\/"}`, "", "é/"},
		{"json:a.0.b", `{"a":[{"b":"x"}]}`, "", "x"},
		{"json:id", `{"id":null}`, "", ""},
		{"json:id", `{"other":1}`, "", ""},
		{"json:id", "text", "", ""},
		{"json:id", "\x00\x00\x00\x01\x07" + `{"id":"a"}`, "", "a"},
		{"json:id", "\x00\x00\x00\x01\x07{avro", "", ""},
		{"json:id", "\x00\x00\x00\x01\x07", "", ""},
		{"json:id", `{"id":" "}`, "", CauseEmpty},
		{"json:id", `{"id":1.2e+21}`, "", CauseRounded},
		{"json:id", `{"id":{}}`, "", CauseUnreadable},
		{"json:id", `{"id":1,"id":2}`, "", CauseUnreadable},
		{"json:id", `{"id":"\ud800"}`, "", CauseUnreadable},
		{"json:id", `{"id":1,"x":NaN}`, "", CauseUnreadable},
		{"json:source, json:id", `{"id":7,"source":"a\",\"b"}`, "", `["a\",\"b","7"]`},
		{"header:s,key,json:id", `{"id":7}`, "s=x", `["x","k","7"]`},
		{"header:a,header:b", "v", "a=1", ""},
		{"header:a,header:b", "v", "B=1", CauseHeaderCase},
		{"content", "v", "", fmt.Sprintf("%x", sha256.Sum256([]byte("\x00\x00\x00\x00\x00\x00\x00\x01kv")))},
	} {
		if got := idOf(t, &m, c.setting, []byte("k"), []byte(c.value), strings.Fields(c.headers)...); got != c.want {
			t.Errorf("%s of %s with headers %q is %q, want %q", c.setting, c.value, c.headers, got, c.want)
		}
	}
}

func TestContentKeepsKeyAndValueApart(t *testing.T) {
	var m Maker
	seen := map[string]bool{}
	for _, r := range [][2][]byte{{nil, []byte("ab")}, {{}, []byte("ab")}, {[]byte("a"), []byte("b")}, {[]byte("ab"), {}}} {
		seen[idOf(t, &m, "content", r[0], r[1])] = true
	}
	if len(seen) != 4 || seen[""] {
		t.Errorf("four records have the IDs %v", seen)
	}
	if id := idOf(t, &m, "content", []byte("k"), nil); id != "" {
		t.Errorf("a tombstone has the ID %q", id)
	}
}

func TestBadSourcesAreRefused(t *testing.T) {
	for _, text := range []string{"", "id", ":", "header:", "json", "key:a", "header:a,b", "key,", "key,key", "key,header:oncelog.ns"} {
		if source, err := Parse(text); err == nil {
			t.Errorf("%q was read as %v", text, source)
		}
	}
}

func FuzzMaker(f *testing.F) {
	f.Add("json:a.b, header:h,key,content", []byte("k"), []byte(`{"a":{"b":"\u00e9"}}`), []byte("h"))
	f.Fuzz(func(t *testing.T, setting string, key, value, header []byte) {
		source, err := Parse(setting)
		if err != nil {
			return
		}
		if again, err := Parse(source.String()); err != nil || !slices.Equal(again, source) {
			t.Fatalf("%q came back as %q, %v", source, again, err)
		}
		var m Maker
		m.Begin(source)
		m.Header(header, key)
		id, err := m.End(key, value)
		if err != nil && !strings.HasPrefix(fault.CauseOf(err), "id_") || id != nil && Split(id, len(source)) == nil {
			t.Fatalf("the ID is %q, %v", id, err)
		}
	})
}

func FuzzPartsCannotRunTogether(f *testing.F) {
	f.Add([]byte(`a","b`), []byte(`c\`))
	f.Add([]byte(`["a","b"]`), []byte{})
	f.Fuzz(func(t *testing.T, a, b []byte) {
		if got := Split(Join(nil, a, b), 2); !slices.EqualFunc(got, [][]byte{a, b}, bytes.Equal) {
			t.Fatalf("%q and %q came back as %q", a, b, got)
		}
		if parts := Split(a, 2); parts != nil && !bytes.Equal(Join(nil, parts...), a) {
			t.Fatalf("%q was split into %q", a, parts)
		}
	})
}
