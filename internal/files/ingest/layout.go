package ingest

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// sampleLines is how many lines are looked at to find a table's layout.
const sampleLines = 100

// layout is one way to read a table.
type layout struct {
	delimiter  byte
	padded     bool
	headerLine int64 // zero if there is none

	rows     []sampleRow // without the blank ones
	header   int         // index in rows
	agreeing int         // rows as wide as the header, if that has several cells
	dataLike bool        // the header looks like the rows below it
	hasAll   bool        // the header has every field that the options name
}

type sampleRow struct {
	line       int64
	cells      []string
	filled     int // cells that are not blank
	afterBlank bool
	malformed  bool
}

// excelHint is the first line with which Excel is told a file's delimiter.
var excelHint = regexp.MustCompile(`^"?(?i:sep)=([^"\r\n])"?[\r\n]`)

// findLayout works out the delimiter and the header's line, where the options do not give them.
func findLayout(t *text, format Format, o *Options) (*layout, error) {
	if o.Delimiter != 0 && (o.HeaderLine != 0 || o.Columns != nil) {
		return &layout{delimiter: o.Delimiter, headerLine: o.HeaderLine}, nil
	}
	newline := []byte{t.newline}
	sample, whole := t.peekUntil(func(b []byte) bool { return bytes.Count(b, newline) >= sampleLines+int(o.HeaderLine) })
	if end := bytes.LastIndex(sample, newline); !whole && end >= 0 {
		sample = sample[:end]
	}
	delimiters := []byte(",;\t|")
	if format == TSV {
		delimiters = []byte("\t,;|")
	}
	var passed int64
	if hint := excelHint.FindSubmatch(sample); hint != nil && len(hint[1]) == 1 {
		delimiters, passed = hint[1], 1
	}
	if o.Delimiter != 0 {
		delimiters = []byte{o.Delimiter}
	}

	var layouts []*layout
	for _, delimiter := range delimiters {
		l := tryLayout(sample, t.newline, delimiter, true, passed, o)
		if exact := tryLayout(sample, t.newline, delimiter, false, passed, o); !exact.looksPadded() {
			l = exact
		}
		layouts = append(layouts, l)
	}
	slices.SortStableFunc(layouts, func(a, b *layout) int { return b.compare(a) })
	best := layouts[0]
	if len(layouts) > 1 && best.agreeing > 0 && best.compare(layouts[1]) == 0 && best.delimiter != '\t' {
		return nil, fmt.Errorf("both %q and %q could separate the cells: say which with --delimiter", best.delimiter, layouts[1].delimiter)
	}
	switch {
	case o.HeaderLine != 0 || o.Columns != nil:
		best.headerLine = o.HeaderLine
		for best.headerLine == 0 && t.lines < passed {
			_, _ = t.readLine() // The sample shows that it is there.
		}
	case len(best.rows) == 0 && (!whole || len(bytes.Trim(sample, " \t\r\n,;|")) > 0 && passed == 0):
		return nil, fmt.Errorf("no header was found in the first %d lines: look for a quote that is never closed, or give --header-line", sampleLines)
	case best.dataLike:
		return nil, fmt.Errorf("line %d looks like data, not like the columns' names: name them with --columns A,B,C, or say where they are with --header-line N", best.headerLine)
	case best.mayBeHeadings(o):
		return nil, fmt.Errorf("line %d leaves columns unnamed, and the names may be on line %d: say which line has them with --header-line", best.headerLine, best.rows[best.header+1].line)
	case best.mayBeOneColumn(o):
		return nil, fmt.Errorf("line %d could be a title, or the name of one column whose text has %q in it: give --header-line %d for a title, or --delimiter tab for one column",
			best.rows[0].line, best.delimiter, best.headerLine)
	case best.header > 0:
		o.notef("taking line %d as the header and passing over what is above it; --header-line changes that", best.headerLine)
	}
	if line := best.unitsLine(); line > 0 {
		o.notef("warning: line %d looks like a row of units, but counts as a record; --skip 1 passes over it", line)
	}
	return best, nil
}

