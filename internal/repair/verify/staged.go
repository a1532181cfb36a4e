package verify

import (
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

// checkStaged checks the batches in a partition's files that the journal refers to. state is the
// partition's as repaired so far, or nil. It returns the same, with what this check has changed.
func (c *check) checkStaged(s engine.Saved, state []byte) ([]byte, error) {
	references := c.staged[s.Spec.ID]
	if len(references) == 0 {
		return state, nil
	}
	if state != nil {
		s.State = state
	}
	damaged, repaired, err := partition.VerifyStaged(&c.Inspector, s.Spec.Path(c.Root), s.State, references)
	if err != nil || damaged < 0 || !c.Repair {
		return state, err
	}
	if c.givenUp == nil {
		c.givenUp = map[shard.ID]int{}
	}
	c.givenUp[s.Spec.ID] = damaged
	return repaired, nil
}

// giveUpStaged takes out of the journal what checkStaged has found to be lost.
func (c *check) giveUpStaged() error {
	for _, id := range slices.Sorted(maps.Keys(c.givenUp)) {
		if err := engine.GiveUpStaged(c.FS, c.Root, id, c.givenUp[id]); err != nil {
			return err
		}
	}
	return nil
}
