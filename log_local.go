package oncelog

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"os"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/outcome"
)

// localLog is a Log in this process.
type localLog struct {
	topic  *Topic
	index  int32
	writer uint64 // the token that its appends carry, if it belongs to a Writer
}

func (l *localLog) partition() (broker.Partition, error) {
	t, err := l.topic.current()
	if err != nil {
		return broker.Partition{}, err
	}
	return broker.PartitionOf(t, l.index)
}

func (l *localLog) request(records []Record) *partition.AppendRequest {
	return &partition.AppendRequest{Records: record.Convert[record.Record](records), Writer: l.writer}
}

func (l *localLog) append(ctx context.Context, req *partition.AppendRequest) ([]Result, error) {
	p, err := l.partition()
	if err != nil {
		return nil, err
	}
	results, err := l.topic.b.Append(ctx, p, req)
	return record.ConvertResults[Result](results), err
}

func (l *localLog) Append(ctx context.Context, records ...Record) ([]Result, error) {
	return l.append(ctx, l.request(records))
}

func (l *localLog) AppendAt(ctx context.Context, offset int64, records ...Record) ([]Result, error) {
	req := l.request(records)
	req.Expect, req.HasExpect = offset, true
	return l.append(ctx, req)
}

func (l *localLog) AppendAsync(records ...Record) Pending {
	pending := outcome.New[[]Result]()
	if p, err := l.partition(); err != nil {
		pending.Set(nil, err)
	} else {
		l.topic.b.AppendAsync(context.Background(), p, l.request(records), func(results []record.Result, err error) {
			pending.Set(record.ConvertResults[Result](results), err)
		})
	}
	return pending
}

func (l *localLog) Read(ctx context.Context, opts ...ReadOption) iter.Seq2[Record, error] {
	return l.topic.read(ctx, []int32{l.index}, opts)
}

func (l *localLog) ends(ctx context.Context) (partition.Ends, error) {
	p, err := l.partition()
	if err != nil {
		return partition.Ends{}, err
	}
	ends, err := l.topic.b.Tell(ctx, p)
	if err != nil {
		return partition.Ends{}, err
	}
	return *ends, nil
}

func (l *localLog) Tell(ctx context.Context) (int64, error) {
	ends, err := l.ends(ctx)
	return ends.High, err
}

func (l *localLog) Start(ctx context.Context) (int64, error) {
	ends, err := l.ends(ctx)
	return ends.Start, err
}

func (l *localLog) Trim(ctx context.Context) (Trimmed, error) {
	p, err := l.partition()
	if err != nil {
		return Trimmed{}, err
	}
	r, err := l.topic.b.Trim(ctx, p, false)
	if err != nil {
		return Trimmed{}, err
	}
	return Trimmed{Deleted: r.Start > r.From, Bytes: r.Bytes, Start: r.Start, FirstTime: r.FirstTime, HeldBy: r.HeldBy}, nil
}

func (l *localLog) TruncateBefore(ctx context.Context, offset int64) error {
	p, err := l.partition()
	if err == nil {
		_, err = l.topic.b.Truncate(ctx, p, AtOffset(offset), false)
	}
	return err
}

func (l *localLog) OpenWriter(ctx context.Context, opts ...WriterOption) (Writer, error) {
	p, err := l.partition()
	if err != nil {
		return nil, err
	}
	o := NewWriterOptions(opts...)
	token, err := l.topic.b.AcquireOwnWriter(ctx, p, cmp.Or(o.Name, fmt.Sprintf("process %d", os.Getpid())), o.TakeOver)
	w := &localWriter{Appender: &localLog{topic: l.topic, index: l.index, writer: token}, b: l.topic.b, p: p, token: token}
	if err != nil {
		if Retriable(err) {
			_ = w.Close() // It may have been granted all the same, and nobody else could release it.
		}
		return nil, err
	}
	return w, nil
}

type localWriter struct {
	Appender
	b     *broker.Broker
	p     broker.Partition
	token uint64
}

func (w *localWriter) Close() error { return w.b.ReleaseWriter(context.Background(), w.p, w.token) }
