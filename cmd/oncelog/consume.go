package main

import (
	"context"
	"io"
	"strings"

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
	cursor, queue, exec string
	workers             int
}

func newConsume(a *app) *cobra.Command {
	var o consumeOptions
	var key string
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records, one value a line",
		Long: `Print a topic's records, one value a line, and stop at the end unless --follow is given.

A POSITION is earliest, latest, an offset, an RFC 3339 time, or an age such as -5d.
Each partition's records keep their order, and partitions are interleaved by time.

With --queue, any number of these commands share the records, and one that fails is tried
again later. Without --follow it stops when the queue has nothing to give at the moment.`,
		Example: `  oncelog consume orders --from -2h --key alice --json
  oncelog consume orders --last 10 --follow
  oncelog consume orders --cursor billing --exec ./bill.sh
  oncelog consume orders --queue mail --follow --exec ./mail.sh --workers 8`,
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
			out, consume := &recordWriter{out: a.stdout, json: a.json}, consumeSelection
			if o.queue != "" {
				return consumeQueue(cmd.Context(), a, &o, out)
			}
			if o.cursor != "" {
				consume = consumeCursor
			}
			err := consume(cmd.Context(), a, &o, out)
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
	flags.StringVar(&o.queue, "queue", "", "take jobs from the queue with this `NAME`, beside its other workers")
	flags.StringVar(&o.exec, "exec", "", "run `CMD` on each record; exit 0 advances the cursor, or accepts the job")
	flags.IntVar(&o.workers, "workers", 1, "run up to `N` of a queue's jobs at once")
	return a.clientCommand(cmd)
}

func (o *consumeOptions) check(flags *pflag.FlagSet) error {
	switch {
	case o.last < 0:
		return usagef("--last must not be negative")
	case o.cursor == "" && flags.Changed("cursor"):
		return usagef("--cursor needs a name")
	case o.queue == "" && flags.Changed("queue"):
		return usagef("--queue needs a name")
	case strings.TrimSpace(o.exec) == "" && flags.Changed("exec"): // An unset variable would otherwise use the records up.
		return usagef("--exec needs a command")
	case o.exec != "" && o.cursor == "" && o.queue == "":
		return usagef("--exec needs --cursor or --queue")
	case o.queue == "" && flags.Changed("workers"):
		return usagef("--workers needs --queue")
	case o.last == 0 && flags.Changed("last"):
		o.from = record.Latest
	}
	if o.queue != "" {
		return o.checkQueue()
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
