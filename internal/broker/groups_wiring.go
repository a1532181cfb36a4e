package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

func (b *Broker) newGroupMachine(env shard.Env) (shard.Machine, error) {
	s := b.cfg.Settings
	return group.New(env, group.Config{
		SessionMin:      max(settings.Millis(s.GroupMinSessionTimeoutMs), time.Millisecond),
		SessionMax:      settings.Millis(s.GroupMaxSessionTimeoutMs),
		InitialDelay:    min(settings.Millis(s.GroupInitialRebalanceDelayMs), time.Hour),
		MembersMax:      s.GroupMaxSize,
		OffsetRetention: b.offsetRetention,
		Partitions:      groupPartitions{b},
	}), nil
}

func (b *Broker) offsetRetention() time.Duration {
	return settings.Millis(max(b.settingsIn(b.View()).OffsetsRetentionMinutes, 0) * 60_000)
}

// groupPartitions is how group shards reach partitions.
type groupPartitions struct{ b *Broker }

func (g groupPartitions) Standing(name string, p group.Partition) group.Standing {
	v := g.b.View()
	t := v.Topics[p.Topic]
	switch {
	case v.Removed(p.Shard):
		return group.Deleted
	case t == nil || v.Shards[p.Shard] == nil: // This node has yet to hear of it.
		return group.Protecting
	case t.Settings.RetentionCursors == settings.CursorsIgnore:
		return group.Ignored
	case len(t.Settings.CursorNames) > 0 && !slices.Contains(t.Settings.CursorNames, name):
		return group.Ignored
	}
	return group.Protecting
}

func (g groupPartitions) Hold(ctx context.Context, id shard.ID) (group.Extent, error) {
	ends, err := partition.Hold.Call(ctx, g.b.router, id, &shard.None{})
	if err != nil {
		return group.Extent{}, asDeletedTopic(err)
	}
	return extentOf(*ends), nil
}

func (g groupPartitions) NextData(ctx context.Context, id shard.ID, offsets []int64) ([]int64, group.Extent, error) {
	reply, err := partition.NextData.Call(ctx, g.b.router, id, &partition.Offsets{Offsets: offsets})
	if err != nil {
		return nil, group.Extent{}, asDeletedTopic(err)
	}
	return reply.Offsets, extentOf(reply.Ends), nil
}

func extentOf(e partition.Ends) group.Extent {
	return group.Extent{DeletedEnd: e.Deleted, Start: e.Start, End: e.High}
}

// asDeletedTopic keeps a group shard's caller from taking a removed partition for a removed coordinator.
func asDeletedTopic(err error) error {
	if errors.Is(err, fault.UnknownShard) {
		return fault.New(fault.UnknownTopic, "the topic has been deleted")
	}
	return err
}

// cursorPositions tells a partition how far its slowest groups have read it, and those that its
// topic names. It fails unless every coordinator answers. Should this node's view of the names
// be stale, the partition finds one missing, and so deletes nothing.
func (b *Broker) cursorPositions(ctx context.Context, spec shard.Spec) ([]partition.Position, error) {
	v := b.View()
	if !v.Ready() {
		return nil, errNoCoordinators
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	req := &group.PositionsRequest{Partition: spec.ID}
	if t := v.Topics[spec.Name]; t != nil {
		req.Names = t.Settings.CursorNames
	}
	var positions []partition.Position
	for _, id := range v.Groups {
		reply, err := group.Positions.Call(ctx, b.router, id, req)
		if err != nil {
			return nil, err
		}
		for _, g := range reply.Groups {
			positions = append(positions, partition.Position{Name: g.Group, Offset: g.Offset})
		}
	}
	return positions, nil
}

// dropPositions forgets the positions in a deleted topic. Nothing depends on it:
// no one is shown them meanwhile, and each coordinator's expiry drops any that are left.
func (b *Broker) dropPositions(ctx context.Context, t *meta.Topic) {
	err := forEach(ctx, b.View().Groups, func(ctx context.Context, _ int, id shard.ID) error {
		_, err := group.DropPartitions.Call(ctx, b.router, id, &group.DropRequest{Partitions: t.Partitions})
		return err
	})
	if err != nil {
		b.log.Warn("the offsets of a deleted topic will be dropped later", "topic", t.Name, "error", err)
	}
}

// GroupStats sums the numbers of the group shards that this node leads. It checks no rights.
func (b *Broker) GroupStats() (sum group.Stats) {
	for _, id := range b.View().Groups {
		r := b.driver.Replica(id)
		if r == nil {
			continue
		}
		if machine, _ := r.Machine().(*group.Machine); machine != nil {
			s := machine.Stats()
			sum.Commits, sum.Acks, sum.Rebalances = sum.Commits+s.Commits, sum.Acks+s.Acks, sum.Rebalances+s.Rebalances
			if r.Status().Leading {
				sum.Groups, sum.Positions = sum.Groups+s.Groups, sum.Positions+s.Positions
				sum.Holes, sum.Members = sum.Holes+s.Holes, sum.Members+s.Members
			}
		}
	}
	return sum
}
