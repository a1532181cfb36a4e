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
	// Settled returns a position before which every record has been passed to Held.Touch.
	Settled() journal.Pos
	// Freed says that the journal has more room.
	Freed()
}

// Held is a shard's claim on the journal.
type Held struct {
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
func (h *Held) Touch(from, to journal.Pos) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pin, h.last = min(h.pin, from), to
}

// Lagging reports whether the shard's entries were moved aside because its checkpoint
// hangs. It should take no more until that clears.
func (h *Held) Lagging() bool { return h.lagging.Load() }

func (h *Held) cover(from journal.Pos, tail bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.from, h.tail, h.pin = from, tail, max(h.pin, from)
	if h.last <= from {
		h.pin = unpinned
	}
}

type claim struct {
	from, pin     journal.Pos
	tail, removed bool
}

func (h *Held) claim() claim {
	h.mu.Lock()
	defer h.mu.Unlock()
	return claim{h.from, h.pin, h.tail, h.removed}
}

// Checkpointer owns a node's journal on behalf of its driver. It records which shards exist,
// checkpoints them, and frees and scrubs the journal.
type Checkpointer struct {
	cfg     Config
	journal *journal.Journal
	host    Host

	saveMu vfs.Mutex // orders a shard's removal with its other checkpoints

	mu      sync.Mutex
	held    map[shard.ID]*Held
	dirs    map[string]shard.ID
	doomed  map[shard.ID]shard.Spec // removed, with files perhaps left
	waiting []*request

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
		held: map[shard.ID]*Held{}, dirs: map[string]shard.ID{}, doomed: map[shard.ID]shard.Spec{},
		wake: make(chan struct{}, 1), stop: make(chan struct{}),
	}, nil
}

// Journal returns the journal, for the driver to write to.
func (k *Checkpointer) Journal() *journal.Journal { return k.journal }

// Recovery receives what a restart finds.
type Recovery struct {
	Restore func(*Held, Saved) error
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
			k.doomed[s.Spec.ID] = s.Spec
		} else {
			saved, checkpoints = append(saved, s), append(checkpoints, c)
		}
	}
	if err := k.Purge(); err != nil {
		k.cfg.Log.Warn("the files of a removed shard remain", "error", err)
	}
	for i, c := range checkpoints {
		h := k.hold(saved[i].Spec, c.From, len(c.Tail) > 0)
		if err := r.Restore(h, saved[i]); err != nil {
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
			h := k.held[shard.ID(rec.Shard)]
			if h == nil || pos < h.from {
				return nil
			}
			h.Touch(pos, pos+journal.Pos(journal.RecordHeaderBytes+len(rec.Data)))
			return r.Replay(rec)
		})
	})
}

func (k *Checkpointer) hold(spec shard.Spec, from journal.Pos, tail bool) *Held {
	h := &Held{Spec: spec, slot: make(chan struct{}, 1), from: from, pin: unpinned, tail: tail}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.held[spec.ID], k.dirs[spec.Dir] = h, spec.ID
	return h
}

// all returns the shards that match, ordered by ID.
func (k *Checkpointer) all(match func(claim) bool) []*Held {
	k.mu.Lock()
	held := slices.Collect(maps.Values(k.held))
	k.mu.Unlock()
	held = slices.DeleteFunc(held, func(h *Held) bool { return !match(h.claim()) })
	slices.SortFunc(held, func(a, b *Held) int { return cmp.Compare(a.Spec.ID, b.Spec.ID) })
	return held
}

