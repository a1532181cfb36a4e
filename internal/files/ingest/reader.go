package ingest

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Format names a kind of input.
type Format string

// The formats. Auto goes by the file's name. If that says nothing it means Lines, unless
// an option needs fields; then the first character tells JSON from CSV.
const (
	Auto  Format = ""
	Lines Format = "lines"
	JSONL Format = "jsonl"
	JSON  Format = "json"
	CSV   Format = "csv"
	TSV   Format = "tsv"
	// Records is whole records, as recordjson writes them.
	Records Format = "records"
)

var formatOfExtension = map[string]Format{
	".jsonl": JSONL, ".ndjson": JSONL, ".json": JSON, ".csv": CSV, ".tsv": TSV, ".tab": TSV,
}

const (
	cureSave   = "save it as CSV"
	cureExport = "export it as CSV or JSON Lines"
	cureUnpack = "unpack it first, since only gzip is read directly"
)

// cureOfExtension lists the kinds of file that would otherwise be cut up at their line feeds and stored as rubbish.
var cureOfExtension = map[string]string{
	".xlsx": cureSave, ".xlsm": cureSave, ".xlsb": cureSave, ".xls": cureSave, ".ods": cureSave, ".numbers": cureSave,
	".parquet": cureExport, ".avro": cureExport, ".orc": cureExport, ".arrow": cureExport, ".feather": cureExport, ".sqlite": cureExport,
	".zip": cureUnpack, ".7z": cureUnpack, ".rar": cureUnpack, ".tar": cureUnpack, ".tgz": cureUnpack,
	".zst": cureUnpack, ".bz2": cureUnpack, ".xz": cureUnpack, ".lz4": cureUnpack,
}

// Options say how to read. Errors call each by the name of its command-line flag.
type Options struct {
	Format Format
	// Key and Time name the column or JSON field that gives each, if any.
	Key, Time string
	// ID names those that together give the ID.
	ID []string
	// Encoding is a name such as windows-1252. Empty means UTF-8. A byte-order mark of UTF-8 or UTF-16 overrides it.
	Encoding string

	// Delimiter separates cells. Zero means whichever of , ; tab and | fits.
	Delimiter byte
	// HeaderLine is the line, from 1, that names the columns. Zero means the first that could.
	HeaderLine int64
	// Columns names the columns of a table with no header, or replaces the names on HeaderLine.
	Columns []string
	// KeepNames stores columns' names as written, not as jsonfield.FoldName has them.
	KeepNames bool
	// KeepTotals stores rows of totals like any others.
	KeepTotals bool

	// TimeFormat is dmy, mdy, ymd, unix, unix-ms, unix-us, unix-ns, excel, or a strftime pattern.
	TimeFormat string
	// Zone is the zone of times that name none. If it is nil they are refused.
	Zone *time.Location

	// Note, if set, is told of each liberty taken with the input, such as passing over a title.
	Note func(text string)
}

// Check reports options that are wrong whatever the input.
func (o *Options) Check() error {
	switch o.Format {
	case Auto, JSONL, JSON, CSV, TSV:
	case Lines:
		if o.needsFields() {
			return errors.New("--key, --id and --time name fields, which --format lines does not have: use --format jsonl or csv")
		}
	case Records:
		if o.needsFields() {
			return errors.New("--format records takes each record's key, ID and time as they are: leave out --key, --id and --time")
		}
	default:
		return fmt.Errorf("unknown --format %q: give lines, jsonl, json, csv, tsv or records", o.Format)
	}
	if o.Time == "" && (o.TimeFormat != "" || o.Zone != nil) {
		return errors.New("--time-format and --timezone need --time FIELD")
	}
	if len(o.ID) > eventid.PartsMax {
		return fmt.Errorf("--id may be given at most %d times", eventid.PartsMax)
	}
	if o.HeaderLine < 0 {
		return errors.New("--header-line counts from 1")
	}
	if _, err := namedEncoding(o.Encoding); err != nil {
		return err
	}
	_, err := newTimeParser(o.TimeFormat, o.Zone)
	return err
}

func (o *Options) needsFields() bool { return o.Key != "" || len(o.ID) > 0 || o.Time != "" }

func (o *Options) describesTable() bool {
	return o.Delimiter != 0 || o.HeaderLine != 0 || o.Columns != nil || o.KeepNames || o.KeepTotals
}

func (o *Options) notef(format string, args ...any) {
	if o.Note != nil {
		o.Note(fmt.Sprintf(format, args...))
	}
}

