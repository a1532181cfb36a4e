package main

import (
	"fmt"
	"io"
	"os"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// terminal escapes control characters, so that no record, name or server's message can steer it.
// Every command writes through it, and pipes and files get their bytes exactly.
type terminal struct{ file *os.File }

// guarded returns stream, behind a terminal if it is one.
func guarded(stream io.Writer) io.Writer {
	if file, ok := stream.(*os.File); ok && isTerminal(file) {
		return terminal{file}
	}
	return stream
}

// unguarded undoes guarded, for output that is meant to steer the terminal.
func unguarded(stream io.Writer) io.Writer {
	if t, ok := stream.(terminal); ok {
		return t.file
	}
	return stream
}

func isTerminal(stream any) bool {
	if _, ok := stream.(terminal); ok {
		return true
	}
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (t terminal) Write(p []byte) (int, error) {
	if _, err := t.file.Write(escapeControls(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// escapeControls keeps tabs and line ends. What JSON may hold unescaped is escaped in JSON's way.
func escapeControls(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == '\t' || r == '\n' || r == '\r' && len(text) > 1 && text[1] == '\n':
			out = append(out, text[0])
		case r < ' ' || r == utf8.RuneError && size == 1:
			out = fmt.Appendf(out, `\x%02x`, text[0])
		case unicode.IsControl(r):
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return out
}
