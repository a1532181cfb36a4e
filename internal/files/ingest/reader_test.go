package ingest

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/oncelog/oncelog/internal/model/record"
)

// readAll describes each record as key|id|time|value, leaving out what it lacks.
func readAll(input io.Reader, name string, o Options) (rows []string, err error) {
	r, err := NewReader(input, name, o)
	for err == nil {
		var rec record.Record
		if err = r.Next(&rec); err != nil {
			break
		}
		parts := []string{string(rec.Key), rec.ID, ""}
		if !rec.Time.IsZero() {
			parts[2] = rec.Time.UTC().Format(time.RFC3339Nano)
		}
		parts = slices.DeleteFunc(parts, func(s string) bool { return s == "" })
		rows = append(rows, strings.Join(append(parts, string(rec.Value)), "|"))
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return rows, err
}

// expect checks the result whether the input arrives at once or a byte at a time.
func expect(t *testing.T, input, name string, o Options, want ...string) {
	t.Helper()
	for _, r := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
		if got, err := readAll(r, name, o); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%q gave\n%q, %v\nwant\n%q", input, got, err, want)
		}
	}
}

func encoded(e encoding.Encoding) func(string) string {
	return func(s string) string {
		out, _ := e.NewEncoder().String(s)
		return out
	}
}

func zipped(s string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(s))
	_ = w.Close()
	return out.String()
}

func replacing(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }

func prefixed(prefix string) func(string) string { return func(s string) string { return prefix + s } }

// savings are the ways of saving text that never change its records.
var savings = map[string]func(string) string{
	"clean":            prefixed(""),
	"gzip":             zipped,
	"byte-order mark":  prefixed("\uFEFF"),
	"UTF-16LE":         encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
	"UTF-16BE":         encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
	"CRLF":             replacing("\n", "\r\n"),
	"CR CR LF":         replacing("\n", "\r\r\n"),
	"CR":               replacing("\n", "\r"),
	"no last newline":  func(s string) string { return strings.TrimSuffix(s, "\n") },
	"blank lines":      replacing("\n", "\n \n"),
	"blank lines over": prefixed("\n\n"),
}

func TestTablesAsSaved(t *testing.T) {
	const clean = "order_id,user,at\no-1,Zoë,2026-03-04T05:06:07Z\no-2,Bo,1772600768000\n"
	want := []string{
		`Zoë|o-1|2026-03-04T05:06:07Z|{"order_id":"o-1","user":"Zoë","at":"2026-03-04T05:06:07Z"}`,
		`Bo|o-2|2026-03-04T05:06:08Z|{"order_id":"o-2","user":"Bo","at":"1772600768000"}`,
	}
	layouts := map[string]func(string) string{
		"commas":           prefixed(""),
		"semicolons":       replacing(",", ";"),
		"tabs":             replacing(",", "\t"),
		"bars":             replacing(",", "|"),
		"Excel's hint":     func(s string) string { return "sep=;\n" + replacing(",", ";")(s) },
		"spaces":           replacing(",", ", "),
		"quotes":           func(s string) string { return `"` + strings.TrimSuffix(replacing(",", `","`, "\n", "\"\n\"")(s), `"`) },
		"last delimiter":   replacing("\n", ",\n"),
		"empty rows":       replacing("\n", "\n,,\n"),
		"title":            prefixed("Orders\n"),
		"padded title":     prefixed("Orders,,\nMarch,,\n,,\n"),
		"notes":            prefixed("Orders, March\nExported by,Ann\n\n"),
		"comment":          prefixed("# orders, by day\n"),
		"names":            replacing("order_id,user,at", " Order ID ,USER,At"),
		"header repeated":  replacing("o-2", "order_id,user,at\no-2"),
		"title semicolons": func(s string) string { return "Orders, March\n" + replacing(",", ";")(s) },
	}
	for layout, arrange := range layouts {
		for saving, save := range savings {
			if layout == "Excel's hint" && saving == "blank lines over" {
				continue
			}
			t.Run(layout+"/"+saving, func(t *testing.T) {
				input := save(arrange(clean))
				expect(t, input, "", Options{Key: "user", ID: []string{"order_id"}, Time: "at"}, want...)
				expect(t, input, "orders.CSV", Options{}, want[0][strings.Index(want[0], "{"):], want[1][strings.Index(want[1], "{"):])
			})
		}
	}
}

