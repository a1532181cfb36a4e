package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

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
