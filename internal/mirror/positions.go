package mirror

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/shard"
)

// positions is one copying of the groups' positions.
type positions struct {
	*Runner
	origin *origin
	topics sourceTopics
	local  map[string]*meta.Topic
	// asOf and last are as in group.CopyRequest.
	asOf uint64
	last bool

	groups  []source.Group
	skipped []source.Skipped
}

// newPositions is for those of the topics that a mirror is copying.
func (r *Runner) newPositions(o *origin, m *meta.Mirror, topics sourceTopics, asOf uint64) *positions {
	v, c := r.node.View(), &positions{Runner: r, origin: o, local: map[string]*meta.Topic{}, asOf: asOf}
	c.topics = topics.only(func(t *source.Topic) bool {
		if local := v.Topics.Get(t.Name); local != nil && v.Copying(local) && local.Mirrored.Mirror == m.Ref() {
			c.local[t.Name] = local
		}
		return c.local[t.Name] != nil
	})
	return c
}

func (c *positions) read(ctx context.Context) (err error) {
	if c.groups, c.skipped, err = c.origin.Groups(ctx, c.topics); err != nil || len(c.groups) == 0 {
		return err
	}
	// Positions name their topics, and a name may have been used again meanwhile.
	after, err := c.origin.list(ctx)
	maps.DeleteFunc(c.local, func(name string, local *meta.Topic) bool {
		t := after.named(name)
		return t == nil || madeAnew(local, t)
	})
	return err
}

func (c *positions) partitionOf(at source.Position) (broker.Partition, bool) {
	t := c.local[at.Topic]
	if t == nil || at.Partition < 0 || int(at.Partition) >= len(t.Partitions) {
		return broker.Partition{}, false
	}
	return broker.Partition{Topic: t.Name, Index: at.Partition, Shard: t.Partitions[at.Partition]}, true
}

// store copies the positions that it can. An error says that some must wait for the next time.
func (c *positions) store(ctx context.Context) error {
	ends, failure := c.reserve(ctx)
	skipped := make([]source.Skipped, len(c.groups))
	err := fanout.Each(ctx, c.groups, func(ctx context.Context, i int, g source.Group) error {
		var offsets []group.Offset
		for _, at := range g.Positions {
			p, _ := c.partitionOf(at)
			if end, ok := ends[p.Shard]; ok { // A position past the source's end would skip the first records written here.
				offsets = append(offsets, group.Offset{Partition: p, Offset: min(at.Offset, end), LeaderEpoch: -1, Metadata: at.Metadata})
			}
		}
		own, err := c.storeGroup(ctx, &g, offsets)
		switch {
		case fault.Retriable(err) || ctx.Err() != nil:
			return err
		case err != nil:
			skipped[i] = source.Skipped{Kind: "group", Name: g.Name, Reason: sentence(err)}
		case len(own) > 0:
			skipped[i] = source.Skipped{Kind: "group", Name: g.Name, Reason: fmt.Sprintf("It is in use here, so it keeps its own positions in %.300s.", strings.Join(own, ", "))}
		}
		return nil
	})
	c.skipped = append(c.skipped, slices.DeleteFunc(skipped, func(s source.Skipped) bool { return s.Kind == "" })...)
	if err = cmp.Or(failure, err); err != nil {
		return fmt.Errorf("some groups' positions were not copied: %w", err)
	}
	return nil
}

// storeGroup returns the topics in which the group is in use here, and was left alone.
func (c *positions) storeGroup(ctx context.Context, g *source.Group, offsets []group.Offset) (own []string, err error) {
	req := &group.CopyRequest{Group: g.Name, Offsets: offsets, AsOf: c.asOf, Last: c.last}
	switch {
	case len(offsets) == 0:
		return nil, nil
	case g.Share:
		return c.broker.FollowQueue(ctx, req)
	}
	reply, err := group.CopyOffsets.Call(ctx, c.node.Router(), c.node.View().GroupShard(g.Name), req)
	if err != nil {
		return nil, err
	}
	return reply.Own, nil
}

// reserve tells each partition in which a group is ahead of the copy where the source ends. A forced promotion
// would otherwise put new records below that position. It returns the end that each knows, but for those that it could not tell.
func (c *positions) reserve(ctx context.Context) (ends map[shard.ID]int64, err error) {
	furthest := map[broker.Partition]int64{}
	for _, g := range c.groups {
		for _, at := range g.Positions {
			if p, ok := c.partitionOf(at); ok {
				furthest[p] = max(furthest[p], at.Offset)
			}
		}
	}
	partitions := slices.Collect(maps.Keys(furthest))
	known, errs := make([]int64, len(partitions)), make([]error, len(partitions))
	_ = fanout.Each(ctx, partitions, func(ctx context.Context, i int, p broker.Partition) error {
		progress, err := partition.TellCopy.Call(ctx, c.node.Router(), p.Shard, &shard.None{})
		if errs[i] = err; err == nil {
			known[i] = progress.SourceEnd
		}
		return nil
	})
	behind := map[string]bool{}
	for i, p := range partitions {
		behind[p.Topic] = behind[p.Topic] || errs[i] == nil && furthest[p] > known[i]
	}
	_ = c.origin.Offsets(ctx, c.topics.only(func(t *source.Topic) bool { return behind[t.Name] })) // Each partition has its own error.
	err = fanout.Each(ctx, partitions, func(ctx context.Context, i int, p broker.Partition) error {
		if errs[i] == nil && furthest[p] > known[i] {
			known[i], errs[i] = c.noteEnd(ctx, p, known[i])
		}
		return errs[i]
	})
	ends = map[shard.ID]int64{}
	for i, p := range partitions {
		if errs[i] == nil {
			ends[p.Shard] = known[i]
		}
	}
	return ends, err
}

// noteEnd tells a partition where the source ends, if that is past what it knows, and returns the later of the two.
func (c *positions) noteEnd(ctx context.Context, p broker.Partition, known int64) (end int64, err error) {
	t := c.topics.named(p.Topic)
	if t.Err != nil || int(p.Index) >= len(t.Partitions) {
		return 0, cmp.Or(t.Err, error(fault.New(fault.SourceUnavailable, "the source does not list %s", p)))
	}
	there := &t.Partitions[p.Index]
	if err = there.Err; err == nil && there.End > known {
		_, err = partition.NoteSourceEnd.Call(ctx, c.node.Router(), p.Shard, &there.End)
	}
	return max(known, there.End), err
}
