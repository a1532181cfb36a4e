package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// unpinned is the pin of a shard that needs nothing in the journal.
const unpinned = journal.Pos(math.MaxUint64)

// ErrClosed is the error of a call to a driver that has been closed.
var ErrClosed = fault.New(fault.Closed, "the store is closed")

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

// Extent is a shard's claim on the journal.
type Extent struct {
	Spec shard.Spec

	slot    chan struct{} // held from Machine.Checkpoint to Done, and for good after removal
	lagging atomic.Bool

	mu      sync.Mutex
	from    journal.Pos // its checkpoint covers the records before this
	pin     journal.Pos // at or before its first record after that
	last    journal.Pos // the end of its last record
	tail    bool        // its checkpoint has a tail
	removed bool
}

// Touch says that the shard has records in [from, to).
func (e *Extent) Touch(from, to journal.Pos) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pin, e.last = min(e.pin, from), to
}

// Lagging reports whether the shard's entries were moved aside because its checkpoint
// hangs. It should take no more until that clears.
func (e *Extent) Lagging() bool { return e.lagging.Load() }

func (e *Extent) cover(from journal.Pos, tail bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.from, e.tail, e.pin = from, tail, max(e.pin, from)
	if e.last <= from {
		e.pin = unpinned
	}
}

type extentState struct {
	from, pin     journal.Pos
	tail, removed bool
}

func (e *Extent) state() extentState {
	e.mu.Lock()
	defer e.mu.Unlock()
	return extentState{e.from, e.pin, e.tail, e.removed}
}

// Checkpointer owns a node's journal on behalf of its driver. It records which shards exist,
// checkpoints them, and frees and scrubs the journal.
type Checkpointer struct {
	cfg     Config
	journal *journal.Journal
	host    Host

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
	return &Checkpointer{
		cfg: cfg, journal: j, host: host,
		extents: map[shard.ID]*Extent{}, dirs: map[string]shard.ID{}, unpurged: map[shard.ID]shard.Spec{},
		wake: make(chan struct{}, 1), stop: make(chan struct{}),
	}, nil
}

// Journal returns the journal, for the driver to write to.
func (k *Checkpointer) Journal() *journal.Journal { return k.journal }

// Recovery receives what a restart finds.
type Recovery struct {
	Restore func(*Extent, Saved) error
	// Replay is given a shard's records in order. Their data is valid until the next Flush.
	Replay func(journal.Record) error
	Flush  func()
}

