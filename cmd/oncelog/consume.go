package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// consumeOptions are the arguments of consume.
type consumeOptions struct {
	topic               string
	partition           *int32 // nil is all
	from, to            record.Position
	last                int64
	key                 []byte // nil is any
	follow, uncommitted bool
	cursor, exec        string
}

func newConsume(a *app) *cobra.Command {
	var o consumeOptions
	var key string
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records, one value a line",
		Long: `Print a topic's records, one value a line, and stop at the end unless --follow is given.

A POSITION is earliest, latest, an offset, an RFC 3339 time, or an age such as -5d.
Each partition's records keep their order, and partitions are interleaved by time.`,
		Example: `  oncelog consume orders --from -2h --key alice --json
  oncelog consume orders --last 10 --follow
  oncelog consume orders --cursor billing --exec ./bill.sh`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.topic = args[0]
			if cmd.Flags().Changed("key") {
				o.key = append([]byte{}, key...)
			}
			if err := o.check(cmd.Flags()); err != nil {
				return err
			}
			consume := consumeSelection
			if o.cursor != "" {
				consume = consumeCursor
			}
			err := consume(cmd.Context(), a, &o, &recordWriter{out: a.stdout, json: a.json})
			if o.follow && cmd.Context().Err() != nil {
				return nil // A signal is how following ends.
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	partitionFlag(flags, &o.partition, "read only this partition")
	positionFlag(flags, &o.from, "from", "start here (default earliest)")
	positionFlag(flags, &o.to, "to", "stop before this")
	flags.Int64Var(&o.last, "last", 0, "only the newest `N` of what the other flags select")
	flags.StringVar(&key, "key", "", "only records with the key `K`")
	flags.BoolVarP(&o.follow, "follow", "f", false, "wait for new records at the end")
	flags.BoolVar(&o.uncommitted, "uncommitted", false, "include the records of open and aborted transactions")
	flags.StringVar(&o.cursor, "cursor", "", "start at the cursor with this `NAME`, and advance it")
	flags.StringVar(&o.exec, "exec", "", "run `CMD` on each record, and advance the cursor when it exits 0")
	return a.clientCommand(cmd)
}

func (o *consumeOptions) check(flags *pflag.FlagSet) error {
	switch {
	case o.last < 0:
		return usagef("--last must not be negative")
	case o.cursor == "" && flags.Changed("cursor"):
		return usagef("--cursor needs a name")
	case o.exec != "" && o.cursor == "":
		return usagef("--exec needs --cursor")
	case o.last == 0 && flags.Changed("last"):
		o.from = record.Latest
	}
	return nil
}

func consumeSelection(ctx context.Context, a *app, o *consumeOptions, out *recordWriter) error {
	conn, err := a.connect()
	if err != nil {
		return err
	}
	shown := io.Discard
	if !o.follow && isFile(a.stdout) { // A bar would garble records that reach the terminal, even through a pipe.
		bar := a.progress("reading", -1)
		defer bar.Finish() //nolint:errcheck // It only draws.
		shown = bar
	}
	req := &oncelogv1.ReadRequest{
		Topic: o.topic, Partition: o.partition, From: o.from.String(), To: o.to.String(),
		Last: o.last, Key: o.key, Follow: o.follow, Uncommitted: o.uncommitted,
	}
	for messages, err := range conn.Read(ctx, req) {
		if err != nil {
			return err
		}
		for _, m := range messages {
			r := protoconv.ToRecord(m)
			out.add(&r)
		}
		_, _ = shown.Write(out.buffer)
		if err := out.flush(); err != nil {
			return err
		}
	}
	return nil
}

// recordWriter prints records, one a line.
type recordWriter struct {
	out    io.Writer
	json   bool
	buffer []byte
}

// add holds a record until the next flush.
func (w *recordWriter) add(r *record.Record) {
	if w.json {
		w.buffer = recordjson.Append(w.buffer, r)
	} else {
		w.buffer = append(w.buffer, r.Value...)
	}
	w.buffer = append(w.buffer, '\n')
}

// flush returns once the records have been handed to the operating system.
func (w *recordWriter) flush() error {
	_, err := w.out.Write(w.buffer)
	w.buffer = w.buffer[:0]
	return err
}
