package partition

import (
	"context"

	"github.com/oncelog/oncelog/internal/shard"
)

// CopyChecker implements shard.CopyChecker.
func (p *Partition) CopyChecker(dir string, state []byte) (shard.PartCheck, error) {
	s, err := decodeSaved(state)
	if err != nil {
		return nil, err
	}
	checkSegment, err := p.log.CopyChecker(dir, s.Log)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, part shard.Part) error {
		if err := checkSegment(ctx, part); err != nil {
			return err
		}
		if err := s.Queues.CheckPart(p.env.FS, dir, part); err != nil {
			return err
		}
		return p.ids.CheckPart(ctx, dir, part)
	}, nil
}
