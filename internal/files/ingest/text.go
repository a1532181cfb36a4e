package ingest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"

	"github.com/oncelog/oncelog/internal/base/settings"
)

const (
	// rowBytesMax bounds a line, a row or a JSON value. No topic takes a larger record.
	rowBytesMax = settings.MessageBytesMax
	// sampleBytesMax bounds how far ahead a Reader looks to learn a file's layout.
	sampleBytesMax = 256 << 10
)

var (
	byteOrderMark = []byte("\uFEFF")
	errWorkbook   = errors.New("this is a spreadsheet workbook or a zip archive, not text: save it as CSV, or unzip it")
	errNotUTF8    = errors.New("the text is not UTF-8: name its encoding, as in --encoding windows-1252")
	errNotText    = errors.New("this is not text, since its first line has zero bytes: if it is UTF-16 or UTF-32, name that, as in --encoding utf-16le or --encoding utf-32")
)

// text is the input, unzipped and in UTF-8.
type text struct {
	*bufio.Reader
	exact       bool   // lines keep their carriage returns
	decoded     string // the encoding that was converted, if any
	newline     byte
	lines       int64 // read so far
	long        []byte
	rowBytesMax int
	// What readLine took off the last line: a byte-order mark in front, and carriage returns behind.
	marked  bool
	returns int
}

func openText(input io.Reader, exact bool, o *Options) (*text, error) {
	t := &text{exact: exact, newline: '\n', rowBytesMax: rowBytesMax}
	t.readFrom(input)
	if bytes.HasPrefix(t.start(), []byte("\x1f\x8b\x08")) {
		unzipped, err := gzip.NewReader(t.Reader)
		if err != nil {
			return nil, damagedGzip(err)
		}
		t.readFrom(gzipErrors{unzipped})
	}
	if !exact && bytes.HasPrefix(t.start(), []byte("PK\x03\x04")) {
		return nil, errWorkbook
	}

	if err := t.decode(o); err != nil {
		return nil, err
	}
	if (!exact || t.decoded != "") && bytes.IndexByte(t.firstLine(), 0) >= 0 {
		return nil, errNotText
	}
	if !exact {
		for bytes.HasPrefix(t.start(), byteOrderMark) {
			_, _ = t.Discard(len(byteOrderMark))
		}
		t.findNewline()
	}
	return t, nil
}

// decode converts from the encoding of a byte-order mark, or else from the one that the options name.
func (t *text) decode(o *Options) error {
	name := strings.ToLower(o.Encoding)
	from, _ := namedEncoding(name) // Check has passed it.
	// BOMOverride does not say which mark it saw, but it changes the start only if there is one.
	start := t.start()
	unmarked, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), start)
	var decoder transform.Transformer
	switch {
	case bytes.HasPrefix(start, byteOrderMark), t.exact && name != "" && from == nil:
		return nil
	case utf32Encodings[name] != nil: // BOMOverride would take its mark for UTF-16's.
		decoder, t.decoded = from.NewDecoder(), o.Encoding
	case !bytes.Equal(unmarked, start):
		decoder, t.decoded = unicode.BOMOverride(transform.Nop), "UTF-16"
		if t.exact && name == "" {
			o.notef("converting from UTF-16; --encoding utf-8 keeps the bytes as they are")
		}
	case name == "utf-16" && len(start) > 0:
		return errors.New("the file has no byte-order mark: give --encoding utf-16le or utf-16be")
	case from != nil:
		decoder, t.decoded = from.NewDecoder(), o.Encoding
	default:
		return nil
	}
	t.readFrom(transform.NewReader(t.Reader, decoder))
	return nil
}

func (t *text) readFrom(r io.Reader) {
	t.Reader = bufio.NewReaderSize(&stickyErrors{Reader: r}, sampleBytesMax)
}

// utf32Encodings are those that htmlindex lacks.
var utf32Encodings = map[string]encoding.Encoding{
	"utf-32":   utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	"utf-32be": utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	"utf-32le": utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
}

// namedEncoding returns nil for UTF-8, which needs no converting.
func namedEncoding(name string) (encoding.Encoding, error) {
	if name == "" {
		return nil, nil
	}
	if e := utf32Encodings[strings.ToLower(name)]; e != nil {
		return e, nil
	}
	e, err := htmlindex.Get(name)
	if err != nil {
		return nil, fmt.Errorf("unknown --encoding %q: give a name such as utf-8, utf-16le, windows-1252 or shift_jis", name)
	}
	if e == unicode.UTF8 {
		return nil, nil
	}
	return e, nil
}

// peekUntil returns the input ahead, once enough accepts it or there can be no more.
// It waits for no more than that, since the input may be a pipe that is written slowly.
func (t *text) peekUntil(enough func([]byte) bool) (ahead []byte, whole bool) {
	for {
		ahead, _ = t.Peek(t.Buffered())
		if enough(ahead) || len(ahead) == sampleBytesMax {
			return ahead, false
		}
		if ahead, err := t.Peek(len(ahead) + 1); err != nil {
			return ahead, true // A later read gives the error again.
		}
	}
}

