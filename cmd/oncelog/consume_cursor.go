package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	// With --exec few records are fetched at a time, so that partitions take turns.
	printedAtOnce, executedAtOnce = 10_000, 16
	cursorsOpenedAtOnce           = 32
	growthCheckInterval           = time.Second
	// ackGrace is how long the acknowledgement of finished work may take once a signal has come.
	ackGrace = 10 * time.Second
)

// cursorConsumer is consume under --cursor. It has a reader for each partition.
type cursorConsumer struct {
	*consumeOptions
	app     *app
	conn    *apiclient.Conn
	out     *recordWriter
	topicID string
	// turn is held from a batch's output to its acknowledgement, so only one is ever in doubt.
	turn sync.Mutex
}

func consumeCursor(ctx context.Context, a *app, o *consumeOptions, out *recordWriter) error {
	switch {
	case o.from.Kind != record.PositionUnset || o.last != 0:
		return usagef("--cursor starts where the cursor is, so it takes neither --from nor --last; move it with 'oncelog cursor seek'")
	case o.key != nil:
		return usagef("--cursor does not take --key, since it would acknowledge the records that were left out")
	}
	conn, err := a.connect()
	if err != nil {
		return err
	}
	partitions, topicID, err := a.choosePartitions(ctx, o.topic, o.partition)
	if err != nil {
		return err
	}
	c := &cursorConsumer{consumeOptions: o, app: a, conn: conn, out: out, topicID: topicID}
	// Every partition is opened first, so that all are protected while the first is read.
	readers, ends := make([]*cursor.Reader, len(partitions)), make([]int64, len(partitions))
	opening, openCtx := errgroup.WithContext(ctx)
	opening.SetLimit(cursorsOpenedAtOnce)
	for i, index := range partitions {
		opening.Go(func() (err error) {
			readers[i], ends[i], err = c.open(openCtx, index)
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		return err
	}
	reading, ctx := errgroup.WithContext(ctx)
	if !o.follow {
		reading.SetLimit(1)
	}
	for i, reader := range readers {
		reading.Go(func() error { return c.drain(ctx, reader, ends[i]) })
	}
	if o.follow && o.partition == nil && o.to.Kind == record.PositionUnset {
		reading.Go(func() error { return c.followGrowth(ctx, reading, len(partitions)) })
	}
	return reading.Wait()
}

// followGrowth starts a reader for each partition that is added after the first known ones.
func (c *cursorConsumer) followGrowth(ctx context.Context, reading *errgroup.Group, known int) error {
	for ticks := time.Tick(growthCheckInterval); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return ctx.Err()
		}
		partitions, _, _ := c.app.choosePartitions(ctx, c.topic, nil) // The readers report a failure that lasts.
		for ; known < len(partitions); known++ {
			reader, end, err := c.open(ctx, partitions[known])
			if err != nil {
				return err
			}
			reading.Go(func() error { return c.drain(ctx, reader, end) })
		}
	}
}

// open returns a partition's reader, and the offset at which --to stops it.
func (c *cursorConsumer) open(ctx context.Context, partition int32) (*cursor.Reader, int64, error) {
	conn, end := c.conn, int64(math.MaxInt64)
	switch {
	case c.to.Kind == record.PositionOffset:
		end = c.to.Value
	case c.to.Kind == record.PositionTime && c.follow && c.to.Value > time.Now().UnixNano():
		return nil, 0, usagef("with --cursor and --follow, --to cannot be a time that is yet to come")
	case c.to.Kind != record.PositionUnset:
		ref := &oncelogv1.CursorRef{Name: c.cursor, Topic: c.topic, TopicId: c.topicID, Partition: partition}
		seek := apiclient.Stub(conn, oncelogv1connect.NewCursorServiceClient).SeekCursor
		at, err := apiclient.Call(ctx, conn, seek, &oncelogv1.SeekCursorRequest{Cursor: ref, To: c.to.String(), DryRun: true})
		if err != nil {
			return nil, 0, err
		}
		end = at.Position
	}
	options := cursor.Options{Name: c.cursor, Topic: c.topic, Partition: partition, Uncommitted: c.uncommitted}
	reader, err := conn.OpenCursor(ctx, options, c.topicID, record.Earliest)
	return reader, end, err
}

// drain handles a partition's records up to end, or unless following, up to where the log ends now.
func (c *cursorConsumer) drain(ctx context.Context, reader *cursor.Reader, end int64) error {
	limit := printedAtOnce
	if c.exec != "" {
		limit = executedAtOnce
	}
	for wait := false; ; {
		batch, err := reader.Read(ctx, limit, wait)
		if missed, ok := errors.AsType[*cursor.MissedError](err); ok {
			c.turn.Lock()
			c.app.notef("warning: %v", missed)
			c.turn.Unlock()
			continue
		} else if err != nil {
			return err
		}
		if wait = c.follow; !c.follow {
			end = min(end, batch.End)
		}
		records := slices.DeleteFunc(batch.Records, func(r record.Record) bool { return r.Offset >= end })
		if err := c.handle(ctx, reader, records); err != nil || batch.Next >= end {
			return err
		}
	}
}

func (c *cursorConsumer) handle(ctx context.Context, reader *cursor.Reader, records []record.Record) error {
	if len(records) == 0 {
		return nil
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	for i := range records {
		r := &records[i]
		if err := ctx.Err(); err != nil {
			return err
		}
		if c.exec == "" {
			c.out.add(r)
		} else if err := c.execute(ctx, r); err != nil {
			return err
		} else if err := markDone(ctx, reader, r.Offset); err != nil {
			return err
		}
	}
	if c.exec != "" {
		return nil
	}
	if err := c.out.flush(); err != nil {
		return err
	}
	return markDone(ctx, reader, records[len(records)-1].Offset)
}

// markDone outlasts a signal, so that work which has been done is not done again.
func markDone(ctx context.Context, reader *cursor.Reader, offset int64) error {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(ackGrace, cancel) })()
	return reader.MarkDelete(patient, offset)
}
