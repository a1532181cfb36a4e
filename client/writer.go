package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/oncelog/oncelog/internal/backend"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// writer is an exclusive writer on a server. The server cannot see its process end, so it holds a lease.
type writer struct {
	backend.Appender
	log         *remoteLog
	stopRenewal context.CancelFunc
}

func (l *remoteLog) OpenWriter(ctx context.Context, name string, takeOver bool) (backend.Writer, error) {
	t, c := l.topic, l.topic.client
	if err := l.awaitQueued(ctx); err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // The name is only for messages.
	req := &oncelogv1.OpenWriterRequest{
		Topic: t.name, TopicId: t.id, Partition: l.index, Writer: apiclient.Token(), TakeOver: takeOver,
		Owner: protoconv.Text(cmp.Or(name, fmt.Sprintf("process %d on %.200s", os.Getpid(), host))), LeaseMs: c.options.writerLease.Milliseconds(),
	}
	if _, err := apiclient.Call(ctx, c.conn, c.records.OpenWriter, req); err != nil {
		return nil, err
	}
	own := &remoteLog{topic: t, index: l.index, writer: req.Writer}
	w := &writer{Appender: own, log: own}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, apiclient.ErrClosed
	}
	renewal, stop := context.WithCancel(context.Background())
	w.stopRenewal, c.writers[w] = stop, true
	c.background.Go(func() { w.renew(renewal) })
	return w, nil
}

func (w *writer) renew(ctx context.Context) {
	t, c := w.log.topic, w.log.topic.client
	req := &oncelogv1.RenewWriterRequest{Topic: t.name, TopicId: t.id, Partition: w.log.index, Writer: w.log.writer}
	for ticks := time.Tick(c.options.writerLease / 3); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		attempt, cancel := context.WithTimeout(ctx, c.options.writerLease)
		_, err := apiclient.Call(attempt, c.conn, c.records.RenewWriter, req)
		cancel()
		if errors.Is(err, oncelog.ErrFenced) || errors.Is(err, oncelog.ErrTopicNotFound) {
			return // The next append reports it.
		}
	}
}

func (w *writer) Close() error {
	c := w.log.topic.client
	_ = w.log.awaitQueued(context.Background()) // It fails only when its context ends.
	c.mu.Lock()
	open := c.writers[w]
	delete(c.writers, w)
	c.mu.Unlock()
	if !open {
		return nil
	}
	return w.release(context.Background())
}

func (w *writer) release(ctx context.Context) error {
	w.stopRenewal()
	t, c := w.log.topic, w.log.topic.client
	ctx, cancel := context.WithTimeout(ctx, max(c.options.writerLease, defaultWriterLease)) // By then it has lapsed anyway.
	defer cancel()
	_, err := apiclient.Call(ctx, c.conn, c.records.ReleaseWriter, &oncelogv1.ReleaseWriterRequest{Topic: t.name, TopicId: t.id, Partition: w.log.index, Writer: w.log.writer})
	return err
}