func TestAListWithCommasIsReadEitherWayWhenAsked(t *testing.T) {
	const list = "name\nSmith,Jo\nDoe,Al\n"
	expect(t, list, "t.csv", Options{Delimiter: '\t'}, `{"name":"Smith,Jo"}`, `{"name":"Doe,Al"}`)
	expect(t, list, "t.csv", Options{HeaderLine: 2}, `{"smith":"Doe","jo":"Al"}`)
}

func TestJSONAsSaved(t *testing.T) {
	const first, second = `{"id":9007199254740993,"user":{"name":"Zo\u00eb"}}`, `{"id":"b","user":{"name":"Bö"}}`
	spread := replacing(`{"`, "{\n  \"", `,"`, ",\n  \"", `":`, `": `, "}", "\n}")
	for layout, input := range map[string]string{
		"lines":         first + "\n" + second + "\n",
		"indented":      "  " + first + " \n\t" + second + "\n",
		"array":         "[" + first + ", " + second + "]\n",
		"array by line": "[" + first + ",\n" + second + "]\n",
		"pretty array":  "[\n" + spread(first) + ",\n" + spread(second) + "\n]\n",
		"pretty values": spread(first) + "\n" + spread(second) + "\n",
	} {
		for saving, save := range savings {
			t.Run(layout+"/"+saving, func(t *testing.T) {
				expect(t, save(input), "", Options{Key: "User.Name", ID: []string{"id"}}, "Zoë|9007199254740993|"+first, "Bö|b|"+second)
			})
		}
	}
}

