package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/oncelog/oncelog/internal/base/jsonfield"
)

// column is one column of a table.
type column struct {
	name   string
	prefix []byte // `"name":`
	// unnamed columns, which a delimiter at the end of each line makes, appear only where they hold something.
	unnamed bool
}

// tableSource gives each row of a CSV or TSV file as a JSON object of strings.
type tableSource struct {
	rows       splitter
	options    *Options
	columns    []column
	required   int            // cells that a row must have
	index      map[string]int // of the columns that options name
	header     []byte         // the header's cells, joined
	headerLine int64
	object     []byte

	sums           sums
	kind           rowKind // of the current row
	warnedOfTotals bool
}

func newTableSource(t *text, format Format, o *Options) (*tableSource, error) {
	s := &tableSource{options: o, index: map[string]int{}}
	found, err := findLayout(t, format, o)
	if err != nil {
		return nil, err
	}
	s.rows = splitter{text: t, delimiter: found.delimiter, padded: found.padded}
	s.headerLine = found.headerLine
	for t.lines < s.headerLine-1 {
		if _, err := t.readLine(); err != nil {
			return nil, s.noHeader(err)
		}
	}
	names := o.Columns
	if s.headerLine > 0 {
		if err := s.rows.next(); err != nil {
			return nil, s.noHeader(err)
		}
		if s.rows.fault != nil {
			return nil, fmt.Errorf("line %d: %w", s.headerLine, s.rows.fault)
		}
		s.header = bytes.Clone(s.rows.data)
		if names == nil {
			names = s.rows.strings()
		}
	}
	if names == nil {
		return s, nil // The file has no rows.
	}
	if err := s.name(names); err != nil {
		return nil, fmt.Errorf("line %d: %w", max(s.headerLine, 1), err)
	}
	return s, nil
}

func (s *tableSource) noHeader(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("the file ends before --header-line %d", s.headerLine)
	}
	return err
}

// name sets up the columns, and finds those that the options ask for.
func (s *tableSource) name(written []string) error {
	names, taken := make([]string, len(written)), map[string]int{}
	var renamed []string
	for i, text := range written {
		if !utf8.ValidString(text) {
			return errNotUTF8
		}
		c := column{name: strings.TrimSpace(text), unnamed: strings.TrimSpace(text) == ""}
		if c.unnamed {
			c.name = "column_" + strconv.Itoa(i+1)
		} else {
			s.required = i + 1
		}
		if plain := jsonfield.FoldName(c.name); plain != c.name && !s.options.KeepNames && s.options.Columns == nil {
			renamed, c.name = append(renamed, fmt.Sprintf("%q as %q", c.name, plain)), plain
		}
		if first, ok := taken[c.name]; ok {
			return fmt.Errorf("columns %d and %d are both named %q: rename one, or give all the names with --columns and --header-line", first+1, i+1, c.name)
		}
		c.prefix, _ = jsontext.AppendQuote(nil, c.name) // fails only on invalid UTF-8
		c.prefix = append(c.prefix, ':')
		s.columns, names[i], taken[c.name] = append(s.columns, c), c.name, i
	}
	for _, want := range s.options.fields() {
		if s.index[want] = findColumn(names, want); s.index[want] < 0 {
			return fmt.Errorf("there is no column %q, only %.40q; if this line is not the header, give --header-line or --delimiter", want, names[:min(len(names), 30)])
		}
	}
	if len(renamed) > 0 {
		s.options.notef("storing column names in lower case with _ for spaces (%s); --keep-names keeps them", renamed[0])
	}
	return nil
}

func (o *Options) fields() []string {
	return slices.DeleteFunc(slices.Concat([]string{o.Key}, o.ID, []string{o.Time}), func(name string) bool { return name == "" })
}

func findColumn(names []string, want string) int {
	if i := slices.Index(names, want); i >= 0 {
		return i
	}
	want = jsonfield.FoldName(want)
	return slices.IndexFunc(names, func(name string) bool { return jsonfield.FoldName(name) == want })
}

func (s *tableSource) next() error {
	for {
		if err := s.rows.next(); err != nil {
			return err
		}
		switch {
		case s.rows.fault != nil:
			return nil
		case isBlank(s.rows.data):
		case s.required > 1 && s.rows.cells() == len(s.columns) && bytes.Equal(s.rows.data, s.header):
			s.options.notef("passing over line %d, which repeats the header", s.rows.line)
		case s.options.KeepTotals:
			return nil
		default:
			if s.kind = s.sums.classify(&s.rows); s.kind != totalsRow {
				return nil
			}
			s.options.notef("line %d looks like a row of totals and holds the sums of the rows above, so it is passed over; --keep-totals stores it", s.rows.line)
		}
	}
}

func (s *tableSource) line() int64 { return s.rows.line }

func (s *tableSource) value() ([]byte, error) {
	row := &s.rows
	if row.fault != nil {
		return nil, row.fault
	}
	if s.kind == doubtfulRow {
		return nil, errMayBeTotals
	}
	cells := row.cells()
	for cells > len(s.columns) && isBlank(row.cell(cells-1)) {
		cells--
	}
	if cells < s.required || cells > len(s.columns) {
		return nil, s.ragged(cells)
	}
	object := append(s.object[:0], '{')
	for i := range cells {
		c, cell := &s.columns[i], row.cell(i)
		if c.unnamed && len(cell) == 0 {
			continue
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		var err error
		if object, err = jsontext.AppendQuote(append(object, c.prefix...), cell); err != nil {
			return nil, errNotUTF8
		}
	}
	s.object = append(object, '}')
	if !s.warnedOfTotals && s.kind == labelledRow {
		s.warnedOfTotals = true
		s.options.notef("warning: line %d is labelled like a row of totals, but holds no sums and counts as a record", row.line)
	}
	return s.object, nil
}

func (s *tableSource) ragged(cells int) error {
	names := fmt.Sprintf("the header on line %d", s.headerLine)
	if s.options.Columns != nil {
		names = "--columns"
	}
	cure := "add the missing cells or remove the row"
	if cells > s.required {
		cure = fmt.Sprintf("put quotes around a cell that holds %q", s.rows.delimiter)
	}
	return fmt.Errorf("the row has %d cells and %s has %d: %s, or set --delimiter or --header-line", cells, names, s.required, cure)
}

// field drops stray spaces around a cell, which would otherwise make another key or ID.
func (s *tableSource) field(name string) ([]byte, error) {
	if i := s.index[name]; i < s.rows.cells() && !isBlank(s.rows.cell(i)) {
		return bytes.TrimSpace(s.rows.cell(i)), nil
	}
	return nil, nil
}
