package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

// ErrNoMajority refuses what needs the metadata before a majority has been heard from.
var ErrNoMajority = fault.New(fault.NoLeader, "this node is waiting for a majority of the cluster")

// Leads reports whether this node leads a shard.
func (n *Node) Leads(id shard.ID) bool {
	r := n.driver.Replica(id)
	return r != nil && r.Status().Leading
}

func (n *Node) newGroupMachine(env shard.Env) (shard.Machine, error) {
	s := n.cfg.Settings
	return group.New(env, group.Config{
		SessionMin:      max(settings.Millis(s.GroupMinSessionTimeoutMs), time.Millisecond),
		SessionMax:      settings.Millis(s.GroupMaxSessionTimeoutMs),
		InitialDelay:    min(settings.Millis(s.GroupInitialRebalanceDelayMs), time.Hour),
		MembersMax:      s.GroupMaxSize,
		ConsumersMax:    s.GroupConsumerMaxSize,
		SharersMax:      s.ShareMaxSize,
		Metadata:        n.groupMetadata,
		OffsetRetention: n.offsetRetention,
		Partitions:      groupPartitions{n},
	}), nil
}

func (n *Node) offsetRetention() time.Duration {
	return settings.Millis(max(n.SettingsIn(n.View()).OffsetsRetentionMinutes, 0) * 60_000)
}

// groupPartitions is how group shards reach partitions.
type groupPartitions struct{ *Node }

// Standing says whether retention in a partition waits for a group.
func (n *Node) Standing(name string, p group.Partition) group.Standing {
	v := n.View()
	t := v.Topics.Get(p.Topic)
	switch {
	case v.Removed(p.Shard):
		return group.Deleted
	case t == nil || v.Shards.Get(p.Shard) == nil: // This node has yet to hear of it.
		return group.Protecting
	case t.Settings.RetentionCursors == settings.CursorsIgnore:
		return group.Ignored
	case len(t.Settings.CursorNames) > 0 && !slices.Contains(t.Settings.CursorNames, name):
		return group.Ignored
	}
	return group.Protecting
}

func (g groupPartitions) Hold(ctx context.Context, id shard.ID) (group.Extent, error) {
	ends, err := partition.Hold.Call(ctx, g.router, id, &shard.None{})
	if err != nil {
		return group.Extent{}, asDeletedTopic(err)
	}
	return ExtentOf(*ends), nil
}

func (g groupPartitions) NextData(ctx context.Context, id shard.ID, offsets []int64) ([]int64, group.Extent, error) {
	reply, err := partition.NextData.Call(ctx, g.router, id, &partition.Offsets{Offsets: offsets})
	if err != nil {
		return nil, group.Extent{}, asDeletedTopic(err)
	}
	return reply.Offsets, ExtentOf(reply.Ends), nil
}

// ExtentOf returns a partition's ends as group shards take them.
func ExtentOf(e partition.Ends) group.Extent {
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
// topic names, and which queues it has. It fails unless every coordinator answers. Should this node's view of the names
// be stale, the partition finds one missing, and so deletes nothing.
func (n *Node) cursorPositions(ctx context.Context, spec shard.Spec) ([]partition.Position, error) {
	v := n.View()
	if !v.Ready() {
		return nil, ErrNoMajority
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	req := &group.PositionsRequest{Partition: spec.ID}
	if t := v.Topics.Get(spec.Name); t != nil {
		req.Names, req.Earlier = t.Settings.CursorNames, t.Earlier(spec.Index)
		req.First = t.Partitions[0]
	}
	// The partition may not have been given this setting yet, and a quota must not act on it.
	if slices.Contains(req.Names, meta.LostCursors) {
		return nil, fault.New(fault.PolicyViolation, "a recovery lost cursors that may not have read topic %q; make them again, and then unset retention.cursors.names", spec.Name)
	}
	var positions []partition.Position
	for _, id := range v.Groups {
		reply, err := group.Positions.Call(ctx, n.router, id, req)
		if err != nil {
			return nil, err
		}
		for _, g := range reply.Groups {
			positions = append(positions, partition.Position{Name: g.Group, Offset: g.Offset})
		}
		for _, q := range reply.Queues {
			positions = append(positions, partition.Position{Name: q.Group, Queue: q.Topic.Incarnation})
		}
	}
	return positions, nil
}

// DropPositions forgets the positions in deleted topics' partitions. Nothing depends on it:
// no one is shown them meanwhile, and each coordinator's expiry drops any that are left.
func (n *Node) DropPositions(ctx context.Context, partitions []shard.ID) {
	err := fanout.Each(ctx, n.View().Groups, func(ctx context.Context, _ int, id shard.ID) error {
		_, err := group.DropPartitions.Call(ctx, n.router, id, &group.DropRequest{Partitions: partitions})
		return err
	})
	if err != nil {
		n.log.Warn("the offsets of deleted topics will be dropped later", "partitions", len(partitions), "error", err)
	}
}

// GroupStats sums the numbers of the group shards that this node leads.
func (n *Node) GroupStats() (sum group.Stats) {
	for _, id := range n.View().Groups {
		r := n.driver.Replica(id)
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