func TestForms(t *testing.T) {
	long := strings.Repeat("x", 2*sampleBytesMax+1)
	for _, c := range []struct {
		input, name string
		options     Options
		want        []string
	}{
		{"\uFEFFa\r\n\n\xff\x00 \nlast", "log.txt", Options{}, []string{"\uFEFFa\r", "", "\xff\x00 ", "last"}},
		{zipped("a\nb\n"), "", Options{}, []string{"a", "b"}},
		{"\xff\xfea\x00\n\x00", "", Options{}, []string{"a"}},
		{"\xff\xfea\x00\n", "", Options{Encoding: "utf-8"}, []string{"\xff\xfea\x00"}},
		{"a,b\n", "t.csv", Options{Format: Lines}, []string{"a,b"}},
		{"[1,2]\n[3]\n", "t.jsonl", Options{}, []string{"[1,2]", "[3]"}},
		{"[1, 2]", "t.json", Options{}, []string{"1", "2"}},
		{"[]", "t.json", Options{}, nil},
		{"", "t.json", Options{}, nil},
		{"", "t.csv", Options{}, nil},
		{"a,b\n", "t.csv", Options{}, nil},
		{`{"a.b":"x","a":{"c":["y"]},"k":null}`, "", Options{ID: []string{"a.b"}, Key: "a.c.0"}, []string{`y|x|{"a.b":"x","a":{"c":["y"]},"k":null}`}},
		{"a,b\r\n\"x\r\n\"\"y\"\",\",5\" pipe\r\n", "t.csv", Options{}, []string{`{"a":"x\r\n\"y\",","b":"5\" pipe"}`}},
		{"a,b\r\n\"1\n2\r3\r\r\n\r\n\uFEFF4\",x\r\n", "t.csv", Options{}, []string{`{"a":"1\n2\r3\r\r\n\r\n` + "\uFEFF" + `4","b":"x"}`}},
		{"a,b\r\"1\r2\r\n3\n\",x\r", "t.csv", Options{}, []string{`{"a":"1\r2\r\n3\n","b":"x"}`}},
		{"x,\"1\r2\"\ny,3\n", "t.csv", Options{Columns: []string{"a", "b"}}, []string{`{"a":"x","b":"1\r2"}`, `{"a":"y","b":"3"}`}},
		{"x,\"1\n2\"\ry,3\r", "t.csv", Options{Columns: []string{"a", "b"}}, []string{`{"a":"x","b":"1\n2"}`, `{"a":"y","b":"3"}`}},
		{"\"Order\r\nID\",b\r\n1,2\r\n", "t.csv", Options{}, []string{`{"order_id":"1","b":"2"}`}},
		{"a;b\n1,5;2,5\n3,5;4\n", "t.csv", Options{}, []string{`{"a":"1,5","b":"2,5"}`, `{"a":"3,5","b":"4"}`}},
		{"a,b\n x , y \n", "t.csv", Options{ID: []string{"a"}}, []string{`x|{"a":" x ","b":" y "}`}},
		{"a,b\nx,\ny,\n", "t.csv", Options{}, []string{`{"a":"x","b":""}`, `{"a":"y","b":""}`}},
		{"name\nAnn\nBo\n", "t.csv", Options{}, []string{`{"name":"Ann"}`, `{"name":"Bo"}`}},
		{",a\n0,x\n", "t.csv", Options{}, []string{`{"column_1":"0","a":"x"}`}},
		{"First Name\nAnn\n", "t.csv", Options{KeepNames: true, Key: "first_name"}, []string{`Ann|{"First Name":"Ann"}`}},
		{"1,2\n3,4\n", "", Options{Columns: []string{"A", "b"}}, []string{`{"A":"1","b":"2"}`, `{"A":"3","b":"4"}`}},
		{"x,y\n2025,2026\n3,4\n", "", Options{HeaderLine: 2}, []string{`{"2025":"3","2026":"4"}`}},
		{"a;b,c\nd;e,f\n", "", Options{Delimiter: ';'}, []string{`{"a":"d","b,c":"e,f"}`}},
		{encoded(charmap.Windows1252)("a\né€\n"), "t.csv", Options{Encoding: "windows-1252"}, []string{`{"a":"é€"}`}},
	} {
		expect(t, c.input, c.name, c.options, c.want...)
	}
	for name, input := range map[string]string{"t.txt": `"` + long + "\"\n", "t.jsonl": `"` + long + "\"\n", "t.json": `["` + long + `"]`} {
		if got, err := readAll(strings.NewReader(input), name, Options{}); err != nil || !slices.Equal(got, []string{`"` + long + `"`}) {
			t.Errorf("a long row in %s gave %d rows, %v", name, len(got), err)
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		input, name string
		options     Options
		want        []string
	}{
		{"{}\n\n{bad\n", "t.jsonl", Options{}, []string{"line 3", "not valid JSON"}},
		{"{\"a\":1\n{}\n", "t.jsonl", Options{}, []string{"line 1", "ends too soon"}},
		{"{} {}\n", "t.jsonl", Options{}, []string{"line 1", "more follows"}},
		{"[\n{},\n{bad}\n]", "t.json", Options{}, []string{"line 3", "not valid JSON"}},
		{"[\n{},\n{}", "t.json", Options{}, []string{"line 3", "ends in the middle"}},
		{"[\n{\"a\":1},\n\n{\n\"b\":2}]", "t.json", Options{ID: []string{"a"}}, []string{"line 4", `no field "a", only "b"`}},
		{`{"a":1,"a":2}`, "", Options{ID: []string{"a"}}, []string{"2 fields"}},
		{`{"a":{"b":1}}`, "", Options{ID: []string{"a"}}, []string{"--id", "an object"}},
		{`{"a":null}`, "", Options{ID: []string{"a"}}, []string{"--id", "empty"}},
		{"{\"a\":\"\xe9\"}", "t.jsonl", Options{}, []string{"line 1", "--encoding"}},
		{"a,b\nx,\xe9\n", "t.csv", Options{}, []string{"line 2", "--encoding"}},
		{"\xff\xfea\x00\n\x00\x00\xd8x\x00", "t.csv", Options{}, []string{"line 2", "not valid UTF-16"}},
		{"a,b\nw,x\ny\n", "t.csv", Options{}, []string{"line 3", "1 cells"}},
		{"a,b\nx,y,z\n", "t.csv", Options{}, []string{"line 2", "quotes"}},
		{"a,b\nx,\"y\nz,w\n", "t.csv", Options{}, []string{"line 2", "never closed"}},
		{"a,b\nx,\"y\"z\n", "t.csv", Options{}, []string{"line 2", "closing quote"}},
		{"a;b,c\nd;e,f\n", "t.csv", Options{}, []string{"--delimiter"}},
		{"x,1\ny,2\n", "t.csv", Options{}, []string{"line 1", "--columns"}},
		{"o-101,Ann\no-99,Bo\n", "t.csv", Options{}, []string{"line 1", "--columns"}},
		{"Ann,ann@example.com\nBo,bo@example.org\n", "t.csv", Options{}, []string{"line 1", "--columns"}},
		{"Ann,paid\nBo,open\nCy,paid\n", "t.csv", Options{}, []string{"line 1", "--columns"}},
		{"order,,money,\nid,who,net,tax\no-1,Ann,1,2\n", "t.csv", Options{}, []string{"line 2", "--header-line"}},
		{"name\nSmith, Jo\nDoe, Al\n", "t.csv", Options{}, []string{"line 1", "--header-line 2", "--delimiter tab"}},
		{"tags\nred\nred;blue\nblue;green\nred;7\n", "t.csv", Options{}, []string{"line 1", "';'", "--header-line 3"}},
		{"a,A\nx,y\n", "t.csv", Options{}, []string{"both named"}},
		{"a,b\nx,y\n", "", Options{Key: "c"}, []string{`no column "c"`, `"a" "b"`}},
		{"a,b\n1.23457E+11,y\n", "", Options{ID: []string{"a"}}, []string{"line 2", "rounded"}},
		{"a\n", "", Options{HeaderLine: 5}, []string{"--header-line 5"}},
		{"PK\x03\x04", "t.csv", Options{}, []string{"save it as CSV"}},
		{"PK\x03\x04", "t.csv.zip", Options{}, []string{".zip", "unpack"}},
		{"\x28\xb5\x2f\xfd", "t.jsonl.ZST", Options{}, []string{".zst", "unpack"}},
		{zipped("t.csv\x00"), "t.tar.gz", Options{}, []string{".tar", "unpack"}},
		{"PAR1", "t.parquet", Options{}, []string{"export it"}},
		{"PK\x03\x04", "t.xlsx", Options{}, []string{"save it as CSV"}},
		{zipped("a\nb\n")[:20], "", Options{}, []string{"gzip"}},
		{"", "", Options{Format: Lines, Key: "a"}, []string{"--format lines"}},
		{"", "", Options{Format: "xml"}, []string{"unknown --format"}},
	} {
		_, err := readAll(strings.NewReader(c.input), c.name, c.options)
		for _, part := range c.want {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%q gave %v, want a mention of %q", c.input, err, part)
			}
		}
	}
}

