package cleaner

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/oncelog/oncelog/internal/segment"
)

const chunkBytes = 1 << 20

// Options bound a node's cleaning. A zero field takes its default.
type Options struct {
	// MemoryBytes is the size of the key map, at 20 bytes a key. With more keys than fit,
	// a job takes several passes. The default is 64 MiB.
	MemoryBytes int64
	// BytesPerSecond bounds reading and writing together. The default is no bound.
	BytesPerSecond int64
	// CheckpointBytes is how much a job replaces before it asks for a checkpoint, until
	// which the old segments keep their space. The default is 256 MiB.
	CheckpointBytes int64
	// Room, if set, is asked after each mebibyte that a job writes, and its error ends the job.
	Room func() error
	// Now is the clock that segments were stamped by. The default is time.Now.
	Now func() time.Time
}

// Cleaner compacts the logs of a node, one at a time.
type Cleaner struct {
	opts     Options
	throttle *rate.Limiter
	turn     chan struct{} // held by the job that runs, and guards keys, chunk and failed
	keys     keyMap
	chunk    []byte
	failed   map[*segment.Log]failure

	passes, bytesRead, bytesWritten, bytesFreed, recordsRemoved, busy atomic.Int64
}

// failure keeps Compact from a log for restFactor times as long as its failed job took,
// so that a damaged segment or a full disk does not have it read over and over.
type failure struct {
	err   error
	until time.Time
}

const restFactor = 20

// Stats count a Cleaner's work since it was made.
type Stats struct {
	Passes         int64
	BytesRead      int64
	BytesWritten   int64
	BytesFreed     int64
	RecordsRemoved int64
	Busy           time.Duration
}

// Result is what one job did.
type Result struct {
	RecordsRemoved int64
	BytesFreed     int64
	// Clean is the offset below which no record is superseded by another below it.
	Clean int64
}

// Checkpointer returns once a checkpoint of the target's shard is durable.
type Checkpointer func(context.Context) error

// New returns a Cleaner, which holds no memory until it has work.
func New(opts Options) *Cleaner {
	opts.MemoryBytes = cmp.Or(opts.MemoryBytes, 64<<20)
	opts.CheckpointBytes = cmp.Or(opts.CheckpointBytes, 256<<20)
	if opts.Now == nil {
		opts.Now = time.Now
	}
	limit := rate.Limit(cmp.Or(float64(opts.BytesPerSecond), math.MaxFloat64))
	return &Cleaner{opts: opts, throttle: rate.NewLimiter(limit, chunkBytes), turn: make(chan struct{}, 1), failed: map[*segment.Log]failure{}}
}

// Stats returns the counters.
func (c *Cleaner) Stats() Stats {
	return Stats{
		Passes: c.passes.Load(), BytesRead: c.bytesRead.Load(), BytesWritten: c.bytesWritten.Load(),
		BytesFreed: c.bytesFreed.Load(), RecordsRemoved: c.recordsRemoved.Load(), Busy: time.Duration(c.busy.Load()),
	}
}

// Rest gives back the key map's memory, unless a job is running.
func (c *Cleaner) Rest() {
	select {
	case c.turn <- struct{}{}:
		c.keys, c.chunk = keyMap{}, nil
		<-c.turn
	default:
	}
}

// Compact does what the target's settings make due, if anything. The work is durable,
// and the old files go, with the log's next checkpoint.
func (c *Cleaner) Compact(ctx context.Context, t Target, checkpoint Checkpointer) (Result, error) {
	return c.run(ctx, t, checkpoint, false)
}

// Force is Compact without waiting for a dirty ratio, a deadline or a roll. Whatever the
// cleanup policy, it also cuts out of the first segment the records below the log start.
// It still stops at the last stable offset and at min.compaction.lag.ms.
func (c *Cleaner) Force(ctx context.Context, t Target, checkpoint Checkpointer) (Result, error) {
	return c.run(ctx, t, checkpoint, true)
}

func (c *Cleaner) run(ctx context.Context, t Target, checkpoint Checkpointer, force bool) (Result, error) {
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	}
	defer func() { <-c.turn }()
	began := time.Now()
	maps.DeleteFunc(c.failed, func(log *segment.Log, f failure) bool { return !began.Before(f.until) || force && log == t.Log })
	if f, ok := c.failed[t.Log]; ok {
		return Result{}, f.err
	}

	j := &job{Target: t, cleaner: c, checkpoint: checkpoint}
	err := j.run(ctx, force)
	for errors.Is(err, segment.ErrStale) { // Retention took segments from under it.
		err = j.run(ctx, force)
	}
	took := time.Since(began)
	if err != nil && ctx.Err() == nil {
		c.failed[t.Log] = failure{err, time.Now().Add(restFactor * took)}
	}
	c.busy.Add(int64(took))
	c.bytesFreed.Add(j.BytesFreed)
	c.recordsRemoved.Add(j.RecordsRemoved)
	return j.Result, err
}

// spend waits until n more bytes of I/O are within the rate.
func (c *Cleaner) spend(ctx context.Context, counter *atomic.Int64, n int) error {
	counter.Add(int64(n))
	for ; n > 0; n -= chunkBytes {
		if delay := c.throttle.ReserveN(time.Now(), min(n, chunkBytes)).Delay(); delay > 0 {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	return context.Cause(ctx)
}
