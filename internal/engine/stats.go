package engine

import (
	"github.com/oncelog/oncelog/internal/storage/journal"
)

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