func TestLibertiesAreNoted(t *testing.T) {
	for input, want := range map[string]string{
		"id,net\nx,1\ny,2\n":      "",
		"id,net\nx,n/a\ny,2\n":    "",
		"Sales\nid,net\nx,1\n":    "line 2 as the header",
		"Order ID,net\nx,1\n":     `"Order ID" as "order_id"`,
		"id,net\n,EUR\nx,1\n":     "line 2 looks like a row of units",
		"id,net\nx,1\nTotal:,1\n": "line 3 looks like a row of totals",
	} {
		var notes string
		_, err := readAll(strings.NewReader(input), "t.csv", Options{Note: func(text string) { notes += text }})
		if err != nil || !strings.Contains(notes, want) || (want == "" && notes != "") {
			t.Errorf("%q gave the notes %q, %v; want %q", input, notes, err, want)
		}
	}
}

func TestSkipPassesOverABadRow(t *testing.T) {
	for name, input := range map[string]string{"t.jsonl": "{bad\n{\"a\":\"x\",\"b\":\"y\"}\n", "t.csv": "a,b\n\"bad\"row\nx,y\n"} {
		r, err := NewReader(strings.NewReader(input), name, Options{})
		if err != nil {
			t.Fatal(err)
		}
		var rec record.Record
		if err := errors.Join(r.Skip(), r.Next(&rec)); err != nil || string(rec.Value) != `{"a":"x","b":"y"}` {
			t.Errorf("%s gave %q, %v", name, rec.Value, err)
		}
	}
}

