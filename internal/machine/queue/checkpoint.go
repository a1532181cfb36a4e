package queue

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
)

// A checkpoint's cost follows what has changed. Up to inlineItemsMax changed items are in its
// state, and more are appended to the state file. docs/format/queues.md has the layouts.
const inlineItemsMax = 8192

// Saved is the queues' part of a partition's checkpoint.
type Saved struct {
	Queues  []savedQueue `cbor:"1,keyasint,omitempty"`
	Dropped []Ref        `cbor:"2,keyasint,omitempty"`
	File    fileRef      `cbor:"3,keyasint,omitzero"`
	// Changes follow those in the file.
	Changes []byte `cbor:"4,keyasint,omitempty"`
}

type savedQueue struct {
	Head head `cbor:"1,keyasint"`
	// Needs is the first offset that is unsettled or has no copy. A repair goes back to it.
	Needs   int64             `cbor:"2,keyasint,omitempty"`
	Leases  []lease           `cbor:"3,keyasint,omitempty"`
	Txns    map[int64][]int64 `cbor:"4,keyasint,omitempty"`
	History []byte            `cbor:"5,keyasint,omitempty"`
}

func (q *queue) save() savedQueue {
	s := savedQueue{Head: q.head, Needs: q.first(unsettled | uncopied), History: q.history.encode(), Txns: map[int64][]int64{}}
	for _, l := range q.leasesWhere(func(*lease) bool { return true }) {
		s.Leases = append(s.Leases, lease{Number: l.Number, Owner: l.Owner, Length: l.Length})
	}
	for producer, offsets := range q.txns {
		s.Txns[producer] = slices.Sorted(maps.Keys(offsets))
	}
	return s
}

// eachDirty calls visit on the items that the file lacks, or on all.
func (q *queue) eachDirty(all bool, visit func(slot)) {
	for _, c := range q.items.chunks {
		if !all && !c.dirty {
			continue
		}
		for i := range c.items {
			if it := &c.items[i]; it.stage != gone && (all || it.dirty) {
				visit(slot{it, c})
			}
		}
	}
}

func (q *queue) countChanges(all bool) (n int) {
	if all {
		return q.count(anyStage)
	}
	q.eachDirty(false, func(slot) { n++ })
	return n + len(q.items.dropped)
}

// appendChanges adds a section with what the file lacks, or with all items. filed says that it goes to the file.
func (q *queue) appendChanges(dst []byte, all, filed bool) []byte {
	if all {
		q.items.dropped = nil
	}
	count := q.countChanges(all)
	if count == 0 {
		return dst
	}
	dst = codec.AppendInts(dst, int64(q.Born), int64(count))
	var last item
	for _, offset := range q.items.dropped {
		dst, last.offset = codec.AppendInts(dst, int64(gone), offset-last.offset), offset
	}
	q.eachDirty(all, func(s slot) {
		dst = codec.AppendInts(dst, int64(s.stage), s.offset-last.offset, int64(s.attempts), s.at-last.at, int64(s.lease-last.lease))
		if dst, last = codec.AppendUints(dst, s.key), *s.item; anyDead.has(s.stage) {
			dst = codec.AppendString(codec.AppendInts(dst, int64(s.cause)), q.reasons[s.offset])
		}
		if filed || all {
			s.filed, s.dirty, s.chunk.dirty = filed, !filed, !filed
		}
	})
	if filed {
		q.items.dropped = nil
		for _, c := range q.items.chunks {
			c.dirty = false
		}
	}
	return dst
}

// Checkpoint is the queues' state on its way to the disk.
type Checkpoint struct {
	// Saved is nil if there is nothing to store. It is complete once Sync has returned.
	Saved *Saved

	file *stateFile
	data []byte // to append to the file
}

// Checkpoint captures the state. There is one at a time, and it ends with Done.
func (s *State) Checkpoint() *Checkpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, queues := &s.file, s.sorted()
	c := &Checkpoint{file: f}
	if len(queues) == 0 && len(s.dropped) == 0 {
		return c
	}
	c.Saved = &Saved{Dropped: slices.Clone(s.dropped)}
	total, changes := 0, 0
	for _, q := range queues {
		c.Saved.Queues = append(c.Saved.Queues, q.save())
		total, changes = total+q.count(anyStage), changes+q.countChanges(false)
	}
	// The file is written afresh once half of it is out of date.
	all := total <= inlineItemsMax || f.Size == 0 || f.unsure || f.Changes+changes > 2*total
	if all {
		changes, f.fileRef, f.unsure = total, fileRef{Generation: f.Generation}, false
	}
	filed := changes > inlineItemsMax
	var data []byte
	for _, q := range queues {
		data = q.appendChanges(data, all, filed)
	}
	if c.Saved.File = f.fileRef; !filed {
		c.Saved.Changes = data
		return c
	}
	if c.data, c.Saved.File.Changes = data, f.Changes+changes; all {
		f.Generation++
		c.Saved.File.Generation = f.Generation
	}
	return c
}

// Sync makes the state file durable.
func (c *Checkpoint) Sync() error {
	if c.data == nil {
		return nil
	}
	return c.file.write(&c.Saved.File, c.data)
}

