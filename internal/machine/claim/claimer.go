package claim

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// QueuedBytesMax bounds the appends that wait for their claims on one node. Further ones wait to be queued.
	QueuedBytesMax = 64 << 20
	// queuedOverheadBytes is what an append counts for beside its records.
	queuedOverheadBytes = 1 << 10
	// lookBytes is what it counts for each partition in which it looks for strays.
	lookBytes = 384
	// WaitMax is how long an append may wait for its claims. Then it is refused with a retriable error.
	WaitMax = 20 * time.Second
	// drainMax is how long Close waits for queued appends.
	drainMax = 5 * time.Second
)

// Options is what a Claimer needs of its node.
type Options struct {
	// Router repeats a message through elections.
	Router shard.Router
	// Local returns this node's replica of a shard, or nil.
	Local func(shard.ID) shard.Replica
	// Dispatch starts committing what has been proposed.
	Dispatch func()
	// Partitions returns the shards of a topic, as far as this node knows them.
	Partitions func(topic string) []shard.ID
}

// Claimer carries the claims of all the partitions that one node leads. It has no goroutine while they are idle.
type Claimer struct {
	opts Options
	room *semaphore.Weighted

	life    context.Context
	stop    context.CancelCauseFunc
	spawnMu sync.RWMutex // keeps workers from growing once life has ended
	workers sync.WaitGroup

	mu     sync.Mutex
	topics map[shard.ID]*topic // by the first partition
}

var errClosed = fault.New(fault.Closed, "the store is closed")

// NewClaimer returns a Claimer. It first calls opts' functions once a partition has something to send.
func NewClaimer(opts Options) *Claimer {
	c := &Claimer{opts: opts, room: semaphore.NewWeighted(QueuedBytesMax), topics: map[shard.ID]*topic{}}
	c.life, c.stop = context.WithCancelCause(context.Background())
	return c
}

// Close lets the queued appends finish, refuses what is left of them, and waits for all goroutines.
// Call it while the shards still run.
func (c *Claimer) Close() {
	ctx, cancel := context.WithTimeout(c.life, drainMax)
	defer cancel()
	drained := c.room.Acquire(ctx, QueuedBytesMax) == nil
	c.spawnMu.Lock()
	c.stop(errClosed)
	c.spawnMu.Unlock()
	if drained {
		c.room.Release(QueuedBytesMax)
	}
	for _, t := range c.allTopics() {
		t.mu.Lock()
		leaders := slices.Collect(maps.Keys(t.leaders))
		t.mu.Unlock()
		for _, l := range leaders {
			l.End(errClosed)
		}
	}
	c.workers.Wait()
}

func (c *Claimer) allTopics() []*topic {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.topics))
}

// spawn runs work on a goroutine that Close waits for, unless the Claimer has closed.
func (c *Claimer) spawn(work func()) {
	c.spawnMu.RLock()
	defer c.spawnMu.RUnlock()
	if c.life.Err() == nil {
		c.workers.Go(work)
	}
}

// after is spawn after a pause. It costs no goroutine meanwhile.
func (c *Claimer) after(pause time.Duration, work func()) {
	time.AfterFunc(pause, func() { c.spawn(work) })
}

// ask asks each claim's partition about it, all at once. It returns the verdicts that it got, and the first error.
func (c *Claimer) ask(ctx context.Context, refs []Ref, rival *Age, by Attempt) (verdicts []Verdict, failure error) {
	byPartition := map[shard.ID][]Ref{}
	for _, ref := range refs {
		byPartition[ref.Attempt.Partition] = append(byPartition[ref.Attempt.Partition], ref)
	}
	var asking sync.WaitGroup
	var mu sync.Mutex
	for id, refs := range byPartition {
		asking.Go(func() {
			got, err := Ask.Call(ctx, c.opts.Router, id, &Question{Refs: refs, Rival: rival, By: by})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				verdicts = append(verdicts, *got...)
			} else if failure == nil {
				failure = err
			}
		})
	}
	asking.Wait()
	return verdicts, failure
}

// Resolve asks about claims that a home holds, and returns once it has acted on the answers.
// Claims whose appends or transactions are still under way stay.
func (c *Claimer) Resolve(ctx context.Context, home shard.ID, refs []Ref) error {
	verdicts, failure := c.ask(ctx, refs, nil, Attempt{})
	if verdicts = slices.DeleteFunc(verdicts, func(v Verdict) bool { return v.Fate != Void && v.Fate != Stored }); len(verdicts) > 0 {
		// A partition that is down may have used up ctx, and must not keep the others' claims open.
		ctx, cancel := context.WithTimeout(c.life, WaitMax)
		defer cancel()
		if _, err := Claim.Call(ctx, c.opts.Router, home, &Request{Verdicts: verdicts}); err != nil {
			return err
		}
	}
	return failure
}
