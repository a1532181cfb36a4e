package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"
	_ "time/tzdata" // for --timezone on systems without a zone database

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/files/ingest"
	"github.com/oncelog/oncelog/internal/model/record"
)

// producer is one run of produce.
type producer struct {
	app       *app
	options   ingest.Options
	partition *int32
	skip      int64

	skipped int64
	oldest  time.Time // of the times that were read
}

func newProduce(a *app) *cobra.Command {
	p := &producer{app: a}
	o := &p.options
	cmd := &cobra.Command{
		Use:   "produce TOPIC [FILE...]",
		Short: "Append the lines or rows of files, or of standard input, to a topic",
		Long: `Append each line of the input as a record's value, and each CSV row as a JSON object of strings.

Files may be gzipped. Without --format, a file's extension decides, and anything else is lines
unless a FIELD flag is given. A FIELD is a column or a JSON field; user.id reaches inside.
--format records takes what consume --json prints, and copies keys, values, times, IDs and headers.
At a bad row it stops, with all before it stored, and says what --skip resumes there.`,
		Example: `  oncelog produce logs /var/log/dpkg.log
  oncelog produce orders orders.csv --key customer --id order_id --time created --timezone UTC
  tail -f events.jsonl | oncelog produce events --id source --id event.id
  oncelog consume orders --json | oncelog produce orders-copy --format records`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.completeTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Contains(o.ID, "") {
				return usagef("--id needs the name of a field")
			}
			for _, name := range []string{"key", "time"} {
				if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
					return usagef("--%s needs the name of a field", name)
				}
			}
			return p.run(cmd.Context(), args[0], args[1:])
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar((*string)(&o.Format), "format", "", "the input's `FORMAT`: lines, jsonl, json, csv, tsv or records")
	flags.StringVar(&o.Key, "key", "", "take each record's key from `FIELD`")
	flags.StringArrayVar(&o.ID, "id", nil, "take each record's ID from `FIELD`, so that the topic stores it once; several make one ID")
	flags.StringVar(&o.Time, "time", "", "take each record's time from `FIELD`")
	flags.Int64Var(&p.skip, "skip", 0, "pass over the first `N` records")
	partitionFlag(flags, &p.partition, "append everything to this partition")
	flags.StringVar(&o.TimeFormat, "time-format", "", "read times in this `FORMAT`: dmy, mdy, ymd, unix, unix-ms, unix-us, unix-ns, excel, or a pattern such as %Y%m%d")
	flags.Var(&parsedFlag[*time.Location]{target: &o.Zone, kind: "ZONE", parse: ingest.ParseZone}, "timezone", "the zone of times that name none: UTC, Local, +02:00 or Europe/Berlin")
	flags.Var(&parsedFlag[byte]{target: &o.Delimiter, kind: "CHAR", parse: parseDelimiter}, "delimiter", "what separates cells, such as ; or tab")
	flags.Int64Var(&o.HeaderLine, "header-line", 0, "the columns' names are on line `N`")
	flags.StringSliceVar(&o.Columns, "columns", nil, "the `NAMES` of the columns, for a table without a header")
	flags.BoolVar(&o.KeepNames, "keep-names", false, "store columns' names as written, not in lower case with _ for spaces")
	flags.BoolVar(&o.KeepTotals, "keep-totals", false, "store a table's rows of totals like any others")
	flags.StringVar(&o.Encoding, "encoding", "", "the `NAME` of the text's encoding, such as windows-1252")
	return a.clientCommand(cmd)
}

func parseDelimiter(text string) (byte, error) {
	if text == "tab" || text == `\t` {
		return '\t', nil
	}
	if len(text) != 1 || text == `"` || text == "\n" || text == "\r" {
		return 0, errors.New("give one ASCII character, or tab")
	}
	return text[0], nil
}

