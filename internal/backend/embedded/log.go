package embedded

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
)

type log struct {
	topic  *topic
	index  int32
	writer uint64 // the token that its appends carry, if it belongs to a writer
}

func (l *log) partition() (broker.Partition, error) {
	t, err := l.topic.current()
	if err != nil {
		return broker.Partition{}, err
	}
	return broker.PartitionOf(t, l.index)
}

func (l *log) Append(ctx context.Context, expected *int64, records []record.Record) ([]record.Result, error) {
	p, err := l.partition()
	if err != nil {
		return nil, err
	}
	req := &partition.AppendRequest{Records: records, Writer: l.writer}
	if expected != nil {
		req.Expect, req.HasExpect = *expected, true
	}
	return l.topic.b.Append(ctx, p, req)
}

func (l *log) AppendAsync(records []record.Record, done func([]record.Result, error)) {
	p, err := l.partition()
	if err != nil {
		done(nil, err)
		return
	}
	l.topic.b.AppendAsync(context.Background(), p, &partition.AppendRequest{Records: records, Writer: l.writer}, done)
}

func (l *log) Offsets(ctx context.Context) (start, end int64, err error) {
	p, err := l.partition()
	if err != nil {
		return 0, 0, err
	}
	ends, err := l.topic.b.Tell(ctx, p)
	if err != nil {
		return 0, 0, err
	}
	return ends.Start, ends.High, nil
}

func (l *log) Trim(ctx context.Context) (backend.Trimmed, error) {
	p, err := l.partition()
	if err != nil {
		return backend.Trimmed{}, err
	}
	r, err := l.topic.b.Trim(ctx, p, false)
	if err != nil {
		return backend.Trimmed{}, err
	}
	return backend.Trimmed{Deleted: r.Start > r.From, Bytes: r.Bytes, Start: r.Start, FirstTime: r.FirstTime, HeldBy: r.HeldBy}, nil
}

func (l *log) TruncateBefore(ctx context.Context, offset int64) error {
	p, err := l.partition()
	if err == nil {
		_, err = l.topic.b.Truncate(ctx, p, record.AtOffset(offset), false)
	}
	return err
}

func (l *log) OpenWriter(ctx context.Context, name string, takeOver bool) (backend.Writer, error) {
	p, err := l.partition()
	if err != nil {
		return nil, err
	}
	token, err := l.topic.b.AcquireOwnWriter(ctx, p, cmp.Or(name, fmt.Sprintf("process %d", os.Getpid())), takeOver)
	w := &writer{log{topic: l.topic, index: l.index, writer: token}, p}
	if err != nil {
		if fault.Retriable(err) {
			_ = w.Close() // It may have been granted all the same, and nobody else could release it.
		}
		return nil, err
	}
	return w, nil
}

type writer struct {
	log
	opened broker.Partition
}

func (w *writer) Close() error {
	return w.topic.b.ReleaseWriter(context.Background(), w.opened, w.writer)
}

// cursorSource keeps the reference by which a transaction names the cursor.
type cursorSource struct {
	cursor.Source
	ref broker.Cursor
}

func (l *log) OpenCursor(ctx context.Context, name string, start record.Position, uncommitted bool) (*cursor.Reader, error) {
	p, err := l.partition()
	if err != nil {
		return nil, err
	}
	b := l.topic.b
	opened, err := b.OpenCursor(ctx, name, p, start)
	if err != nil {
		return nil, err
	}
	ref := broker.Cursor{Name: name, Partition: p, Reader: opened.Reader}
	options := cursor.Options{Name: name, Topic: p.Topic, Partition: p.Index, Uncommitted: uncommitted}
	return cursor.NewReader(&cursorSource{b.CursorSource(ref), ref}, uint64(opened.Epoch), options), nil
}
