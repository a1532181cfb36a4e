package journal

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// salvageBytes is how much Salvage gathers before it saves.
const salvageBytes = 8 << 20

// Amend replaces the Data of some shards' checkpoints, in a journal that is not open.
// It needs only the checkpoints to be whole.
func Amend(fsys vfs.FS, dataDir string, data map[uint64][]byte) error {
	l, err := readCheckpointLog(fsys, filepath.Join(dataDir, DirName))
	if err == nil {
		err = l.open()
	}
	if err != nil {
		return err
	}
	for _, shard := range slices.Sorted(maps.Keys(data)) {
		var c Checkpoint
		if c, err = l.load(shard); err == nil {
			c.Data = data[shard]
			_, err = l.save([]Change{{Put, c}})
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, l.close())
}

// Edit replaces each record that a restart would replay for a shard with what edit returns, or
// drops it, in a journal that is not open. They all move to the shard's checkpoint in one step.
// In a damaged stream, it does so up to the damage.
func Edit(fsys vfs.FS, dataDir string, shard uint64, edit func(Record) (_ Record, keep bool)) error {
	s, damage := survey(fsys, filepath.Join(dataDir, DirName))
	if s == nil {
		return damage
	}
	if damage == nil { // No checkpoint may cover what a power cut could still take.
		if err := s.settle(); err != nil {
			return err
		}
	}
	l := s.checkpoints
	if err := l.open(); err != nil {
		return err
	}
	defer l.close()
	old, err := l.load(shard)
	if err != nil {
		return err
	}
	c := Checkpoint{Shard: shard, From: max(old.From, s.end), Data: old.Data}
	add := func(_ Pos, r Record) error {
		if r, keep := edit(r); keep {
			c.Tail = AppendRecord(c.Tail, r)
		}
		return nil
	}
	if err := EachRecord(0, old.Tail, add); err != nil {
		return err
	}
	err = s.eachRecord(func(pos Pos, r Record) error {
		if r.Shard != shard || pos < old.From {
			return nil
		}
		return add(pos, r)
	})
	if err == nil {
		_, err = l.save([]Change{{Put, c}})
	}
	return err
}

// eachRecord visits the readable records.
func (s *findings) eachRecord(visit func(Pos, Record) error) error {
	for _, f := range s.live {
		if err := f.replay(s.fs, 0, s.end, func(pos Pos, records []byte) error { return EachRecord(pos, records, visit) }); err != nil {
			return err
		}
	}
	return nil
}

// Salvage ends a damaged stream at its damage, in a journal that is not open. The records
// before it move to their shards' checkpoints, keep is given each file that has the damage or
// may have later records, and the stream starts afresh. Until that last step the journal
// stays damaged, so a crash only means running Salvage again.
func Salvage(fsys vfs.FS, dataDir string, keep func(path string) error) error {
	dir := filepath.Join(dataDir, DirName)
	s, damage := survey(fsys, dir)
	if s == nil || damage == nil {
		return damage
	}
	files, err := listFiles(fsys, dir)
	if err != nil {
		return err
	}
	l := s.checkpoints
	if err := l.open(); err != nil {
		return err
	}
	defer l.close()
	if err := s.moveToCheckpoints(); err != nil {
		return err
	}

	keepFrom, start := l.start.Shard, Checkpoint{Shard: s.nextSeq, From: max(s.end, l.covered, s.witnessed.end)}
	if len(s.live) > 0 {
		keepFrom = s.live[len(s.live)-1].seq()
	}
	for _, f := range files {
		if start.Shard = max(start.Shard, f.seq()+1); f.seq() >= keepFrom {
			if err := keep(f.path); err != nil {
				return err
			}
		}
	}
	if _, err := l.save([]Change{{actionStart, start}}); err != nil {
		return err
	}
	for _, f := range files {
		err = errors.Join(err, fsys.Remove(f.path))
	}
	return errors.Join(err, fsys.SyncDir(dir))
}

// moveToCheckpoints extends each checkpoint with its shard's readable records.
func (s *findings) moveToCheckpoints() error {
	l := s.checkpoints
	pending := map[uint64]*Change{}
	for _, shard := range l.shards() {
		c, err := l.load(shard)
		if err != nil {
			return err
		}
		pending[shard] = &Change{Extend, Checkpoint{Shard: shard, From: c.From}}
	}
	size := 0
	save := func() error {
		var changes []Change
		for _, shard := range slices.Sorted(maps.Keys(pending)) {
			if c := pending[shard]; len(c.Tail) > 0 {
				changes, c.Tail = append(changes, *c), nil
			}
		}
		size = 0
		_, err := l.save(changes)
		return err
	}
	move := func(pos Pos, r Record) error {
		c := pending[r.Shard]
		if c == nil || pos < c.From {
			return nil
		}
		c.Tail, c.From = AppendRecord(c.Tail, r), pos+r.Span()
		if size += r.storedBytes(); size < salvageBytes {
			return nil
		}
		return save()
	}
	if err := s.eachRecord(move); err != nil {
		return err
	}
	return save()
}
