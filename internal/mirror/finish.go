package mirror

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// watchFor is how long a promotion watches the source for writes.
	watchFor = 2 * time.Second
	// finishPatience is how long it waits without progress. Kafka ends a forgotten transaction within 70 seconds by default.
	finishPatience = 90 * time.Second
	finishPoll     = 100 * time.Millisecond
	// electionPatience is how long it asks again for the ends of a source that cannot give them.
	electionPatience = 15 * time.Second
	// namesShown bounds the names in a warning.
	namesShown = 10
)

// finishing is one promotion on its way.
type finishing struct {
	*Runner
	origin *origin
	mirror *meta.Mirror
	topics []*meta.Topic
	// reached has how far each partition's copy was last seen to have got.
	reached map[shard.ID]int64
}

// Finish implements broker.MirrorRunner.
func (r *Runner) Finish(ctx context.Context, m *meta.Mirror, topics []*meta.Topic, open func() error) (warnings []string, err error) {
	o, err := openOrigin(m)
	if err != nil {
		return nil, err
	}
	defer o.Close()
	f := &finishing{r, o, m, topics, map[shard.ID]int64{}}
	quiet, last, c, err := f.prepare(ctx)
	if err != nil {
		return nil, fmt.Errorf("nothing was promoted: %w", err)
	}
	if err := open(); err != nil {
		return nil, err
	}
	if after, err := f.readEnds(ctx); err == nil {
		last = after
	}
	return f.warnings(quiet, last, c), nil
}

// prepare returns the source's ends once the copy had caught up, and those that it has caught up with since.
func (f *finishing) prepare(ctx context.Context) (quiet, last sourceTopics, c *positions, err error) {
	if _, err = f.catchUp(ctx); err != nil {
		return nil, nil, nil, err
	}
	if quiet, err = f.ends(ctx); err != nil {
		return nil, nil, nil, err
	}
	if err = retry.Sleep(ctx, watchFor); err != nil {
		return nil, nil, nil, err
	}
	// The positions come before the last records, so that none is past them.
	if c, err = f.lastPositions(ctx, quiet); err != nil {
		return nil, nil, nil, err
	}
	if last, err = f.catchUp(ctx); err != nil {
		return nil, nil, nil, err
	}
	return quiet, last, c, c.store(ctx)
}

// ends returns the topics as the source has them now, with their offsets.
func (f *finishing) ends(ctx context.Context) (sourceTopics, error) {
	for began := time.Now(); ; {
		topics, err := f.readEnds(ctx)
		if fault.CodeOf(err) != fault.SourceUnavailable || time.Since(began) > electionPatience {
			return topics, err
		}
		if err := retry.Sleep(ctx, lookInterval); err != nil {
			return nil, err
		}
	}
}

func (f *finishing) readEnds(ctx context.Context) (sourceTopics, error) {
	listed, err := f.origin.list(ctx)
	if err != nil {
		return nil, err
	}
	topics := make(sourceTopics, len(f.topics))
	for i, local := range f.topics {
		t := listed.named(local.Name)
		switch {
		case t == nil:
			return nil, broker.CannotCatchUp(local.Name, missing)
		case madeAnew(local, t):
			return nil, broker.CannotCatchUp(local.Name, meta.MadeAnew)
		case t.Err != nil:
			return nil, t.Err
		case len(t.Partitions) != len(local.Partitions):
			return nil, fault.New(fault.Busy, "the partitions of topic %q have changed at the source; try again", t.Name)
		}
		topics[i] = *t
	}
	if err := f.origin.Offsets(ctx, topics); err != nil {
		return nil, err
	}
	for i, local := range f.topics {
		for k, id := range local.Partitions {
			if end := topics[i].Partitions[k].End; end < f.reached[id] { // Its leader may not have found that out yet.
				return nil, broker.CannotCatchUp(local.Name, truncated(int32(k), end, f.reached[id]).Error())
			}
		}
	}
	return topics, nil
}

// A goal is an offset that a partition's copy must reach.
type goal struct {
	broker.Partition
	there *source.Partition
	next  int64
	met   bool
}