// Files lists the files that the state needs.
func (c *Checkpoint) Files() []shard.File { return c.Saved.Files() }

// Done ends the checkpoint, and deletes the files that a durable one does not need.
func (c *Checkpoint) Done(durable bool) {
	f := c.file
	if c.data != nil {
		f.fileRef, f.unsure, f.hasFiles = c.Saved.File, !durable, true
	}
	if durable && f.hasFiles && f.removeUnlisted() == nil { // Otherwise the next one tries again.
		f.hasFiles = f.Size > 0
	}
}

// Restore loads what a checkpoint saved, which may be nil, from a partition's directory.
func (s *State) Restore(fsys vfs.FS, dir string, saved *Saved) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if saved == nil {
		saved = new(Saved)
	}
	s.file = stateFile{fileRef: saved.File, fs: fsys, dir: dir, hasFiles: saved.File.Size > 0}
	data, err := s.file.restore()
	if err != nil {
		return err
	}
	if s.queues, err = load(saved, data); err != nil {
		return fault.New(fault.Damaged, "the state of its queues cannot be read: %v", err)
	}
	s.dropped = saved.Dropped
	return nil
}

// loading gathers a queue's changes, the oldest first.
type loading struct {
	changes []item
	reasons map[int64]string
}

func load(saved *Saved, file []byte) (map[string]*queue, error) {
	byBirth := map[uint64]*loading{}
	for i := range saved.Queues {
		byBirth[saved.Queues[i].Head.Born] = &loading{reasons: map[int64]string{}}
	}
	if err := errors.Join(readChanges(file, true, byBirth), readChanges(saved.Changes, false, byBirth)); err != nil {
		return nil, err
	}
	queues := map[string]*queue{}
	for i := range saved.Queues {
		s := &saved.Queues[i]
		q := newQueue(s.Head)
		if err := q.load(s, byBirth[q.Born]); err != nil {
			return nil, err
		}
		queues[q.Ref.Name] = q
	}
	return queues, nil
}

func readChanges(data []byte, filed bool, byBirth map[uint64]*loading) error {
	d := codec.Decoder{Data: data}
	for len(d.Data) > 0 {
		into, count := byBirth[uint64(d.Int())], d.Count(2)
		if into == nil { // The queue has been dropped.
			into = &loading{reasons: map[int64]string{}}
		}
		into.changes = slices.Grow(into.changes, count)
		it := item{filed: filed, dirty: !filed}
		for range count {
			st := d.Int()
			if it.offset += d.Int(); st < 0 || st >= int64(stageCount) || it.offset < 0 {
				return codec.ErrMalformed
			}
			if it.stage, it.cause = stage(st), 0; it.stage != gone {
				it.attempts, it.at, it.lease, it.key = int32(d.Int()), it.at+d.Int(), it.lease+uint64(d.Int()), d.Uint()
			}
			if anyDead.has(it.stage) {
				it.cause = Cause(d.Int())
				if reason := d.Bytes(); len(reason) > 0 {
					into.reasons[it.offset] = string(reason)
				} else {
					delete(into.reasons, it.offset)
				}
			}
			into.changes = append(into.changes, it)
		}
	}
	return d.Err()
}

func (q *queue) load(s *savedQueue, from *loading) error {
	for i := range s.Leases {
		l := s.Leases[i]
		l.nextLapse, q.leases[l.Number] = never, &l
	}
	changes := from.changes
	slices.SortStableFunc(changes, func(a, b item) int { return cmp.Compare(a.offset, b.offset) })
	inTxns, filed := 0, false
	for i, it := range changes {
		if filed = filed || it.filed; i+1 < len(changes) && changes[i+1].offset == it.offset {
			continue
		}
		if it.filed, filed = filed, false; it.stage == gone {
			if it.dirty {
				q.items.dropped = append(q.items.dropped, it.offset)
			}
			continue
		}
		l := q.leases[it.lease]
		if it.offset >= q.Frontier || inFlight.has(it.stage) && l == nil {
			return errors.New("a record is past the frontier, or in flight with no lease")
		}
		q.index(q.items.add(it, len(changes)-i))
		switch {
		case anyDead.has(it.stage):
			q.setReason(it.offset, from.reasons[it.offset])
		case inFlight.has(it.stage):
			l.offsets, l.held = append(l.offsets, it.offset), l.held+1
			l.nextLapse, q.nextLapse = min(l.nextLapse, it.at), min(q.nextLapse, it.at)
		}
		if it.stage == staged || it.stage == copying {
			inTxns++
		}
	}
	seen := map[int64]bool{}
	for producer, offsets := range s.Txns {
		for _, offset := range offsets {
			if s := q.items.find(offset); s.item == nil || s.stage != staged && s.stage != copying || seen[offset] {
				return errors.New("a transaction names a record that is not its own")
			}
			seen[offset] = true
			q.enlist(producer, offset)
		}
	}
	if len(seen) != inTxns {
		return errors.New("a record waits for no transaction")
	}
	return q.history.decode(s.History)
}