func (p *producer) run(ctx context.Context, topic string, files []string) error {
	a := p.app
	if err := p.options.Check(); err != nil {
		return usageError{err}
	}
	if p.skip < 0 {
		return usagef("--skip must not be negative")
	}
	if len(files) == 0 {
		files = []string{"-"}
	}
	size, err := totalSize(files)
	if err != nil {
		return err
	}
	conn, err := a.connect()
	if err != nil {
		return err
	}
	shown := io.Discard
	bar := a.progress("appending", size)
	if size >= 0 || !isTerminal(a.stdin) { // A bar would garble what is being typed.
		shown = bar
	}
	up := newUpload(conn, topic, p.partition)
	err = up.run(ctx, func() error {
		for _, name := range files {
			if err := p.readFile(name, shown, up); err != nil {
				return err
			}
		}
		return nil
	})
	_ = bar.Finish()

	if err == nil || up.stored+up.duplicates > 0 {
		a.notef("stored %s, %s", plural(up.stored, "record"), plural(up.duplicates, "duplicate"))
	}
	if err != nil {
		return p.explain(err, up)
	}
	if p.skipped < p.skip {
		return fmt.Errorf("--skip %d is past the end of the input, which has %s", p.skip, plural(p.skipped, "record"))
	}
	p.warnOfRetention(ctx, topic)
	return a.print(map[string]int64{"stored": up.stored, "duplicates": up.duplicates, "skipped": p.skipped}, nil)
}

// totalSize checks that every file can be read before any is. It returns -1 for an unknown size.
func totalSize(files []string) (int64, error) {
	var total int64
	known := true
	for _, name := range files {
		if name == "-" {
			known = false
			continue
		}
		info, err := os.Stat(name)
		if err != nil {
			return 0, fmt.Errorf("cannot read %s: %w", name, errors.Unwrap(err))
		}
		if info.IsDir() {
			return 0, fmt.Errorf("%s is a directory: name the files in it", name)
		}
		total, known = total+info.Size(), known && info.Mode().IsRegular()
	}
	if !known {
		return -1, nil
	}
	return total, nil
}

func (p *producer) readFile(name string, shown io.Writer, up *upload) error {
	input, label := p.app.stdin, "standard input"
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		input, label = file, name
	}
	options := p.options
	options.Note = func(text string) { p.app.notef("%s: %s", label, text) }
	reader, err := ingest.NewReader(io.TeeReader(input, shown), name, options)
	for err == nil && p.skipped < p.skip {
		if err = reader.Skip(); err == nil {
			p.skipped++
		}
	}
	var r record.Record
	for err == nil {
		if err = reader.Next(&r); err != nil {
			break
		}
		if !r.Time.IsZero() && (p.oldest.IsZero() || r.Time.Before(p.oldest)) {
			p.oldest = r.Time
		}
		err = up.add(&r, origin{label, reader.Line()})
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("%s: %w", label, err)
}

// explain adds to err how to go on from it.
func (p *producer) explain(err error, up *upload) error {
	resume := p.skip + up.stored + up.duplicates
	_, badRow := errors.AsType[*ingest.RowError](err)
	switch {
	case badRow || up.refusedOne:
		return fmt.Errorf("%w\n--skip %d resumes there, and --skip %d after it", err, resume, resume+1)
	case up.inDoubt > 0 && len(p.options.ID) == 0:
		return fmt.Errorf("%w\n--skip %d resumes there; some of the next %s may be stored already", err, resume, plural(up.inDoubt, "record"))
	case resume > 0:
		return fmt.Errorf("%w\n--skip %d resumes there", err, resume)
	}
	return err
}

func (p *producer) warnOfRetention(ctx context.Context, topic string) {
	topics, err := stub(p.app, oncelogv1connect.NewTopicServiceClient)
	if err != nil || p.oldest.IsZero() {
		return
	}
	// A user who may only write gets no warning.
	res, _ := topics.DescribeTopic(ctx, &oncelogv1.DescribeTopicRequest{Name: topic, WithSettings: true})
	values := res.GetEffectiveSettings()
	ms, err := strconv.ParseInt(values["retention.ms"], 10, 64)
	kept := ms < 0 || values["cleanup.policy"] == "compact" || values["message.timestamp.type"] == "LogAppendTime"
	if err == nil && !kept && time.Since(p.oldest) > settings.Millis(ms) {
		p.app.notef("warning: rows from as early as %s are already past the topic's retention of %s, and may be deleted at any moment; "+
			"`oncelog topic alter %s --set retention.ms=-1` keeps them", p.oldest.UTC().Format(time.RFC3339), settings.Millis(ms), topic)
	}
}
