package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// Host is the driver, as its Checkpointer sees it.
type Host interface {
	// Capture fills in each capture, or sets its Err.
	Capture(captures []*Capture)
	// Stop stops a shard whose checkpoint has failed.
	Stop(id shard.ID, err error)
	// Touched returns a position before which every record has been passed to Extent.Touch.
	Touched() journal.Pos
	// Freed says that the journal has more room.
	Freed()
}

// Checkpointer owns a node's journal on behalf of its driver. It records which shards exist,
// checkpoints them, and frees and scrubs the journal.
type Checkpointer struct {
	cfg     Config
	journal *journal.Journal
	host    Host
	staging *staging

	saveMu vfs.Mutex // orders a shard's removal with its other checkpoints

	mu       sync.Mutex
	extents  map[shard.ID]*Extent
	dirs     map[string]shard.ID
	unpurged map[shard.ID]shard.Spec // removed, with files perhaps left
	waiting  []*request

	wake    chan struct{}
	stop    chan struct{}
	running sync.WaitGroup
	late    []*Capture // whose Sync outlasted StuckAfter; the loop's own

	checkpoints, movedAside atomic.Uint64
}

// OpenCheckpointer opens the journal. cfg must have its defaults.
func OpenCheckpointer(cfg Config, host Host) (*Checkpointer, error) {
	j, err := journal.Open(cfg.FS, cfg.Dir, journal.Options{
		FileBytesMax: min(max(cfg.JournalBytesMax/16, 16<<10), 64<<20),
		SyncNever:    cfg.SyncNever,
	})
	if err != nil {
		return nil, err
	}
	k := &Checkpointer{
		cfg: cfg, journal: j, host: host,
		extents: map[shard.ID]*Extent{}, dirs: map[string]shard.ID{}, unpurged: map[shard.ID]shard.Spec{},
		wake: make(chan struct{}, 1), stop: make(chan struct{}),
	}
	k.staging = newStaging(k)
	return k, nil
}

// Journal returns the journal, for the driver to write to.
func (k *Checkpointer) Journal() *journal.Journal { return k.journal }

// Recovery receives what a restart finds.
type Recovery struct {
	// Restore makes a shard's replica, and calls Extent.Attach.
	Restore func(*Extent, Saved) error
	// Replay is given a shard's records in order. Their data is valid until the next Flush.
	Replay func(journal.Record) error
	Flush  func()
	// Stop stops a shard, because the staged bytes of its next record cannot be read.
	Stop func(shard.ID, error)
}

// Recover finishes interrupted removals, restores every shard, and replays the journal.
func (k *Checkpointer) Recover(r Recovery) error {
	// Removed shards' directories are deleted first, so that no machine meets another's files.
	var saved []Saved
	var checkpoints []journal.Checkpoint
	for _, id := range k.journal.Shards() {
		c, err := k.journal.Load(id)
		if err != nil {
			return err
		}
		s, err := decodeSaved(c)
		if err != nil {
			return err
		}
		if c.Data = nil; s.Removed {
			k.unpurged[s.Spec.ID] = s.Spec
		} else {
			saved, checkpoints = append(saved, s), append(checkpoints, c)
		}
	}
	if err := k.Purge(); err != nil {
		k.cfg.Log.Warn("the files of a removed shard remain", "error", err)
	}
	references := byShard(k.journal.TakeReferences())
	p := &replayer{Recovery: r}
	for i, c := range checkpoints {
		e := k.track(saved[i].Spec, c.From, len(c.Tail) > 0)
		var err error
		if e.references, err = referencesOf(c, references[c.Shard]); err != nil {
			return err
		}
		if err := r.Restore(e, saved[i]); err != nil {
			return err
		}
		if err := journal.EachRecord(0, c.Tail, func(_ journal.Pos, rec journal.Record) error { return p.replay(e, rec) }); err != nil {
			return err
		}
		p.flush()
	}
	return k.journal.Replay(0, k.journal.End(), func(start journal.Pos, records []byte) error {
		defer p.flush()
		return journal.EachRecord(start, records, func(pos journal.Pos, rec journal.Record) error {
			e := k.extents[shard.ID(rec.Shard)]
			if e == nil || pos < e.from {
				return nil
			}
			e.Touch(pos, pos+rec.Span())
			return p.replay(e, rec)
		})
	})
}