// A row that has arrived is given without waiting for the next, as `tail -f` needs.
func TestDoesNotWaitForMoreInput(t *testing.T) {
	for _, format := range []Format{Lines, JSONL} {
		r, err := NewReader(io.MultiReader(strings.NewReader("{}\n"), failingReader{t}), "", Options{Format: format})
		if err != nil {
			t.Fatal(err)
		}
		var rec record.Record
		if err := r.Next(&rec); err != nil || string(rec.Value) != "{}" {
			t.Errorf("%s gave %q, %v", format, rec.Value, err)
		}
	}
}

type failingReader struct{ t *testing.T }

func (f failingReader) Read([]byte) (int, error) {
	f.t.Error("read past the row that was asked for")
	return 0, io.EOF
}

func FuzzQuotedCell(f *testing.F) {
	f.Add("a\r\n\"b\",\r\uFEFF\n", uint8(1))
	f.Fuzz(func(t *testing.T, cell string, choice uint8) {
		quoted, err := jsontext.AppendQuote(nil, cell)
		if err != nil {
			return
		}
		newline := []string{"\n", "\r\n", "\r"}[choice%3]
		input := "a,b" + newline + `"` + strings.ReplaceAll(cell, `"`, `""`) + `",x` + newline
		expect(t, input, "t.csv", Options{Delimiter: ',', HeaderLine: 1, KeepTotals: true}, `{"a":`+string(quoted)+`,"b":"x"}`)
	})
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{"a,b\n1,2\n", "T\n\na;b\n\"x\"\"\";2\r", "sep=|\na|b", `{"a":{"b":1}}` + "\n{}", `[{"a":1},` + "\n2]", "{\n\"a\":1}", "\xff\xfea\x00", zipped("a\n")} {
		f.Add([]byte(seed), uint8(0))
		f.Add([]byte(seed), uint8(7))
	}
	f.Fuzz(func(t *testing.T, input []byte, choice uint8) {
		o := Options{Format: []Format{CSV, JSONL, JSON, TSV}[choice%4]}
		if choice&4 != 0 {
			o.Key, o.Time = "a", "b"
		}
		rows, _ := readAll(bytes.NewReader(input), "", o)
		var check document
		for _, row := range rows {
			if o.Key == "" && (check.finder.Check([]byte(row)) != nil || strings.Contains(row, "\n")) {
				t.Fatalf("%q is not one line of JSON", row)
			}
		}
		lines, err := readAll(bytes.NewReader(input), "", Options{Encoding: "utf-8"})
		if !bytes.HasPrefix(input, []byte("\x1f\x8b")) && (err != nil || strings.Join(lines, "\n") != strings.TrimSuffix(string(input), "\n")) {
			t.Fatalf("lines gave %q, %v", lines, err)
		}
	})
}
