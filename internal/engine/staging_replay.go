package engine

import (
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// loadedBytesMax is how much of staged records a restart holds in memory before it flushes them.
const loadedBytesMax = 4 << 20

// Attach tells the extent which replica runs its shard, and has the replica's machine hold
// what the journal refers to. Call it before the machine's Restore.
func (e *Extent) Attach(r shard.Replica) error {
	e.mu.Lock()
	references := e.references
	e.replica, e.references = r, nil
	e.mu.Unlock()
	stager, _ := e.stager()
	for _, ref := range references {
		if stager == nil {
			return errStrayReference(e)
		}
		if err := stager.Hold(uint64(ref.End), ref.Data); err != nil {
			return err
		}
	}
	return nil
}

func errStrayReference(e *Extent) error {
	return fault.New(fault.Damaged, "the journal has a staged record for %s, which stages none", e.Spec)
}

// stager returns the shard's machine, if that is a Stager.
func (e *Extent) stager() (stager shard.Stager, r shard.Replica) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.replica != nil {
		stager, _ = e.replica.Machine().(shard.Stager)
	}
	return stager, e.replica
}

func byShard(references []journal.Reference) map[uint64][]journal.Reference {
	shards := map[uint64][]journal.Reference{}
	for _, ref := range references {
		shards[ref.Shard] = append(shards[ref.Shard], ref)
	}
	return shards
}

// referencesOf returns those that a restart replays on top of a checkpoint, given its shard's in the stream.
func referencesOf(c journal.Checkpoint, stream []journal.Reference) (references []journal.Reference, err error) {
	err = journal.EachRecord(0, c.Tail, func(_ journal.Pos, r journal.Record) error {
		if r.Omitted > 0 { // Any later checkpoint covers it.
			references = append(references, journal.Reference{Shard: c.Shard, End: c.From, Data: r.Reference})
		}
		return nil
	})
	for _, ref := range stream {
		if ref.End > c.From {
			references = append(references, ref)
		}
	}
	return references, err
}

// replayer hands a Recovery whole records.
type replayer struct {
	Recovery
	loaded []byte // the data of the staged records since the last flush
}

func (p *replayer) replay(e *Extent, r journal.Record) error {
	if r.Omitted == 0 {
		return p.Replay(r)
	}
	stager, replica := e.stager()
	if stager == nil || replica.Status().Err != nil { // Attach has stopped a shard that is no Stager.
		return nil
	}
	if len(p.loaded) > 0 && len(p.loaded)+int(r.Span()) > loadedBytesMax {
		p.flush()
	}
	if p.loaded == nil {
		p.loaded = make([]byte, 0, loadedBytesMax)
	}
	start := len(p.loaded)
	loaded, err := stager.Load(append(p.loaded, r.Data...), r.Reference)
	if err == nil && len(loaded)-start != len(r.Data)+r.Omitted {
		err = fault.New(fault.Damaged, "the staged bytes of entry %d are not as many as the journal says", r.Index)
	}
	if err != nil {
		p.flush()
		p.Stop(e.Spec.ID, err)
		return nil
	}
	p.loaded, r.Data, r.Omitted, r.Reference = loaded, loaded[start:], 0, nil
	return p.Replay(r)
}

func (p *replayer) flush() {
	p.Flush()
	p.loaded = p.loaded[:0]
}
