package broker

import (
	"context"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/shard"
)

// Unread is what lies in the partitions of a reader's topics where it has no position.
type Unread struct {
	Partitions int
	Records    int64
	// Unknown is how many of the partitions could not say.
	Unknown int
}

func (u *Unread) add(lag *Lag, sign int) {
	if u.Partitions += sign; lag.Err != nil {
		u.Unknown += sign
	} else {
		u.Records += int64(sign) * lag.Records
	}
}

// TopicsOf returns the topics that a group has a position in or is assigned. A topic's value says whether
// the group is meant to read all of it. That is not so of a cursor, which is opened partition by partition.
func TopicsOf(d *group.Description) map[string]bool {
	topics := map[string]bool{}
	for _, p := range d.Positions {
		topics[p.Partition.Topic] = topics[p.Partition.Topic] || !p.Cursor
	}
	for i := range d.Members {
		for topic := range d.Assigned(&d.Members[i]) {
			topics[topic] = true
		}
	}
	return topics
}

// WithUnread returns a group with a position of -1 added in each partition of its topics where it has none.
func (b *groupOps) WithUnread(d group.Description) *group.Description {
	has := map[shard.ID]bool{}
	for _, p := range d.Positions {
		has[p.Partition.Shard] = true
	}
	missing := slices.DeleteFunc(b.beforeAll(TopicsOf(&d)), func(p group.Position) bool { return has[p.Partition.Shard] })
	d.Positions = slices.Concat(d.Positions, missing)
	return &d
}

// beforeAll returns a position of -1 in every partition of some topics.
func (b *groupOps) beforeAll(topics map[string]bool) (positions []group.Position) {
	v := b.View()
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		if t := v.Topics.Get(name); t != nil {
			for _, p := range PartitionsOf(t) {
				positions = append(positions, group.Position{Partition: p, Offset: -1})
			}
		}
	}
	return positions
}

// LagsAndUnread is Lags, and what each group has not begun to read of the topics that it is meant to read whole:
// of all of them, or only of one. It counts a partition once, however many groups lack it.
func (b *groupOps) LagsAndUnread(ctx context.Context, groups []group.Description, only string) ([][]Lag, []Unread) {
	wanted, all := make([]map[string]bool, len(groups)), map[string]bool{}
	for i := range groups {
		wanted[i] = TopicsOf(&groups[i])
		maps.DeleteFunc(wanted[i], func(topic string, whole bool) bool { return !whole || only != "" && topic != only })
		maps.Copy(all, wanted[i])
	}
	lags := b.Lags(ctx, append(slices.Clip(groups), group.Description{Positions: b.beforeAll(all)}))
	byTopic, byShard := map[string]Unread{}, map[shard.ID]*Lag{}
	for _, lag := range lags[len(groups)] {
		sum := byTopic[lag.Partition.Topic]
		sum.add(&lag, 1)
		byTopic[lag.Partition.Topic], byShard[lag.Partition.Shard] = sum, &lag
	}
	unread := make([]Unread, len(groups))
	for i := range groups {
		u := &unread[i]
		for topic := range wanted[i] {
			sum := byTopic[topic]
			u.Partitions, u.Records, u.Unknown = u.Partitions+sum.Partitions, u.Records+sum.Records, u.Unknown+sum.Unknown
		}
		for _, p := range groups[i].Positions {
			if lag := byShard[p.Partition.Shard]; lag != nil && wanted[i][p.Partition.Topic] {
				u.add(lag, -1)
			}
		}
	}
	return lags[:len(groups)], unread
}
