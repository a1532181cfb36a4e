package cleaner

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/oncelog/oncelog/internal/storage/segment"
)

const chunkBytes = 1 << 20

// Options bound a node's cleaning. A zero field takes its default.
type Options struct {
	// MemoryBytes is the size of the lanes' key maps together, at 20 bytes a key. With more
	// keys than fit in the largest, a job takes several passes. The default is 64 MiB.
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

// Cleaner compacts the logs of a node, one at a time in each of its lanes.
type Cleaner struct {
	opts     Options
	throttle *rate.Limiter
	lanes    [Lanes]lane

	mu      sync.Mutex
	running map[*segment.Log]chan struct{} // closed when the log's job ends
	failed  map[*segment.Log]failure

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
	opts.CheckpointBytes = cmp.Or(opts.CheckpointBytes, 256<<20)
	if opts.Now == nil {
		opts.Now = time.Now
	}
	c := &Cleaner{opts: opts, throttle: rate.NewLimiter(limitOf(opts.BytesPerSecond), chunkBytes),
		running: map[*segment.Log]chan struct{}{}, failed: map[*segment.Log]failure{}}
	for i := range c.lanes {
		c.lanes[i].turn = make(chan struct{}, 1)
	}
	c.SetLimits(opts.MemoryBytes, opts.BytesPerSecond)
	return c
}

func limitOf(bytesPerSecond int64) rate.Limit {
	return rate.Limit(cmp.Or(float64(bytesPerSecond), math.MaxFloat64))
}

// SetLimits replaces the Options' MemoryBytes and BytesPerSecond. A running job takes the new rate at once,
// and the new memory with its next pass.
func (c *Cleaner) SetLimits(memoryBytes, bytesPerSecond int64) {
	for i, shape := range laneShapes {
		c.lanes[i].memoryBytes.Store(cmp.Or(memoryBytes, 64<<20) / 16 * shape.sixteenths)
	}
	c.throttle.SetLimit(limitOf(bytesPerSecond))
}

// Stats returns the counters.
func (c *Cleaner) Stats() Stats {
	return Stats{
		Passes: c.passes.Load(), BytesRead: c.bytesRead.Load(), BytesWritten: c.bytesWritten.Load(),
		BytesFreed: c.bytesFreed.Load(), RecordsRemoved: c.recordsRemoved.Load(), Busy: time.Duration(c.busy.Load()),
	}
}

// Compact does what the target's settings make due, if anything. The work is durable,
// and the old files go, with the log's next checkpoint. It leaves alone a log that has a job already.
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
	acquired, err := c.acquire(ctx, t.Log, force)
	if !acquired {
		return Result{}, err
	}
	defer c.release(t.Log)
	l := &c.lanes[c.LaneOf(t)]
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	}
	defer func() { <-l.turn }()

	began := time.Now()
	j := &job{Target: t, cleaner: c, lane: l, checkpoint: checkpoint}
	err = j.run(ctx, force)
	for errors.Is(err, segment.ErrStale) { // Retention took segments from under it.
		err = j.run(ctx, force)
	}
	took := time.Since(began)
	if err != nil && ctx.Err() == nil && !errors.Is(err, errOvertaken) {
		c.mu.Lock()
		c.failed[t.Log] = failure{err, time.Now().Add(restFactor * took)}
		c.mu.Unlock()
	}
	c.busy.Add(int64(took))
	c.bytesFreed.Add(j.BytesFreed)
	c.recordsRemoved.Add(j.RecordsRemoved)
	return j.Result, err
}

// acquire makes the caller a log's only job, until release. A forced job waits for
// a running one, and ignores the pause that follows a failure. Any other gives up.
func (c *Cleaner) acquire(ctx context.Context, log *segment.Log, force bool) (acquired bool, _ error) {
	for {
		c.mu.Lock()
		now := time.Now()
		maps.DeleteFunc(c.failed, func(l *segment.Log, f failure) bool { return !now.Before(f.until) || force && l == log })
		other, err := c.running[log], c.failed[log].err
		if acquired = other == nil && err == nil; acquired {
			c.running[log] = make(chan struct{})
		}
		c.mu.Unlock()
		if acquired || !force {
			return acquired, err
		}
		select {
		case <-other:
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
}

func (c *Cleaner) release(log *segment.Log) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.running[log])
	delete(c.running, log)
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
