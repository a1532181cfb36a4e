package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/model/ref"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Cursor names a cursor in one partition, and who acts on it.
type Cursor = ref.Cursor

// askCursor checks a right on both the cursor and its topic, then sends a message that is safe to repeat.
func askCursor[Req, Reply any](ctx context.Context, b *groupOps, op acl.Operation, c Cursor, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	if err := b.Authorize(ctx, op, acl.Topic(c.Partition.Topic)); err != nil {
		return nil, err
	}
	reply, err := askGroup(ctx, b, op, c.Name, m, req)
	if err != nil && b.View().Removed(c.Partition.Shard) {
		return nil, node.ErrDeleted(c.Partition.Topic)
	}
	return reply, err
}

// OpenCursor makes the caller a cursor's only reader, and fences the one before. A cursor that
// does not exist is created at start. While a transaction is moving the cursor, OpenCursor waits.
func (b *groupOps) OpenCursor(ctx context.Context, name string, p Partition, start record.Position) (*group.CursorState, error) {
	c := Cursor{Name: name, Partition: p}
	offset, err := b.cursorTarget(ctx, p, start)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	for backoff := (retry.Backoff{Min: time.Millisecond, Max: 200 * time.Millisecond}); ; {
		state, err := askCursor(ctx, b, acl.Read, c, group.Open, &group.OpenRequest{Cursor: c, Start: offset})
		if !errors.Is(err, fault.UnstableOffset) || time.Since(began) > settings.Millis(b.Settings().TransactionMaxTimeoutMs) {
			return state, err
		}
		if backoff.Wait(ctx) != nil {
			return nil, errors.Join(err, ctx.Err())
		}
	}
}

// cursorTarget returns a position's offset, or zero for the earliest, which
// the coordinator works out once it has a hold.
func (b *groupOps) cursorTarget(ctx context.Context, p Partition, pos record.Position) (int64, error) {
	switch pos.Kind {
	case record.PositionUnset, record.PositionEarliest, record.PositionOffset:
		return pos.Value, nil
	}
	at, err := b.Locate(ctx, p, pos, false)
	if err != nil {
		return 0, err
	}
	return at.Offset, nil
}

// SeekCursor moves a cursor durably, creating it if need be, forgets its single acknowledgements
// and returns its new state. A seek from outside fences the reader. With dryRun it changes nothing.
func (b *groupOps) SeekCursor(ctx context.Context, c Cursor, to record.Position, dryRun bool) (*group.CursorState, error) {
	if to.Kind == record.PositionUnset {
		return nil, fault.New(fault.InvalidRequest, "seeking needs a position: earliest, latest, an offset or a time")
	}
	offset, err := b.cursorTarget(ctx, c.Partition, to)
	if err != nil {
		return nil, err
	}
	req := &group.SeekRequest{Cursor: c, Offset: offset, Clamp: to.Kind != record.PositionOffset}
	if dryRun {
		ends, err := b.Tell(ctx, c.Partition)
		if err != nil {
			return nil, err
		}
		offset, err = req.Target(node.ExtentOf(*ends))
		return &group.CursorState{Offset: offset}, err
	}
	return askCursor(ctx, b, acl.Read, c, group.Seek, req)
}

// AckCursor durably acknowledges every offset below before, and each of offsets: all or none.
// With txn it stages that in the producer's transaction, which the cursor's shard has been
// added to. From outside, it creates a missing cursor at the log start.
func (b *groupOps) AckCursor(ctx context.Context, c Cursor, before int64, offsets []int64, txn *group.Producer) (*group.CursorState, error) {
	return askCursor(ctx, b, acl.Read, c, group.Ack, &group.AckRequest{Cursor: c, Before: before, Offsets: offsets, Txn: txn})
}

// SkipCursor acknowledges the first n records that a cursor has not, and any that it has missed.
// It returns how many records that was, and the new position. With dryRun it changes nothing.
// It is not safe to repeat.
func (b *groupOps) SkipCursor(ctx context.Context, c Cursor, n int64, dryRun bool) (skipped, position int64, err error) {
	if n < 0 {
		return 0, 0, fault.New(fault.InvalidRequest, "cannot skip %d records; seek to go back", n)
	}
	ends, err := b.Tell(ctx, c.Partition)
	if err != nil {
		return 0, 0, err
	}
	position = ends.Start
	err = b.eachUnacked(ctx, acl.Read, c, position, func(page *group.UnackedReply) (bool, error) {
		c.Epoch = cmp.Or(c.Epoch, page.Epoch) // A seek from here on must not be undone.
		for _, r := range page.Ranges {
			if position = min(r.From, ends.High); skipped == n || r.From >= ends.Stable {
				return false, nil
			}
			held, err := b.measure(ctx, c.Partition, []group.Range{r})
			if err != nil {
				return false, err
			}
			if held.Records < n-skipped && r.To < ends.Stable {
				skipped += held.Records
				continue
			}
			req := &partition.SkipRequest{From: r.From, Count: min(n-skipped, held.Records)}
			moved, err := ask(ctx, b.core, acl.Read, c.Partition, partition.Skip, req)
			if err == nil {
				skipped, position = skipped+moved.Skipped, moved.Offset
			}
			return false, err
		}
		return true, nil
	})
	if err != nil || dryRun {
		return skipped, position, err
	}
	state, err := b.AckCursor(ctx, c, position, nil, nil)
	if err != nil {
		return 0, 0, err
	}
	return skipped, state.Offset, nil
}

// CursorSource returns an open cursor in the form that a cursor.Reader takes.
func (b *groupOps) CursorSource(c Cursor) cursor.Source { return cursorSource{b, c} }

type cursorSource struct {
	b *groupOps
	c Cursor
}

func (s cursorSource) Read(ctx context.Context, req cursor.Request) (*cursor.Batch, error) {
	return s.b.ReadCursor(ctx, s.c, req)
}

func (s cursorSource) Ack(ctx context.Context, epoch uint64, before int64, offsets []int64) error {
	s.c.Epoch = group.Epoch(epoch)
	_, err := s.b.AckCursor(ctx, s.c, before, offsets, nil)
	return err
}

func (s cursorSource) Seek(ctx context.Context, to record.Position) (uint64, error) {
	state, err := s.b.SeekCursor(ctx, s.c, to, false)
	if err != nil {
		return 0, err
	}
	return uint64(state.Epoch), nil
}

func (s cursorSource) Skip(ctx context.Context, epoch uint64, n int64) (int64, error) {
	s.c.Epoch = group.Epoch(epoch)
	skipped, _, err := s.b.SkipCursor(ctx, s.c, n, false)
	return skipped, err
}

func (s cursorSource) Backlog(ctx context.Context) (cursor.Backlog, error) {
	return s.b.CursorBacklog(ctx, s.c)
}
