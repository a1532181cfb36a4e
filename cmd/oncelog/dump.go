package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

var dumpers = map[string]func(*dump) error{
	segment.LogSuffix:  (*dump).segment,
	segment.SeekSuffix: (*dump).seekIndex,
	segment.TxnSuffix:  (*dump).txnIndex,
}

func newDump(a *app) *cobra.Command {
	d := &dump{app: a}
	cmd := &cobra.Command{
		Use:     "dump FILE",
		Short:   "Print a segment (.log), its index (.seek) or its transaction index (.txnindex)",
		Example: "  oncelog dump oncelog-data/topics/orders-0/00000000000000000000.log",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return d.run(cmd.Context(), args[0]) },
	}
	cmd.Flags().BoolVar(&d.batchesOnly, "batches", false, "print a segment's batches without their records")
	return a.jsonCommand(cmd)
}

// dump prints one file, a line for each item: its kind, then its fields.
type dump struct {
	app         *app
	batchesOnly bool

	ctx  context.Context
	file *os.File
	size int64
	out  *bufio.Writer
}

func (d *dump) run(ctx context.Context, path string) (err error) {
	dumper := dumpers[filepath.Ext(path)]
	if dumper == nil {
		return usagef("%s is not a .log, .seek or .txnindex file", path)
	}
	if d.file, err = os.Open(path); err != nil {
		return err
	}
	defer d.file.Close()
	info, err := d.file.Stat()
	if err != nil {
		return err
	}
	d.ctx, d.size, d.out = ctx, info.Size(), bufio.NewWriter(d.app.stdout)
	d.app.stdout = d.out
	return errors.Join(dumper(d), d.out.Flush())
}

// line prints an item, given its fields' names and values in turn. Bytes are users' data.
func (d *dump) line(kind string, fields ...any) error {
	text, object := kind, map[string]any{"type": kind}
	for i := 0; i < len(fields); i += 2 {
		name, value := fields[i].(string), fields[i+1]
		if data, ok := value.([]byte); !ok {
			object[name], text = value, fmt.Sprintf("%s %s=%v", text, name, value)
		} else if data == nil {
			object[name], text = nil, text+" "+name+"=null"
		} else {
			putBytes(object, name, data)
			text += " " + name + "=" + strconv.Quote(string(data))
		}
	}
	if d.ctx.Err() != nil {
		return d.ctx.Err()
	}
	if d.app.json {
		return d.app.printJSON(object)
	}
	_, err := fmt.Fprintln(d.out, text)
	return err
}

// putBytes follows the records' JSON form, in which bytes that are not UTF-8 travel as base64.
func putBytes(object map[string]any, name string, data []byte) {
	if utf8.Valid(data) {
		object[name] = string(data)
	} else {
		object[name+"_base64"] = data
	}
}

func (d *dump) damaged(pos int64, err error) error {
	return &fault.CorruptionError{Path: d.file.Name(), Pos: pos, Err: err}
}

// segment goes on past a batch that fails its checksum, for as long as the headers make sense.
func (d *dump) segment() (damage error) {
	in := bufio.NewReaderSize(d.file, 1<<20)
	var b batch.Batch
	for pos := int64(0); pos < d.size; pos += int64(len(b)) {
		header, _ := in.Peek(batch.HeaderSize)
		if err := batch.CheckHeader(header); err != nil {
			return errors.Join(damage, d.damaged(pos, err))
		}
		size := int(min(int64(batch.Batch(header).Size()), d.size-pos))
		b = slices.Grow(b[:0], size)[:size]
		if _, err := io.ReadFull(in, b); err != nil {
			return errors.Join(damage, err)
		}
		_, failure := batch.Check(b)
		if failure == nil {
			if failure = d.batch(pos, b); failure != nil && fault.CodeOf(failure).Class() != fault.ClassInvalid {
				return failure
			}
		}
		if failure != nil && damage == nil {
			damage = d.damaged(pos, failure)
		}
		if failure != nil {
			if err := d.line("damage", "position", pos, "bytes", len(b)); err != nil {
				return err
			}
		}
	}
	return damage
}

func (d *dump) batch(pos int64, b batch.Batch) error {
	err := d.line("batch", "position", pos, "bytes", len(b), "first_offset", b.BaseOffset(), "last_offset", b.LastOffset(),
		"records", b.Count(), "codec", b.Codec().String(), "leader_epoch", b.LeaderEpoch(), "producer", b.ProducerID(),
		"producer_epoch", b.ProducerEpoch(), "sequence", b.BaseSequence(), "transactional", b.Transactional(), "control", b.Control())
	if err != nil || d.batchesOnly {
		return err
	}
	if b.Control() {
		m, err := b.Marker()
		if err != nil {
			return err
		}
		return d.line("marker", "offset", b.BaseOffset(), "commit", m.Commit, "coordinator_epoch", m.CoordinatorEpoch)
	}
	var it batch.Iter
	defer it.Close()
	for it.Reset(b); err == nil && it.Next(); {
		err = d.line("record", "offset", it.Offset, "time", it.Time.Std().Format(time.RFC3339Nano), "key", it.Key, "value", it.Value)
		for key, value := range it.Headers() {
			err = errors.Join(err, d.line("header", "offset", it.Offset, "key", key, "value", value))
		}
	}
	return errors.Join(err, it.Err())
}

func (d *dump) seekIndex() error {
	return segment.ReadSeekIndex(d.file, d.file.Name(), d.size, func(m segment.Mark) error {
		return d.line("mark", "offset", m.Offset, "position", m.Pos, "max_timestamp", m.MaxTimestamp, "chain", m.Chain)
	})
}

func (d *dump) txnIndex() error {
	in := bufio.NewReader(d.file)
	for pos := int64(0); pos < d.size; pos += txnindex.EntrySize {
		data, _ := in.Peek(txnindex.EntrySize)
		e, err := txnindex.Decode(data)
		if err != nil {
			return d.damaged(pos, err)
		}
		err = d.line("aborted", "producer", e.ProducerID, "first_offset", e.FirstOffset, "last_offset", e.LastOffset, "last_stable_offset", e.LastStableOffset)
		if err != nil {
			return err
		}
		_, _ = in.Discard(txnindex.EntrySize) // They have just been peeked at.
	}
	return nil
}
