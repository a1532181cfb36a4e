package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// recalledMax is how many IDs go to the partitions at a time.
const recalledMax = 4096

// TopicIDs returns what a topic remembers of each ID. With forget it then forgets them durably, apart
// from those that an open transaction holds; after an error some may have been forgotten.
// A topicID that is not empty must be the topic's.
func (b *topicOps) TopicIDs(ctx context.Context, topic, topicID string, ids []string, forget bool) ([]record.IDMemory, error) {
	right := acl.Read
	if forget {
		right = acl.Delete
	}
	if err := b.Authorize(ctx, right, acl.Topic(topic)); err != nil {
		return nil, err
	}
	known, err := b.TopicWithID(ctx, topic, topicID)
	if err != nil {
		return nil, err
	}
	v, err := b.FreshView(ctx) // An older one may lack a key, or the homes.
	if err != nil {
		return nil, err
	}
	t := v.Topics.Get(topic)
	if t == nil || t.ID != known.ID {
		return nil, node.ErrDeleted(topic)
	}
	if err := b.checkTopicIDs(t, ids); err != nil {
		return nil, err
	}
	memories := make([]record.IDMemory, len(ids))
	for from := 0; from < len(ids); from += recalledMax {
		to := min(from+recalledMax, len(ids))
		if err := b.recall(ctx, v, t, ids[from:to], memories[from:to], forget); err != nil {
			return nil, err
		}
	}
	return memories, nil
}

func (b *topicOps) checkTopicIDs(t *meta.Topic, ids []string) error {
	if t.Settings.DedupWindowMs == 0 {
		return fault.New(fault.InvalidRequest, "topic %q remembers no IDs, since it has no dedup.window.ms", t.Name)
	}
	if len(ids) > idset.IDsMax {
		return idset.TooManyIDs()
	}
	source := t.Settings.DedupSource()
	for i, id := range ids {
		switch {
		case id == "":
			return fault.New(fault.InvalidRequest, "the ID at index %d is empty", i)
		case len(source) > 1 && eventid.Split([]byte(id), len(source)) == nil:
			return fault.New(fault.InvalidRequest, `the ID at index %d needs %d parts, since dedup.id of topic %q is %s; write it as ["a","b"], with no spaces between them`,
				i, len(source), t.Name, source)
		}
	}
	return shard.Require(b.router.Rules(), shard.Rules2, "looking up a topic's IDs")
}

// idsByPartition returns, for each partition, the indexes of the IDs that it may remember.
func idsByPartition(t *meta.Topic, ids []string) [][]int {
	anywhere := len(t.Partitions) // Without homes an ID is where its record's key sent it.
	if t.Homes.Since != 0 {
		anywhere = int(t.Homes.Strays)
	}
	byPartition, all := make([][]int, max(anywhere, len(t.Homes.Shards))), make([]int, len(ids))
	for i, id := range ids {
		if all[i] = i; t.Homes.Since != 0 {
			home := t.Homes.Of([]byte(id))
			byPartition[home] = append(byPartition[home], i)
		}
	}
	for index := range anywhere {
		byPartition[index] = all
	}
	return byPartition
}

func (b *topicOps) recall(ctx context.Context, v *meta.View, t *meta.Topic, ids []string, memories []record.IDMemory, forget bool) error {
	config, parts := node.PartitionConfig(v, t), PartitionsOf(t)
	var mu sync.Mutex
	return fanout.Each(ctx, idsByPartition(t, ids), func(ctx context.Context, index int, kept []int) error {
		if len(kept) == 0 {
			return nil
		}
		p, some := parts[index], make([]string, len(kept))
		for i, at := range kept {
			some[i] = ids[at]
		}
		list := config.ListIDs(some)
		reply, err := partition.Recall.Call(ctx, b.router, p.Shard, &partition.RecallRequest{IDs: list})
		if err != nil {
			return b.node.Explain(p, err)
		}
		mu.Lock()
		for i, at := range kept {
			event, tombstone, m := reply.Memories[2*i], reply.Memories[2*i+1], &memories[at]
			m.Stored = b.earlier(m.Stored, reply.Now, event.Committed)
			m.TombstoneStored = b.earlier(m.TombstoneStored, reply.Now, tombstone.Committed)
			m.InTransaction = m.InTransaction || event.InTxn || tombstone.InTxn
		}
		mu.Unlock()
		req := &partition.ForgetRequest{IDs: list}
		for _, m := range reply.Memories {
			req.Committed = append(req.Committed, m.Committed)
		}
		if forget && slices.Max(req.Committed) != 0 {
			_, err = partition.ForgetIDs.Call(ctx, b.router, p.Shard, req)
		}
		return b.node.Explain(p, err)
	})
}

// earlier returns the earlier of a time and a commit time by a shard's clock. Either may be zero for none.
func (b *topicOps) earlier(known time.Time, now, committed shard.Time) time.Time {
	if committed == 0 {
		return known
	}
	if at := b.node.When(now, committed).Truncate(time.Millisecond).UTC(); known.IsZero() || at.Before(known) {
		return at
	}
	return known
}