// start returns enough of the input to recognise its kind.
func (t *text) start() []byte {
	ahead, _ := t.peekUntil(func(b []byte) bool {
		return len(b) >= 4 || (bytes.HasSuffix(b, []byte{'\n'}) && bytes.IndexByte(b, 0) < 0)
	})
	return ahead
}

// firstCharacter returns the first byte that is not white space, or zero.
func (t *text) firstCharacter() byte {
	ahead, _ := t.peekUntil(func(b []byte) bool { return !isBlank(b) })
	if ahead = bytes.TrimSpace(ahead); len(ahead) > 0 {
		return ahead[0]
	}
	return 0
}

// firstLine returns the first line that is not blank, or as much of it as a sample holds.
func (t *text) firstLine() []byte {
	const space = " \t\r\n"
	ahead, _ := t.peekUntil(func(b []byte) bool { return bytes.ContainsAny(bytes.TrimLeft(b, space), "\r\n") })
	ahead = bytes.TrimLeft(ahead, space)
	if end := bytes.IndexAny(ahead, "\r\n"); end >= 0 {
		return ahead[:end]
	}
	return ahead
}

// quotedCells matches the start of a table's first row, up to the end of its last quoted cell.
var quotedCells = regexp.MustCompile(`^(?:(?:[^"\r\n]*[,;\t|] *)?"(?:[^"]|"")*")*`)

// openCell matches the rest of that row, if it ends within a quoted cell.
var openCell = regexp.MustCompile(`^(?:[^"\r\n]*[,;\t|] *)?"[^"]*$`)

// findNewline notices lines that end in a lone carriage return, as Excel for Mac wrote them.
func (t *text) findNewline() {
	afterReturns := func(b []byte) []byte {
		b = b[len(quotedCells.Find(b)):] // A line break in one says nothing of the file's.
		if openCell.Match(b) {
			return nil
		}
		if i := bytes.IndexAny(b, "\r\n"); i >= 0 {
			return bytes.TrimLeft(b[i:], "\r")
		}
		return nil
	}
	ahead, _ := t.peekUntil(func(b []byte) bool { return len(afterReturns(b)) > 0 })
	if rest := afterReturns(ahead); len(rest) > 0 && rest[0] != '\n' {
		t.newline = '\r'
	}
}

// readLine returns the next line without its ending. It is valid until the next call.
func (t *text) readLine() ([]byte, error) {
	line, err := t.ReadSlice(t.newline)
	if errors.Is(err, bufio.ErrBufferFull) {
		for t.long = append(t.long[:0], line...); errors.Is(err, bufio.ErrBufferFull); t.long = append(t.long, line...) {
			if len(t.long) > t.rowBytesMax {
				return nil, fmt.Errorf("line %d is longer than %s, the most that a record can hold", t.lines+1, settings.FormatSize(int64(t.rowBytesMax)))
			}
			line, err = t.ReadSlice(t.newline)
		}
		line = t.long
	}
	switch {
	case err == nil:
		line = line[:len(line)-1]
	case err != io.EOF: //nolint:errorlint // A reader gives io.EOF itself.
		return nil, fmt.Errorf("line %d: %w", t.lines+1, err)
	case len(line) == 0:
		return nil, io.EOF
	case !t.exact:
		line = bytes.TrimSuffix(line, []byte{0x1a}) // the end-of-file mark of DOS
	}
	t.lines++
	if !t.exact {
		trimmed := bytes.TrimRight(line, "\r")
		t.returns = len(line) - len(trimmed)
		// Files that were joined keep a byte-order mark in the middle.
		line, t.marked = bytes.CutPrefix(trimmed, byteOrderMark)
	}
	return line, nil
}

// readOn is readLine for a cell that goes on in the next line. It appends to the cell all that
// lies between the two lines as readLine gives them.
func (t *text) readOn(cell []byte) (_, line []byte, err error) {
	for range t.returns {
		cell = append(cell, '\r')
	}
	cell = append(cell, t.newline)
	if line, err = t.readLine(); t.marked {
		cell = append(cell, byteOrderMark...)
	}
	return cell, line, err
}

// checkDecoded refuses a row in which the decoder met bytes that its encoding does not have.
func (t *text) checkDecoded(row []byte) error {
	if t.decoded != "" && bytes.ContainsRune(row, utf8.RuneError) {
		return fmt.Errorf("the text is not valid %s: name its encoding with --encoding", t.decoded)
	}
	return nil
}

func isBlank(b []byte) bool { return len(bytes.TrimSpace(b)) == 0 }

// stickyErrors repeats a reader's first error, which bufio gives only once, even to Peek.
type stickyErrors struct {
	io.Reader
	err error
}

func (s *stickyErrors) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.Reader.Read(p)
	}
	return n, s.err
}

type gzipErrors struct{ *gzip.Reader }

func (g gzipErrors) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // A reader gives io.EOF itself.
		err = damagedGzip(err)
	}
	return n, err
}

func damagedGzip(err error) error {
	return errors.New("the gzip data is damaged or cut short: " + err.Error())
}
