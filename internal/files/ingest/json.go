package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/oncelog/oncelog/internal/base/jsonfield"
	"github.com/oncelog/oncelog/internal/base/settings"
)

// newJSONSource tells JSON Lines from an array, or from values that span lines, by the first line.
func newJSONSource(t *text, format Format) source {
	var finder jsonfield.Finder
	firstLine := func(b []byte) (line, rest []byte, ended bool) {
		return bytes.Cut(bytes.TrimLeft(b, " \t\r\n"), []byte{t.newline})
	}
	isArray := t.firstCharacter() == '['
	ahead, whole := t.peekUntil(func(b []byte) bool {
		line, rest, ended := firstLine(b)
		return ended && (!isBlank(rest) || (!isArray && finder.Check(line) == nil))
	})
	line, rest, ended := firstLine(ahead)
	complete := finder.Check(line) == nil
	second, _, _ := firstLine(rest)

	var spans bool
	switch {
	case isArray && complete:
		holdsObjects := bytes.ContainsAny(bytes.TrimSpace(line[1:])[:1], "{]")
		spans = isBlank(rest) && (holdsObjects || format == JSON)
	case isArray:
		spans = true
	case ended || whole:
		// A broken first line among good ones is a bad row, not the start of a long value.
		spans = !complete && bytes.HasPrefix(line, []byte{'{'}) && !bytes.HasPrefix(second, []byte{'{'}) && len(second) > 0
	}
	if !spans {
		return &jsonLines{text: t, unchecked: format == Records}
	}
	s := &jsonValues{inArray: isArray, input: meter{text: t}}
	s.decoder = jsontext.NewDecoder(&s.input, lenientJSON...)
	return s
}

var lenientJSON = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// document is a row that is one JSON value.
type document struct {
	row    []byte
	finder jsonfield.Finder
}

func (d *document) field(path string) ([]byte, error) {
	text, err := d.finder.Text(d.row, path)
	if len(text) == 0 {
		return nil, err
	}
	return text, err
}

// jsonLines gives each line that is not blank, without the white space around it.
type jsonLines struct {
	document
	text      *text
	unchecked bool // the caller parses each line itself
}

func (s *jsonLines) next() error {
	for {
		line, err := s.text.readLine()
		if s.row = bytes.TrimSpace(line); err != nil || len(s.row) > 0 {
			return err
		}
	}
}

func (s *jsonLines) line() int64 { return s.text.lines }

func (s *jsonLines) value() ([]byte, error) {
	if !utf8.Valid(s.row) {
		return nil, errNotUTF8
	}
	if s.unchecked {
		return s.row, nil
	}
	if err := s.finder.Check(s.row); err != nil {
		return nil, fmt.Errorf("%w (--format lines stores any text)", err)
	}
	return s.row, nil
}

// jsonValues gives the elements of an array, or values that follow one another, each on one line.
type jsonValues struct {
	document
	input   meter
	decoder *jsontext.Decoder
	inArray bool
	start   int64
}

func (s *jsonValues) next() error {
	d := s.decoder
	s.input.sinceRow = 0
	for s.inArray && (d.StackDepth() == 0 || d.PeekKind() == ']') {
		if kind := d.PeekKind(); d.StackDepth() == 0 && kind != '[' && kind != jsontext.KindInvalid {
			return fmt.Errorf("line %d: more follows the end of the JSON array", s.lineAt(d.InputOffset()))
		}
		if _, err := d.ReadToken(); err != nil {
			return s.explain(err)
		}
	}
	value, err := d.ReadValue()
	if err != nil {
		return s.explain(err)
	}
	s.start = s.input.lineAfter(value, d.UnreadBuffer())
	s.row, err = jsontext.AppendFormat(s.row[:0], value, compactJSON...)
	return err
}

var compactJSON = append([]jsontext.Options{jsontext.PreserveRawStrings(true)}, lenientJSON...)

func (s *jsonValues) explain(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case s.input.err != nil:
		return fmt.Errorf("line %d: %w", s.lineAt(s.decoder.InputOffset()), s.input.err)
	case !ok:
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("line %d: the file ends in the middle of its JSON", s.input.newlines+1)
	}
	return fmt.Errorf("line %d: not valid JSON: %w", s.lineAt(syntax.ByteOffset), syntax.Err)
}

// lineAt returns the line of an offset that the decoder has not passed.
func (s *jsonValues) lineAt(offset int64) int64 {
	unread := s.decoder.UnreadBuffer()
	after := unread[min(max(offset-s.decoder.InputOffset(), 0), int64(len(unread))):]
	return s.input.lineAfter(bytes.TrimLeft(after, " \t\r\n"), nil)
}

func (s *jsonValues) line() int64 { return s.start }

func (s *jsonValues) value() ([]byte, error) {
	if !utf8.Valid(s.row) {
		return nil, errNotUTF8
	}
	return s.row, nil
}

// meter counts the lines that a JSON decoder reads, and bounds what it reads for one row.
type meter struct {
	text     *text
	newlines int64
	sinceRow int
	err      error
}

// meterReadBytes keeps the decoder's unread input, which is searched for each row, short.
const meterReadBytes = 4 << 10

func (m *meter) Read(p []byte) (int, error) {
	if m.sinceRow > m.text.rowBytesMax {
		m.err = fmt.Errorf("a JSON value is longer than %s, the most that a record can hold", settings.FormatSize(int64(m.text.rowBytesMax)))
		return 0, m.err
	}
	n, err := m.text.Read(p[:min(len(p), max(meterReadBytes, m.sinceRow))])
	m.sinceRow += n
	m.newlines += m.count(p[:n])
	if err != nil && err != io.EOF { //nolint:errorlint // A reader gives io.EOF itself.
		m.err = err
	}
	return n, err
}

// lineAfter returns the line on which value starts, given that it and rest are the last bytes read.
func (m *meter) lineAfter(value, rest []byte) int64 {
	return 1 + m.newlines - m.count(value) - m.count(rest)
}

func (m *meter) count(b []byte) int64 { return int64(bytes.Count(b, []byte{m.text.newline})) }