// Create durably records new shards, with one sync. The driver runs one of Create,
// Forget and Purge at a time, and has written any records of an earlier shard with the same ID.
func (k *Checkpointer) Create(shards []Saved) ([]*Held, error) {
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
	held := make([]*Held, len(shards))
	for i, s := range shards {
		held[i] = k.hold(s.Spec, from, false)
	}
	return held, nil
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
		if _, doomed := k.doomed[s.Spec.ID]; doomed {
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
func (k *Checkpointer) Forget(held []*Held) error {
	changes := make([]journal.Change, len(held))
	for i, h := range held {
		changes[i] = (&Saved{Spec: h.Spec, Removed: true}).change(0, nil)
	}
	k.saveMu.Lock()
	err := k.journal.Save(changes...)
	if err == nil {
		k.mu.Lock()
		for _, h := range held {
			delete(k.held, h.Spec.ID)
			k.doomed[h.Spec.ID] = h.Spec
			h.mu.Lock()
			h.removed = true
			h.mu.Unlock()
		}
		k.mu.Unlock()
	}
	k.saveMu.Unlock()
	if err != nil {
		return err
	}
	for _, h := range held {
		h.slot <- struct{}{}
	}
	return nil
}

// Purge deletes the files of removed shards.
func (k *Checkpointer) Purge() error {
	k.mu.Lock()
	doomed := maps.Clone(k.doomed)
	k.mu.Unlock()
	var changes []journal.Change
	var failed error
	parents := map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(doomed)) {
		if dir := doomed[id].Path(k.cfg.Dir); dir != "" {
			if err := k.cfg.FS.RemoveAll(dir); err != nil {
				k.mu.Lock()
				k.dirs[doomed[id].Dir], failed = id, err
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
			k.dirs[doomed[id].Dir] = id
		} else {
			delete(k.dirs, doomed[id].Dir)
			delete(k.doomed, id)
		}
	}
	return errors.Join(failed, err)
}

// request is work for the loop: a job, or else a checkpoint that others may share.
type request struct {
	job  func() error
	held []*Held
	done chan error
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
		return k.submit(ctx, &request{held: k.all(claim.dirty)})
	}
	held, err := k.lookup(ids)
	if err != nil {
		return err
	}
	return k.submit(ctx, &request{held: held})
}

func (c claim) dirty() bool { return c.pin != unpinned || c.tail }

func (k *Checkpointer) lookup(ids []shard.ID) ([]*Held, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	held := make([]*Held, len(ids))
	for i, id := range ids {
		if held[i] = k.held[id]; held[i] == nil {
			return nil, UnknownShard(id)
		}
	}
	return held, nil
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
	held, err := k.lookup(ids)
	if err != nil {
		return err
	}
	return k.submit(ctx, &request{job: func() error { return firstError(held, k.checkpointBatch(held, visit)) }})
}

// Overwrite durably replaces a shard's checkpoint, and disowns all its records so far.
// The driver has written those, and fails the shard's captures meanwhile.
func (k *Checkpointer) Overwrite(ctx context.Context, h *Held, saved Saved) error {
	return k.submit(ctx, &request{job: func() error {
		select {
		case h.slot <- struct{}{}:
		default:
			return k.errSlow(h)
		}
		c := &Capture{Held: h, Saved: saved, From: k.journal.End()}
		defer c.finish(true)
		return k.save([]*Capture{c})
	}})
}

// Amend durably replaces the checkpoint of a shard that has had no records since it was
// created or overwritten, and of which no capture can succeed yet.
func (k *Checkpointer) Amend(h *Held, saved Saved) error {
	return k.save([]*Capture{{Held: h, Saved: saved, From: h.claim().from}})
}

// Full reports whether the journal is at its cap.
func (k *Checkpointer) Full() bool { return k.journal.LiveBytes() >= k.cfg.JournalBytesMax }

func (k *Checkpointer) pressed() bool { return k.journal.LiveBytes() >= k.cfg.JournalBytesMax/2 }

// Grew tells the checkpointer that more of the journal is settled.
func (k *Checkpointer) Grew() {
	if k.pressed() {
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
	shards := len(k.held)
	k.mu.Unlock()
	return Stats{
		Journal: k.journal.Stats(), JournalBytesMax: k.cfg.JournalBytesMax, Shards: shards,
		Checkpoints: k.checkpoints.Load(), MovedAsideBytes: k.movedAside.Load(),
	}
}
