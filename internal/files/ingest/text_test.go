package ingest

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func TestOtherEncodingsMustBeNamed(t *testing.T) {
	for name, e := range map[string]encoding.Encoding{
		"utf-16le": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"utf-16be": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"utf-32le": utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM),
		"utf-32be": utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
		"UTF-32":   utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
	} {
		for file, text := range map[string]string{"t.csv": "a\nZoë\n", "u.csv": "\n\na\nZoë\n", "t.jsonl": `{"a":"Zoë"}` + "\n"} {
			input := encoded(e)(text)
			if rows, err := readAll(strings.NewReader(input), file, Options{}); len(rows) > 0 || err == nil || !strings.Contains(err.Error(), "--encoding") {
				t.Errorf("%s in %s gave %q, %v", file, name, rows, err)
			}
			expect(t, input, file, Options{Encoding: name}, `{"a":"Zoë"}`)
		}
	}
}

func TestAByteOrderMarkOverridesTheFlag(t *testing.T) {
	expect(t, "\uFEFFa\nZoë\n", "t.csv", Options{Encoding: "windows-1252"}, `{"a":"Zoë"}`)
	expect(t, savings["UTF-16BE"]("a\nZoë\n"), "t.csv", Options{Encoding: "utf-16"}, `{"a":"Zoë"}`)
}

func TestAByteOrderIsNotGuessed(t *testing.T) {
	if rows, err := readAll(strings.NewReader("\x00a\x00\n\x00b"), "t.csv", Options{Encoding: "utf-16"}); err == nil || !strings.Contains(err.Error(), "utf-16be") {
		t.Errorf("got %q, %v", rows, err)
	}
}
