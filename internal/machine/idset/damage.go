package idset

import (
	"context"

	"github.com/oncelog/oncelog/internal/shard"
)

// CopyChecker implements shard.CopyChecker.
func (m *Machine) CopyChecker(dir string, _ []byte) (shard.PartCheck, error) {
	return func(ctx context.Context, part shard.Part) error { return m.store.CheckPart(ctx, dir, part) }, nil
}
