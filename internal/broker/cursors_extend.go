package broker

import (
	"context"
	"errors"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
)

// extendCursors gives each cursor that is in all of a topic's old partitions a position at the start
// of the added ones, so that retention waits for it there and its lag counts them. It checks no
// rights, and moves no position that exists.
func (b *topicOps) extendCursors(ctx context.Context, old, added []Partition) error {
	// The partitions exist already, so a caller that leaves must not stop this.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), node.Patience)
	defer cancel()
	return fanout.Each(ctx, b.View().Groups, func(ctx context.Context, _ int, id shard.ID) error {
		reply, err := group.List.Call(ctx, b.router, id, &group.ListRequest{Detail: true})
		if err != nil {
			return err
		}
		var cursors []Cursor
		for _, d := range reply.Groups {
			if isCursorInAll(&d, old) {
				for _, p := range added {
					cursors = append(cursors, Cursor{Name: d.Name, Partition: p})
				}
			}
		}
		return fanout.Each(ctx, cursors, func(ctx context.Context, _ int, c Cursor) error {
			_, err := group.Ack.Call(ctx, b.router, id, &group.AckRequest{Cursor: c})
			if errors.Is(err, fault.GroupNotEmpty) { // Kafka's consumers have taken it over.
				return nil
			}
			return err
		})
	})
}

func isCursorInAll(d *group.Description, partitions []Partition) bool {
	if len(d.Positions) < len(partitions) {
		return false
	}
	in := map[shard.ID]bool{}
	for _, p := range d.Positions {
		in[p.Partition.Shard] = p.Cursor
	}
	for _, p := range partitions {
		if !in[p.Shard] {
			return false
		}
	}
	return true
}