func (k *Checkpointer) track(spec shard.Spec, from journal.Pos, tail bool) *Extent {
	e := &Extent{Spec: spec, slot: make(chan struct{}, 1), from: from, pin: unpinned, tail: tail}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.extents[spec.ID], k.dirs[spec.Dir] = e, spec.ID
	return e
}

// all returns the shards that match, ordered by ID.
func (k *Checkpointer) all(match func(extentState) bool) []*Extent {
	k.mu.Lock()
	extents := slices.Collect(maps.Values(k.extents))
	k.mu.Unlock()
	extents = slices.DeleteFunc(extents, func(e *Extent) bool { return !match(e.state()) })
	slices.SortFunc(extents, func(a, b *Extent) int { return cmp.Compare(a.Spec.ID, b.Spec.ID) })
	return extents
}

// request is work for the loop: a job, or else a checkpoint that others may share.
type request struct {
	job     func() error
	extents []*Extent
	done    chan error
}

func (k *Checkpointer) submit(ctx context.Context, r *request) error {
	r.done = make(chan error, 1)
	k.mu.Lock()
	k.waiting = append(k.waiting, r)
	k.mu.Unlock()
	k.kick()
	var err error
	select {
	case err = <-r.done:
		return err
	case <-ctx.Done():
		err = ctx.Err()
	case <-k.stop:
		err = ErrClosed
	}
	k.mu.Lock()
	i := slices.Index(k.waiting, r)
	if i >= 0 {
		k.waiting = slices.Delete(k.waiting, i, i+1)
	}
	k.mu.Unlock()
	if i < 0 && r.job != nil { // It has begun, and may be using what the caller lent it.
		return <-r.done
	}
	return err
}

func (k *Checkpointer) kick() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// Checkpoint does the work of Driver.Checkpoint.
func (k *Checkpointer) Checkpoint(ctx context.Context, ids ...shard.ID) error {
	if len(ids) == 0 {
		return k.submit(ctx, &request{extents: k.all(extentState.dirty)})
	}
	extents, err := k.lookup(ids)
	if err != nil {
		return err
	}
	return k.submit(ctx, &request{extents: extents})
}

func (k *Checkpointer) lookup(ids []shard.ID) ([]*Extent, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	extents := make([]*Extent, len(ids))
	for i, id := range ids {
		if extents[i] = k.extents[id]; extents[i] == nil {
			return nil, UnknownShard(id)
		}
	}
	return extents, nil
}

// Scrub does the work of Driver.Scrub.
func (k *Checkpointer) Scrub(ctx context.Context) error { return k.submit(ctx, &request{job: k.scrub}) }

// Visit checkpoints shards with one call to Host.Capture, and calls visit for each
// while its files are sure to stay.
func (k *Checkpointer) Visit(ctx context.Context, ids []shard.ID, visit func(*Capture) error) error {
	extents, err := k.lookup(ids)
	if err != nil {
		return err
	}
	return k.submit(ctx, &request{job: func() error { return firstError(extents, k.checkpointBatch(extents, visit)) }})
}

// Overwrite durably replaces a shard's checkpoint, so that none of its records so far is replayed.
// The driver has written those, and fails the shard's captures meanwhile.
func (k *Checkpointer) Overwrite(ctx context.Context, e *Extent, saved Saved) error {
	return k.submit(ctx, &request{job: func() error {
		select {
		case e.slot <- struct{}{}:
		default:
			return k.SlowError(e)
		}
		c := &Capture{Extent: e, Saved: saved, From: k.journal.End()}
		defer c.finish(true)
		return k.save([]*Capture{c})
	}})
}

// Amend durably replaces the checkpoint of a shard that has had no records since it was
// created or overwritten, and of which no capture can succeed yet.
func (k *Checkpointer) Amend(e *Extent, saved Saved) error {
	return k.save([]*Capture{{Extent: e, Saved: saved, From: e.state().from}})
}

// Full reports whether the journal is at its cap.
func (k *Checkpointer) Full() bool { return k.journal.LiveBytes() >= k.cfg.JournalBytesMax }

func (k *Checkpointer) halfFull() bool { return k.journal.LiveBytes() >= k.cfg.JournalBytesMax/2 }

// Grew tells the checkpointer that the journal has grown, so that it frees some if need be.
func (k *Checkpointer) Grew() {
	if k.halfFull() {
		k.kick()
	}
}