// catchUp waits until the copy has all that the source has now, open transactions included, and returns those ends.
func (f *finishing) catchUp(ctx context.Context) (sourceTopics, error) {
	ends, err := f.ends(ctx)
	if err != nil {
		return nil, err
	}
	var goals []*goal
	for i, t := range f.topics {
		for _, p := range broker.PartitionsOf(t) {
			goals = append(goals, &goal{Partition: p, there: &ends[i].Partitions[p.Index]})
		}
	}
	for moved := time.Now(); ; {
		before := total(goals)
		_ = fanout.Each(ctx, goals, func(ctx context.Context, _ int, g *goal) error {
			if progress, err := partition.TellCopy.Call(ctx, f.node.Router(), g.Shard, &shard.None{}); err == nil {
				g.next, g.met = progress.Ends.Next, progress.Begun && progress.Ends.Next >= g.there.End
			}
			return nil
		})
		if total(goals) != before {
			moved = time.Now()
		}
		for _, g := range goals {
			f.reached[g.Shard] = g.next
		}
		if err := f.checkCopying(); err != nil {
			return nil, err
		}
		if goals = slices.DeleteFunc(goals, func(g *goal) bool { return g.met }); len(goals) == 0 {
			return ends, nil
		}
		if time.Since(moved) > finishPatience {
			return nil, f.stuck(ctx, goals[0])
		}
		if err := retry.Sleep(ctx, finishPoll); err != nil {
			return nil, err
		}
	}
}

func total(goals []*goal) (sum int64) {
	for _, g := range goals {
		sum += g.next
	}
	return sum
}

func (f *finishing) checkCopying() error {
	v := f.node.View()
	for _, was := range f.topics {
		switch t := v.Topics.Get(was.Name); {
		case t == nil || t.ID != was.ID || t.Mirrored == nil:
			return fault.New(fault.Busy, "topic %q has been deleted or promoted meanwhile; try again", was.Name)
		case !v.Copying(t):
			return broker.CannotCatchUp(t.Name, cmp.Or(t.Mirrored.Stopped, "its mirror has been paused or deleted"))
		}
	}
	return nil
}

// stuck says why a partition does not reach its goal.
func (f *finishing) stuck(ctx context.Context, g *goal) error {
	cause := fmt.Sprintf("partition %d has stayed at offset %d, and the source ends at %d", g.Index, g.next, g.there.End)
	if g.there.Stable < g.there.End && g.next >= g.there.Stable {
		cause = fmt.Sprintf("a transaction has stayed open in the source's partition %d, from offset %d", g.Index, g.next)
	}
	for _, report := range f.node.MirrorReports(ctx, f.mirror.Ref()) {
		cause = cmp.Or(report.Partitions[g.Shard].Error, cause)
	}
	return broker.CannotCatchUp(g.Topic, cause)
}

// lastPositions reads the positions once no transaction has any pending, or else those that are committed.
func (f *finishing) lastPositions(ctx context.Context, topics sourceTopics) (*positions, error) {
	// A higher index keeps a survey that began earlier from putting older positions over these.
	if err := node.Command(ctx, f.node, meta.AlterMirror, &meta.MirrorAlteration{Mirror: f.mirror.Ref()}); err != nil {
		return nil, err
	}
	for began := time.Now(); ; {
		c := f.newPositions(f.origin, f.mirror, slices.Clone(topics), f.node.View().Index)
		c.last = true
		if err := c.read(ctx); err != nil {
			return nil, err
		}
		// A group that has members is warned of, and might never be seen between two transactions.
		waiting := slices.ContainsFunc(c.groups, func(g source.Group) bool { return g.Pending && !g.Active })
		if !waiting || time.Since(began) > finishPatience {
			return c, nil
		}
		if err := retry.Sleep(ctx, lookInterval); err != nil {
			return nil, err
		}
	}
}

func (f *finishing) warnings(quiet, last sourceTopics, c *positions) (all []string) {
	var written, active, pending []string
	for i, t := range last {
		if !slices.EqualFunc(t.Partitions, quiet[i].Partitions, func(a, b source.Partition) bool { return a.End == b.End }) {
			written = append(written, t.Name)
		}
	}
	for _, g := range c.groups {
		if g.Active {
			active = append(active, g.Name)
		} else if g.Pending {
			pending = append(pending, g.Name)
		}
	}
	warn := func(names []string, format string) {
		if len(names) > namesShown {
			names = append(names[:namesShown], fmt.Sprintf("and %d more", len(names)-namesShown))
		}
		if len(names) > 0 {
			all = append(all, fmt.Sprintf(format, strings.Join(names, ", ")))
		}
	}
	warn(written, "the source is still being written to, and what it takes from now on is not copied: %s")
	warn(active, "these groups still have members at the source, and will read here again what they read there from now on: %s")
	warn(pending, "these groups have positions in an open transaction at the source, and got the ones from before it: %s")
	for _, s := range c.skipped[:min(len(c.skipped), notCopiedMax)] {
		if s.Kind == "group" {
			all = append(all, fmt.Sprintf("the positions of group %q were not copied. %s", s.Name, s.Reason))
		}
	}
	return all
}
