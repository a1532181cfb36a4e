package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/oncelog/oncelog/internal/base/settings"
)

// columnsMax bounds the cells of a row. It is Excel's limit.
const columnsMax = 16384

// splitter cuts text into rows of cells, by RFC 4180. Unlike encoding/csv it bounds a
// row, and takes a quote inside an unquoted cell (5" pipe) as text while still refusing
// a quoted cell that is malformed, which LazyQuotes would run on into the next rows.
type splitter struct {
	text      *text
	delimiter byte
	padded    bool // spaces around cells are layout

	line  int64 // where the row starts
	data  []byte
	ends  []int
	fault error // why the row is malformed
}

func (s *splitter) cells() int { return len(s.ends) }

func (s *splitter) cell(i int) []byte {
	if i == 0 {
		return s.data[:s.ends[0]]
	}
	return s.data[s.ends[i-1]:s.ends[i]]
}

// next reads a row, blank or not.
func (s *splitter) next() error {
	rest, err := s.text.readLine()
	if err != nil {
		return err
	}
	s.line, s.data, s.ends, s.fault = s.text.lines, s.data[:0], s.ends[:0], nil
	for more := true; more; {
		if len(s.ends) == columnsMax {
			s.fault = fmt.Errorf("the row has more than %d cells", columnsMax)
			break
		}
		if s.padded {
			rest = bytes.TrimLeft(rest, " ")
		}
		quoted := len(rest) > 0 && rest[0] == '"'
		if quoted {
			if rest, err = s.readQuoted(rest[1:]); err != nil {
				return err
			}
		}
		cell := rest
		end := bytes.IndexByte(rest, s.delimiter)
		if more = end >= 0; more {
			cell, rest = rest[:end], rest[end+1:]
		}
		switch {
		case quoted && !isBlank(cell):
			s.fault = fmt.Errorf(`cell %d goes on after its closing quote: write a quote inside quotes as ""`, len(s.ends)+1)
		case quoted:
		case s.padded:
			s.data = append(s.data, bytes.TrimRight(cell, " ")...)
		default:
			s.data = append(s.data, cell...)
		}
		s.ends = append(s.ends, len(s.data))
	}
	return nil
}

// readQuoted reads up to a closing quote, perhaps on a later line, and returns what follows it.
func (s *splitter) readQuoted(rest []byte) (_ []byte, err error) {
	for {
		part, after, found := bytes.Cut(rest, []byte{'"'})
		s.data = append(s.data, part...)
		switch {
		case found && !bytes.HasPrefix(after, []byte{'"'}):
			return after, nil
		case found:
			s.data, rest = append(s.data, '"'), after[1:]
		case len(s.data) > rowBytesMax:
			return nil, fmt.Errorf("line %d: a quote is not closed within %s", s.line, settings.FormatSize(rowBytesMax))
		default:
			if s.data, rest, err = s.text.readOn(s.data); errors.Is(err, io.EOF) {
				return nil, fmt.Errorf("line %d: a quote is never closed", s.line)
			} else if err != nil {
				return nil, err
			}
		}
	}
}

func (s *splitter) strings() []string {
	cells := make([]string, s.cells())
	for i := range cells {
		cells[i] = string(s.cell(i))
	}
	return cells
}