// Recover finishes interrupted removals, restores every shard, and replays the journal.
func (k *Checkpointer) Recover(r Recovery) error {
	// Doomed directories go first: no machine should meet another's files.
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
	for i, c := range checkpoints {
		e := k.track(saved[i].Spec, c.From, len(c.Tail) > 0)
		if err := r.Restore(e, saved[i]); err != nil {
			return err
		}
		if err := journal.EachRecord(0, c.Tail, func(_ journal.Pos, rec journal.Record) error { return r.Replay(rec) }); err != nil {
			return err
		}
		r.Flush()
	}
	return k.journal.Replay(0, k.journal.End(), func(start journal.Pos, records []byte) error {
		defer r.Flush()
		return journal.EachRecord(start, records, func(pos journal.Pos, rec journal.Record) error {
			e := k.extents[shard.ID(rec.Shard)]
			if e == nil || pos < e.from {
				return nil
			}
			e.Touch(pos, pos+journal.Pos(journal.RecordHeaderBytes+len(rec.Data)))
			return r.Replay(rec)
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

// Create durably records new shards, with one sync. The driver runs one of Create,
// Forget and Purge at a time, and has written any records of an earlier shard with the same ID.
func (k *Checkpointer) Create(shards []Saved) ([]*Extent, error) {
	if err := k.checkNew(shards); err != nil {
		return nil, err
	}
	from := k.journal.End()
	changes := make([]journal.Change, len(shards))
	for i := range shards {
		changes[i] = shards[i].change(from, nil)
	}
	if err := k.journal.Save(changes...); err != nil {
		return nil, err
	}
	extents := make([]*Extent, len(shards))
	for i, s := range shards {
		extents[i] = k.track(s.Spec, from, false)
	}
	return extents, nil
}

func (k *Checkpointer) checkNew(shards []Saved) error {
	purgeErr := k.Purge()
	k.mu.Lock()
	defer k.mu.Unlock()
	dirs := map[string]shard.ID{}
	for _, s := range shards {
		if err := s.Spec.Check(); err != nil {
			return fault.New(fault.InvalidRequest, "%v", err)
		}
		if _, unpurged := k.unpurged[s.Spec.ID]; unpurged {
			return fmt.Errorf("the files of an earlier %s remain: %w", s.Spec, purgeErr)
		}
		if other := cmp.Or(k.dirs[s.Spec.Dir], dirs[s.Spec.Dir]); s.Spec.Dir != "" && other != 0 {
			return errors.Join(fault.New(fault.Busy, "%s needs the directory %s, which shard %d still has", s.Spec, s.Spec.Dir, other), purgeErr)
		}
		dirs[s.Spec.Dir] = s.Spec.ID
	}
	return nil
}

// Forget durably removes shards, and waits until none has a checkpoint under way.
// The driver then closes their machines and calls Purge.
func (k *Checkpointer) Forget(extents []*Extent) error {
	changes := make([]journal.Change, len(extents))
	for i, e := range extents {
		changes[i] = (&Saved{Spec: e.Spec, Removed: true}).change(0, nil)
	}
	k.saveMu.Lock()
	err := k.journal.Save(changes...)
	if err == nil {
		k.mu.Lock()
		for _, e := range extents {
			delete(k.extents, e.Spec.ID)
			k.unpurged[e.Spec.ID] = e.Spec
			e.mu.Lock()
			e.removed = true
			e.mu.Unlock()
		}
		k.mu.Unlock()
	}
	k.saveMu.Unlock()
	if err != nil {
		return err
	}
	for _, e := range extents {
		e.slot <- struct{}{}
	}
	return nil
}

// Purge deletes the files of removed shards.
func (k *Checkpointer) Purge() error {
	k.mu.Lock()
	unpurged := maps.Clone(k.unpurged)
	k.mu.Unlock()
	var changes []journal.Change
	var failed error
	parents := map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(unpurged)) {
		if dir := unpurged[id].Path(k.cfg.Dir); dir != "" {
			if err := k.cfg.FS.RemoveAll(dir); err != nil {
				k.mu.Lock()
				k.dirs[unpurged[id].Dir], failed = id, err
				k.mu.Unlock()
				continue
			}
			parents[filepath.Dir(dir)] = true
		}
		changes = append(changes, journal.Change{Action: journal.Delete, Checkpoint: journal.Checkpoint{Shard: uint64(id)}})
	}
	var err error
	for _, dir := range slices.Sorted(maps.Keys(parents)) {
		if synced := k.cfg.FS.SyncDir(dir); !errors.Is(synced, fs.ErrNotExist) {
			err = errors.Join(err, synced)
		}
	}
	if err == nil {
		err = k.journal.Save(changes...)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range changes {
		if id := shard.ID(c.Shard); err != nil {
			k.dirs[unpurged[id].Dir] = id
		} else {
			delete(k.dirs, unpurged[id].Dir)
			delete(k.unpurged, id)
		}
	}
	return errors.Join(failed, err)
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

// Checkpoint implements Driver.Checkpoint.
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

func (c extentState) dirty() bool { return c.pin != unpinned || c.tail }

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

// UnknownShard returns the error for a shard that is not here.
func UnknownShard(id shard.ID) error {
	return fault.New(fault.UnknownShard, "shard %d has been removed, or is not created yet", id)
}

// Scrub implements Driver.Scrub.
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

// Overwrite durably replaces a shard's checkpoint, and disowns all its records so far.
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

// Grew tells the checkpointer that more of the journal is settled.
func (k *Checkpointer) Grew() {
	if k.halfFull() {
		k.kick()
	}
}

// Stats describes a driver's journal and checkpoints. Its counts start at Open.
type Stats struct {
	Journal         journal.Stats
	JournalBytesMax int64
	Shards          int
	Checkpoints     uint64 // of one shard each
	MovedAsideBytes uint64
	Entries         uint64 // applied since recovery
	Stalls          uint64 // proposals that waited for room in the journal
	Stopped         int    // shards
}

// Stats returns the checkpointer's part of the figures.
func (k *Checkpointer) Stats() Stats {
	k.mu.Lock()
	shards := len(k.extents)
	k.mu.Unlock()
	return Stats{
		Journal: k.journal.Stats(), JournalBytesMax: k.cfg.JournalBytesMax, Shards: shards,
		Checkpoints: k.checkpoints.Load(), MovedAsideBytes: k.movedAside.Load(),
	}
}
