package oncelog

import (
	"context"
	"iter"

	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/model/record"
)

// partitionLog implements Log.
type partitionLog struct {
	appender
	backend backend.Log
	index   int32
}

func (l *partitionLog) Read(ctx context.Context, opts ...ReadOption) iter.Seq2[Record, error] {
	return l.topic.read(ctx, &l.index, opts)
}

func (l *partitionLog) Tell(ctx context.Context) (int64, error) {
	_, end, err := l.backend.Offsets(ctx)
	return end, err
}

func (l *partitionLog) Start(ctx context.Context) (int64, error) {
	start, _, err := l.backend.Offsets(ctx)
	return start, err
}

func (l *partitionLog) Trim(ctx context.Context) (Trimmed, error) {
	trimmed, err := l.backend.Trim(ctx)
	return Trimmed(trimmed), err
}

func (l *partitionLog) TruncateBefore(ctx context.Context, offset int64) error {
	return l.backend.TruncateBefore(ctx, offset)
}

func (l *partitionLog) OpenWriter(ctx context.Context, opts ...WriterOption) (Writer, error) {
	o := NewWriterOptions(opts...)
	w, err := l.backend.OpenWriter(ctx, o.Name, o.TakeOver)
	if err != nil {
		return nil, err
	}
	return &exclusiveWriter{appender{l.topic, w}, w}, nil
}

// exclusiveWriter implements Writer.
type exclusiveWriter struct {
	appender
	backend backend.Writer
}

func (w *exclusiveWriter) Close() error { return w.backend.Close() }

// appender implements Appender, for a log and for its exclusive writer.
type appender struct {
	topic *Topic
	to    backend.Appender
}

func (a *appender) Append(ctx context.Context, records ...Record) ([]Result, error) {
	results, err := a.to.Append(ctx, nil, record.Convert[record.Record](records))
	return record.ConvertResults[Result](results), err
}

func (a *appender) AppendAt(ctx context.Context, offset int64, records ...Record) ([]Result, error) {
	results, err := a.to.Append(ctx, &offset, record.Convert[record.Record](records))
	return record.ConvertResults[Result](results), err
}

func (a *appender) AppendAsync(records ...Record) Pending {
	p := &pendingAppend{done: make(chan struct{})}
	a.to.AppendAsync(record.Convert[record.Record](records), p.complete)
	return p
}

// pendingAppend implements Pending.
type pendingAppend struct {
	done    chan struct{} // closed once results and err are set
	results []Result
	err     error
}

func (p *pendingAppend) complete(results []record.Result, err error) {
	p.results, p.err = record.ConvertResults[Result](results), err
	close(p.done)
}

func (p *pendingAppend) Wait(ctx context.Context) ([]Result, error) {
	select {
	case <-p.done:
	case <-ctx.Done():
	}
	select {
	case <-p.done: // An outcome that is known wins over a context that has ended.
		return p.results, p.err
	default:
		return nil, context.Cause(ctx)
	}
}
