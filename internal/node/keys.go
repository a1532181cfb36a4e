package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/ref"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// keysRetireEvery is how often, while there are old fingerprint keys, shards are asked whether they still need them.
const keysRetireEvery = 10 * time.Minute

// RotateKey replaces the key that fingerprints new IDs, and returns the generations in
// use, newest first. An older key is kept, for lookups only, until its IDs have expired.
func (n *Node) RotateKey(ctx context.Context) ([]idstore.Generation, error) {
	if err := n.retireKeys(ctx); err != nil {
		return nil, err
	}
	v, err := Change(ctx, n, meta.RotateKey, new(idstore.NewKey(n.View().Keys[0].Generation+1)), false)
	if err != nil {
		return nil, err
	}
	var generations []idstore.Generation
	for _, key := range v.Keys {
		generations = append(generations, key.Generation)
	}
	return generations, n.AwaitConfigured(ctx, v, deduplicating(v)...)
}

func deduplicating(v *meta.View) []*meta.Topic {
	return slices.DeleteFunc(v.SortedTopics(), func(t *meta.Topic) bool { return t.Settings.DedupWindowMs <= 0 })
}

// retireKeysIfLeading retires keys from the node that leads the metadata.
func (n *Node) retireKeysIfLeading(ctx context.Context) error {
	if len(n.View().Keys) < 2 || n.driver.Leader(shard.MetaID).Node != n.NodeID() {
		return nil
	}
	return n.retireKeys(ctx)
}

// retireKeys drops the keys that no unexpired ID or lock was stored under. Each shard is told
// of the newest key before it is asked, so that it can take nothing under an older one afterwards.
func (n *Node) retireKeys(ctx context.Context) error {
	v, err := n.FreshView(ctx)
	if err != nil || len(v.Keys) < 2 {
		return err
	}
	oldest := v.Keys[0].Generation
	for _, t := range deduplicating(v) {
		if err := n.AwaitConfigured(ctx, v, t); err != nil {
			return err
		}
		partitions := make([]*partition.Description, len(t.Partitions))
		err := fanout.Each(ctx, t.Partitions, func(ctx context.Context, i int, id shard.ID) (err error) {
			partitions[i], err = partition.Describe.Call(ctx, n.router, id, &partition.DescribeRequest{})
			return n.Explain(ref.Partition{Topic: t.Name, Shard: id}, err)
		})
		if errors.Is(err, fault.UnknownTopic) {
			continue
		} else if err != nil {
			return err
		}
		for _, p := range partitions {
			oldest = idstore.Earlier(oldest, p.Stats.IDs.OldestKey)
		}
	}
	for _, s := range v.SortedIDSets() {
		err := fanout.Each(ctx, s.Shards, func(ctx context.Context, _ int, id shard.ID) error { return n.TickIDs(ctx, v, s, id) })
		shards, describeErr := n.DescribeIDSet(ctx, s)
		if err = errors.Join(err, describeErr); errors.Is(err, fault.UnknownIDSet) {
			continue
		} else if err != nil {
			return err
		}
		for _, stats := range shards {
			oldest = idstore.Earlier(oldest, stats.Store.OldestKey)
		}
	}
	if oldest <= v.Keys[len(v.Keys)-1].Generation {
		return nil
	}
	_, err = Change(ctx, n, meta.RetireKeys, &oldest, false)
	return err
}