func tryLayout(sample []byte, newline, delimiter byte, padded bool, passed int64, o *Options) *layout {
	l := &layout{delimiter: delimiter, padded: padded}
	rows := splitter{text: &text{Reader: bufio.NewReader(bytes.NewReader(sample)), newline: newline, rowBytesMax: rowBytesMax}, delimiter: delimiter, padded: padded}
	for rows.text.lines < max(passed, o.HeaderLine-1) {
		if _, err := rows.text.readLine(); err != nil {
			break
		}
	}
	for afterBlank := false; len(l.rows) < sampleLines && rows.next() == nil; {
		row := sampleRow{line: rows.line, cells: rows.strings(), afterBlank: afterBlank, malformed: rows.fault != nil}
		for _, cell := range row.cells {
			if strings.TrimSpace(cell) != "" {
				row.filled++
			}
		}
		if afterBlank = row.filled == 0; !afterBlank {
			l.rows = append(l.rows, row)
		}
	}
	if len(l.rows) == 0 {
		return l
	}
	if o.HeaderLine == 0 && o.Columns == nil {
		l.header = l.findHeader(o.fields())
	}
	header := l.rows[l.header]
	l.headerLine, l.hasAll = header.line, header.has(o.fields())
	for _, row := range l.rows[l.header:] {
		if len(header.cells) > 1 && row.fits(header) {
			l.agreeing++
		}
	}
	if o.Columns == nil && (!l.hasAll || !o.needsFields()) {
		l.dataLike = l.resemblesNext(l.header) || (l.headerHasValues() && !l.mayBeOneColumn(o))
	}
	return l
}

// compare ranks layouts by how well they explain the sample.
func (l *layout) compare(other *layout) int {
	rank := func(good bool) int {
		if good {
			return 1
		}
		return 0
	}
	return cmp.Or(
		cmp.Compare(rank(l.hasAll), rank(other.hasAll)),
		cmp.Compare(l.agreeing, other.agreeing),
		cmp.Compare(rank(!l.dataLike), rank(!other.dataLike)))
}

// findHeader returns the first row that is not part of a title.
func (l *layout) findHeader(fields []string) int {
	if len(fields) > 0 {
		if i := slices.IndexFunc(l.rows, func(r sampleRow) bool { return r.has(fields) && !r.isTitle(l.width()) }); i >= 0 {
			return i
		}
	}
	width := l.width()
	first := max(0, slices.IndexFunc(l.rows, func(r sampleRow) bool { return !r.isTitle(width) }))
	// Notes such as "Exported by,Ann" are told from a header by the blank row and the fuller row after them.
	fullest := 0
	for i := first; i < len(l.rows)-1; i++ {
		row := l.rows[i]
		if i > first && row.afterBlank && row.filled > fullest && !l.resemblesNext(i) {
			return i
		}
		if fullest = max(fullest, row.filled); fullest >= width {
			break
		}
	}
	return first
}

// width returns the commonest number of cells in a row, without columns at the end that are always blank.
func (l *layout) width() int {
	counts, commonest, used := map[int]int{}, 0, 0
	for _, row := range l.rows {
		if counts[len(row.cells)]++; counts[len(row.cells)] >= counts[commonest] {
			commonest = len(row.cells)
		}
		used = max(used, row.used())
	}
	return min(commonest, used)
}

// looksPadded reports whether a space follows each delimiter of the header and of the row below it.
func (l *layout) looksPadded() bool {
	if len(l.rows) == 0 || len(l.rows[l.header].cells) < 2 {
		return false
	}
	for _, row := range l.rows[l.header:min(l.header+2, len(l.rows))] {
		if len(row.cells) < 2 || !strings.HasPrefix(row.cells[1], " ") {
			return false
		}
	}
	return !slices.ContainsFunc(l.rows[l.header].cells[1:], func(cell string) bool { return cell != "" && cell[0] != ' ' })
}

// figures matches numbers, dates and times.
var figures = regexp.MustCompile(`^\s*[-+]?\d[-+\d.,:/ TZ]*$`)

// resemblesNext reports whether a row has figures where the one below it does, or is the last and has any.
func (l *layout) resemblesNext(i int) bool {
	below := l.rows[min(i+1, len(l.rows)-1)].cells
	for column, cell := range l.rows[i].cells {
		if column < len(below) && figures.MatchString(cell) && figures.MatchString(below[column]) {
			return true
		}
	}
	return false
}

var (
	digitRuns = regexp.MustCompile(`\d+`)
	// addresses matches mail addresses and URLs.
	addresses = regexp.MustCompile(`^\s*(\S+@\S+\.\S+|\w+://\S+)\s*$`)
)

