package broker

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// PlanSeek returns the moves that would take a cursor to a position in some partitions, and changes nothing.
func (b *groupOps) PlanSeek(ctx context.Context, name string, partitions []Partition, to record.Position) ([]group.Move, error) {
	if err := b.Authorize(ctx, acl.Read, acl.Group(name)); err != nil {
		return nil, err
	}
	moves, began := make([]group.Move, len(partitions)), time.Now()
	err := fanout.Each(ctx, partitions, func(ctx context.Context, i int, p Partition) error {
		if err := b.Authorize(ctx, acl.Read, acl.Topic(p.Topic)); err != nil {
			return err
		}
		return b.whileLed(ctx, p, began, func(ctx context.Context) error {
			state, err := b.SeekCursor(ctx, Cursor{Name: name, Partition: p}, to, true)
			if err == nil {
				moves[i] = group.Move{Partition: p, From: -1, To: state.Offset}
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	// Not GroupOffsets, which may adjust the offsets that SeekTogether compares.
	now, err := askGroup(ctx, b, acl.Read, name, group.Fetch, &group.FetchRequest{Group: name, All: true})
	if err != nil {
		return nil, err
	}
	from := map[shard.ID]int64{}
	for _, p := range now.Positions {
		from[p.Partition.Shard] = p.Offset
	}
	for i := range moves {
		if at, ok := from[moves[i].Partition.Shard]; ok {
			moves[i].From = at
		}
	}
	return moves, nil
}

// SeekTogether makes all of a plan's moves durably, or none, and fences the cursor's readers.
func (b *groupOps) SeekTogether(ctx context.Context, req *group.SeekTogetherRequest) error {
	if len(req.Moves) == 0 {
		return fault.New(fault.InvalidRequest, "a seek needs at least one move")
	}
	seen := map[shard.ID]bool{}
	for _, move := range req.Moves {
		p := move.Partition
		if err := b.Authorize(ctx, acl.Read, acl.Topic(p.Topic)); err != nil {
			return err
		}
		if seen[p.Shard] {
			return fault.New(fault.InvalidRequest, "the seek has two moves in %s", p)
		}
		seen[p.Shard] = true
	}
	id, err := b.groupShard(ctx, acl.Read, req.Name)
	if err != nil {
		return err
	}
	// It is sent once: a second copy could be refused after the first had moved the cursor.
	_, err = group.SeekTogether.Call(ctx, b.driver, id, req)
	return b.node.Explain(req.Moves[0].Partition, err)
}
