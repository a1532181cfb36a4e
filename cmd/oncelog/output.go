package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"google.golang.org/protobuf/proto"
)

// print writes a command's result: as one line of JSON under --json, and otherwise
// as the table that fill makes. With a nil fill, it writes only under --json.
func (a *app) print(result any, fill func(*table)) error {
	if a.json {
		return a.printJSON(result)
	}
	if fill == nil {
		return nil
	}
	t := &table{tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)}
	fill(t)
	return t.out.Flush()
}

// printJSON writes a protobuf message, or anything that encoding/json takes, on one line.
func (a *app) printJSON(result any) error {
	if m, ok := result.(proto.Message); ok {
		result = plainMessage(m.ProtoReflect())
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// notef writes a line of progress or a summary to standard error.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintf(a.stderr, format+"\n", args...)
}

// table aligns rows in columns.
type table struct{ out *tabwriter.Writer }

// row adds a row. With no cells it is a blank line, after which columns start afresh.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.out, strings.Join(texts, "\t"))
}

// printable quotes text that would break a table's layout or steer a terminal.
func printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

// formatNodes writes node IDs as "1,2,3".
func formatNodes(nodes []int32) string {
	if len(nodes) == 0 {
		return "-"
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(nodes), "[]"), " ", ",")
}

// plural writes a count with its noun: "1 record", "2 records".
func plural[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// progress returns a bar that counts bytes towards total, or without an end if
// total is -1. It shows only on a terminal. Call Finish to take it away.
func (a *app) progress(what string, total int64) *progressbar.ProgressBar {
	if total == 0 {
		total = -1
	}
	return progressbar.NewOptions64(total,
		progressbar.OptionSetVisibility(isTerminal(a.stderr)),
		progressbar.OptionSetWriter(unguarded(a.stderr)),
		progressbar.OptionSetDescription(printable(what)),
		progressbar.OptionShowBytes(true),
		progressbar.OptionUseIECUnits(true),
		progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish())
}

func isFile(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
