package cursor

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
)

// WaitMax is the longest that one Request waits. It is long so that an idle reader costs nothing.
const WaitMax = 5 * time.Minute

// Options names a cursor for its errors, and says how to read it.
type Options struct {
	Name        string
	Topic       string
	Partition   int32
	Uncommitted bool
	Wait        time.Duration // for each Request; zero is WaitMax
}

// Reader hands out a cursor's unacknowledged records, each once until it is rewound.
// Its methods may run concurrently.
type Reader struct {
	source  Source
	options Options
	turn    chan struct{} // held by the one call that is reading
	// changes is shared by acknowledgements, and held whole by a seek. So only a
	// request that its caller has given up on can arrive with a stale epoch.
	changes *semaphore.Weighted

	mu        sync.Mutex
	epoch     uint64
	place     place
	interrupt context.CancelFunc // ends the read under way
	seeks     int                // under way; no read starts until they end
}

// place is how far a Reader has got.
type place struct {
	from   int64
	missed bool   // the caller has been told that what lies below from is gone
	moves  uint64 // counts seeks and rewinds, which void a read under way
}

// NewReader returns a Reader that starts at the cursor's position, in the epoch that opening it gave.
func NewReader(source Source, epoch uint64, options Options) *Reader {
	if options.Wait == 0 {
		options.Wait = WaitMax
	}
	return &Reader{
		source: source, options: options, epoch: epoch,
		turn: make(chan struct{}, 1), changes: semaphore.NewWeighted(math.MaxInt64), interrupt: func() {},
	}
}

// Name returns the cursor's name.
func (r *Reader) Name() string { return r.options.Name }

// Source returns what the Reader reads from.
func (r *Reader) Source() Source { return r.source }

// Read returns up to limit records. With wait, the batch has at least one. Deleted records
// give a *MissedError once; the next call acknowledges them and goes on.
func (r *Reader) Read(ctx context.Context, limit int, wait bool) (*Batch, error) {
	if limit < 1 {
		return nil, fault.New(fault.InvalidRequest, "a cursor must be asked for at least one record, not %d", limit)
	}
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	req := Request{MaxRecords: limit, Uncommitted: r.options.Uncommitted}
	if wait {
		req.Wait = r.options.Wait
	}
	for {
		batch, err := r.readOnce(ctx, req)
		if err != nil || batch != nil && (len(batch.Records) > 0 || !wait) {
			return batch, err
		}
	}
}

// readOnce returns neither a batch nor an error if the reader was moved meanwhile.
func (r *Reader) readOnce(ctx context.Context, req Request) (batch *Batch, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.mu.Lock()
	start, seeking, epoch := r.place, r.seeks > 0, r.epoch
	r.interrupt = cancel
	r.mu.Unlock()

	if req.From = start.from; seeking {
		<-ctx.Done() // The seek interrupts us when it ends.
		err = ctx.Err()
	} else if start.missed {
		err = r.source.Ack(ctx, epoch, start.from, nil)
	}
	if err == nil {
		batch, err = r.source.Read(ctx, req)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.place.moves != start.moves {
		return nil, nil //nolint:nilnil // See above.
	}
	if err != nil {
		return nil, err
	}
	r.place.from, r.place.missed, r.epoch = batch.Next, batch.Missed > 0, batch.Epoch
	if o := r.options; batch.Missed > 0 {
		return nil, &MissedError{Cursor: o.Name, Topic: o.Topic, Partition: o.Partition, Count: batch.Missed, Next: batch.Next}
	}
	return batch, nil
}

// Rewind makes the next Read start again at the first unacknowledged record.
func (r *Reader) Rewind() { r.restart(0) }

func (r *Reader) restart(seeks int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seeks += seeks
	r.place = place{moves: r.place.moves + 1}
	r.interrupt()
}

// Seek moves the cursor, and forgets its single acknowledgements.
func (r *Reader) Seek(ctx context.Context, to record.Position) error {
	if err := r.changes.Acquire(ctx, math.MaxInt64); err != nil {
		return err
	}
	defer r.changes.Release(math.MaxInt64)
	r.restart(+1)
	defer r.restart(-1) // Even a seek that fails may have taken effect.
	epoch, err := r.source.Seek(ctx, to)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.epoch = epoch // After a failure it is zero until the next read.
	return err
}

// Epoch names the last seek that the reader knows of.
func (r *Reader) Epoch() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.epoch
}

func (r *Reader) acknowledge(ctx context.Context, before int64, offsets []int64) error {
	if err := r.changes.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.changes.Release(1)
	return r.source.Ack(ctx, r.Epoch(), before, offsets)
}

// MarkDelete acknowledges every record up to and including the one at offset.
func (r *Reader) MarkDelete(ctx context.Context, offset int64) error {
	before, err := Before(offset)
	if err != nil {
		return err
	}
	return r.acknowledge(ctx, before, nil)
}

// Before returns the bound below which lies everything up to and including an offset.
func Before(through int64) (int64, error) {
	if through < 0 || through == math.MaxInt64 {
		return 0, fault.New(fault.OffsetOutOfRange, "no record has offset %d", through)
	}
	return through + 1, nil
}

// Ack acknowledges single records.
func (r *Reader) Ack(ctx context.Context, offsets ...int64) error {
	return r.acknowledge(ctx, 0, offsets)
}

// Skip acknowledges the first n unacknowledged records, and returns how many there were.
func (r *Reader) Skip(ctx context.Context, n int64) (int64, error) {
	if err := r.changes.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer r.changes.Release(1)
	return r.source.Skip(ctx, r.Epoch(), n)
}

// Backlog measures what is unacknowledged.
func (r *Reader) Backlog(ctx context.Context) (Backlog, error) { return r.source.Backlog(ctx) }
