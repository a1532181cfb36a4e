package engine

import (
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// StagedReferences returns, in order, the references that a restart would replay for each
// shard, in a directory that no driver has open. In a damaged journal they end at the damage.
func StagedReferences(fsys vfs.FS, dataDir string) (map[shard.ID][][]byte, error) {
	report, damage := journal.Inspect(fsys, dataDir, nil)
	if report == nil {
		return nil, damage
	}
	found, stream := map[shard.ID][][]byte{}, byShard(report.References)
	for _, c := range report.Checkpoints {
		references, err := referencesOf(c, stream[c.Shard])
		if err != nil {
			return nil, err
		}
		for _, ref := range references {
			found[shard.ID(c.Shard)] = append(found[shard.ID(c.Shard)], ref.Data)
		}
	}
	return found, nil
}

// GiveUpStaged gives up a shard's commands from one of its StagedReferences on, since the later
// ones would be applied otherwise without it. Raft's entries stay, empty, and so do its votes.
func GiveUpStaged(fsys vfs.FS, dataDir string, id shard.ID, reference int) error {
	seen := 0
	return journal.Edit(fsys, dataDir, uint64(id), func(r journal.Record) (journal.Record, bool) {
		if r.Omitted > 0 {
			seen++
		}
		if seen <= reference {
			return r, true
		}
		if r.Kind == journal.KindRaftEntry {
			r.Data, r.Omitted, r.Reference = nil, 0, nil
		}
		return r, r.Kind != journal.KindCommand
	})
}