// headerHasValues reports whether a cell of the header is like the values in its column: an address over an
// address, a code such as o-101 over o-102, or a text that is also in two rows below, or in half of them.
func (l *layout) headerHasValues() bool {
	header := l.rows[l.header]
	below := slices.DeleteFunc(slices.Clone(l.rows[l.header+1:]), func(r sampleRow) bool {
		return !r.fits(header) || slices.Equal(r.cells, header.cells)
	})
	for column, name := range header.cells[:header.used()] {
		if len(below) == 0 || strings.TrimSpace(name) == "" {
			continue
		}
		first, code := below[0].cells[column], digitRuns.ReplaceAllString(name, "0")
		if addresses.MatchString(name) && addresses.MatchString(first) {
			return true
		}
		if digitRuns.MatchString(name) && code == digitRuns.ReplaceAllString(first, "0") {
			return true
		}
		repeats := 0
		for _, row := range below {
			if row.cells[column] == name {
				repeats++
			}
		}
		if repeats >= 2 || 2*repeats >= len(below) {
			return true
		}
	}
	return false
}

// mayBeHeadings reports whether the header could be headings over groups of columns, with the names below it.
func (l *layout) mayBeHeadings(o *Options) bool {
	if l.header+1 >= len(l.rows) || (l.hasAll && o.needsFields()) {
		return false
	}
	header, below := l.rows[l.header], l.rows[l.header+1]
	unnamed := below.filled - header.filled
	if strings.TrimSpace(header.cells[0]) == "" {
		unnamed-- // A first column of row numbers or labels often has no name.
	}
	return unnamed > 0 && len(header.cells) >= below.used() && !slices.ContainsFunc(below.cells, figures.MatchString)
}

// mayBeOneColumn reports whether what seems a title over a table reads as well as a list, some of whose lines have the delimiter in them.
func (l *layout) mayBeOneColumn(o *Options) bool {
	if l.header == 0 || o.Delimiter != 0 || l.delimiter == '\t' || (l.hasAll && o.needsFields()) {
		return false
	}
	first, header, below := l.rows[0], l.rows[l.header], l.rows[l.header+1:]
	if len(first.cells) > 1 || strings.HasPrefix(first.cells[0], "#") || header.afterBlank {
		return false
	}
	// A name over a column of figures shows a real header.
	for column := range header.cells {
		figured, worded := false, false
		for _, row := range below {
			if column < len(row.cells) && strings.TrimSpace(row.cells[column]) != "" {
				isFigure := figures.MatchString(row.cells[column])
				figured, worded = figured || isFigure, worded || !isFigure
			}
		}
		if figured && !worded {
			return false
		}
	}
	return true
}

// unitsLine returns the line below the header if it has no figures where the next has, and gaps or brackets.
func (l *layout) unitsLine() int64 {
	if l.headerLine == 0 || l.header+2 >= len(l.rows) {
		return 0
	}
	row, below := l.rows[l.header+1], l.rows[l.header+2]
	bracketed := slices.ContainsFunc(row.cells, func(cell string) bool { return strings.HasPrefix(cell, "(") || strings.HasPrefix(cell, "[") })
	if slices.ContainsFunc(row.cells, figures.MatchString) || (row.filled >= below.filled && !bracketed) {
		return 0
	}
	for i, cell := range row.cells[:min(len(row.cells), len(below.cells))] {
		if cell != "" && figures.MatchString(below.cells[i]) {
			return row.line
		}
	}
	return 0
}

func (r sampleRow) isTitle(width int) bool {
	comment := strings.HasPrefix(r.cells[0], "#") && len(r.cells) < width
	unnamedIndex := width == 2 && strings.TrimSpace(r.cells[0]) == ""
	return comment || (r.filled == 1 && width > 1 && !unnamedIndex)
}

func (r sampleRow) has(fields []string) bool {
	return !slices.ContainsFunc(fields, func(name string) bool { return findColumn(r.cells, name) < 0 })
}

// used returns the number of cells up to the last that is not blank.
func (r sampleRow) used() int {
	n := len(r.cells)
	for n > 0 && strings.TrimSpace(r.cells[n-1]) == "" {
		n--
	}
	return n
}

func (r sampleRow) fits(header sampleRow) bool {
	return !r.malformed && len(r.cells) >= header.used() && r.used() <= len(header.cells)
}