// source is one format's view of the input. Bytes are valid until the next call of next.
type source interface {
	// next moves to the following row, or returns io.EOF. It checks only what it needs
	// to find the row's end, so that a bad row can be skipped.
	next() error
	// line is where the row starts, counting from 1.
	line() int64
	// value checks the row and returns it as a record's value.
	value() ([]byte, error)
	// field returns a field of a row whose value was good, or nil if it is null or empty.
	field(name string) ([]byte, error)
}

// RowError is a fault in one row, which leaves the rows after it readable.
type RowError struct {
	Line int64
	Err  error
}

func (e *RowError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *RowError) Unwrap() error { return e.Err }

// Reader reads the records of one file.
type Reader struct {
	options Options
	text    *text
	source  source
	times   *timeParser
	id      []byte
}

// NewReader starts reading a file with the given name, which may be empty.
func NewReader(input io.Reader, name string, options Options) (*Reader, error) {
	if err := options.Check(); err != nil {
		return nil, err
	}
	r := &Reader{options: options}
	r.times, _ = newTimeParser(options.TimeFormat, options.Zone) // Check has passed it.
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
	format := options.Format
	if format == Auto {
		format = formatOfExtension[extension]
		if cure := cureOfExtension[extension]; cure != "" {
			return nil, fmt.Errorf("a %s file is not text: %s (--format lines stores any bytes)", extension, cure)
		}
	}
	switch {
	case format == Auto && options.describesTable():
		format = CSV
	case format == Auto && !options.needsFields():
		format = Lines
	}

	var err error
	if r.text, err = openText(input, format == Lines, &r.options); err != nil {
		return nil, err
	}
	if format == Auto {
		format = CSV
		if start := r.text.firstCharacter(); start == '{' || start == '[' {
			format = JSONL
		}
	}
	switch format {
	case Lines:
		r.source = &lineSource{text: r.text}
	case JSONL, JSON:
		r.source = newJSONSource(r.text, format)
	case Records:
		r.text.rowBytesMax = recordJSONBytesMax
		r.source = newJSONSource(r.text, format)
	default:
		r.source, err = newTableSource(r.text, format, &r.options)
	}
	return r, err
}

// Line returns the line on which the row last read starts.
func (r *Reader) Line() int64 { return r.source.line() }

// Skip passes over a row, good or bad. It returns io.EOF at the end.
func (r *Reader) Skip() error {
	if err := r.source.next(); err != nil {
		return err
	}
	if r.options.Time != "" {
		// A skipped date may be the one that shows the order of day and month.
		_ = r.read(new(record.Record))
	}
	return nil
}

// Next reads a record into rec, whose bytes are valid until the following call.
// It returns io.EOF at the end, and a *RowError for a bad row.
func (r *Reader) Next(rec *record.Record) error {
	if err := r.source.next(); err != nil {
		return err
	}
	if err := r.read(rec); err != nil {
		return &RowError{r.source.line(), err}
	}
	return nil
}

func (r *Reader) read(rec *record.Record) (err error) {
	*rec = record.Record{}
	o := &r.options
	if rec.Value, err = r.source.value(); err != nil {
		return err
	}
	if err := r.text.checkDecoded(rec.Value); err != nil {
		return err
	}
	if o.Format == Records {
		return readWhole(rec.Value, rec)
	}
	if o.Key != "" {
		if rec.Key, err = r.source.field(o.Key); err != nil {
			return fmt.Errorf("--key: %w", err)
		}
	}
	if rec.ID, err = r.readID(); err != nil {
		return fmt.Errorf("--id: %w", err)
	}
	if o.Time != "" {
		text, err := r.required("--time", o.Time)
		if err != nil {
			return err
		}
		if rec.Time, err = r.times.parse(string(text)); err != nil {
			return fmt.Errorf("the time %.60q %w", text, err)
		}
	}
	return nil
}

func (r *Reader) readID() (string, error) {
	var parts [eventid.PartsMax][]byte
	for i, name := range r.options.ID {
		var err error
		if parts[i], err = r.source.field(name); err != nil {
			return "", err
		}
		if err = eventid.CheckField(name, parts[i]); err != nil {
			return "", err
		}
	}
	r.id = eventid.Join(r.id[:0], parts[:len(r.options.ID)]...)
	return string(r.id), nil
}

func (r *Reader) required(flag, name string) ([]byte, error) {
	text, err := r.source.field(name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if isBlank(text) {
		return nil, fmt.Errorf("%s: %q is empty", flag, name)
	}
	return text, nil
}

// lineSource gives each line as it is.
type lineSource struct {
	text *text
	row  []byte
}

func (s *lineSource) next() (err error) {
	s.row, err = s.text.readLine()
	return err
}

func (s *lineSource) line() int64 { return s.text.lines }

func (s *lineSource) value() ([]byte, error) { return s.row, nil }

func (s *lineSource) field(string) ([]byte, error) { return nil, errors.New("lines have no fields") }
