package broker

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// Cleaned says what Clean or Erase did to a partition, or in a dry run would do.
// Where replicas differ, it gives the highest figure.
type Cleaned struct {
	Partition int32
	Start     int64 // the log start afterwards
	// BytesFreed counts retention and compaction, and in a dry run only retention.
	BytesFreed int64
	// RecordsRemoved counts the records that compaction removed.
	RecordsRemoved int64
	// DirtyBytes is how much had not been compacted before.
	DirtyBytes int64
	// HeldBy says who kept retention from deleting more, or is empty.
	HeldBy string
	// Values is how many values of the erased key there were.
	Values int64
	// Tombstone is the offset of the tombstone that Erase wrote, or -1.
	Tombstone int64
}

// Clean runs retention and compaction on every replica of a topic. It returns once no file
// of any replica, the journal included, holds a record that they removed, or else fails and
// names what is in the way.
func (b *Broker) Clean(ctx context.Context, t *meta.Topic, dryRun bool) ([]Cleaned, error) {
	results, goals, err := b.beginCleaning(ctx, t, dryRun)
	if err != nil {
		return nil, err
	}
	if dryRun {
		return results, b.onReplicas(ctx, t, surveyReplicas, nil, goals, results)
	}
	for i := range goals {
		goals[i].Compact = goals[i].High
	}
	return results, b.onReplicas(ctx, t, cleanReplicas, nil, goals, results)
}

// Erase writes a tombstone for key in its own partition and in any other that has a value
// for it, then cleans as Clean does. The tombstones, which hold the key, stay for delete.retention.ms.
func (b *Broker) Erase(ctx context.Context, t *meta.Topic, key []byte, dryRun bool) ([]Cleaned, error) {
	for _, op := range []acl.Operation{acl.Delete, acl.Write} {
		if err := b.Authorize(ctx, op, acl.Topic(t.Name)); err != nil {
			return nil, err
		}
	}
	switch {
	case key == nil:
		return nil, fault.New(fault.InvalidRequest, "erasing needs a key")
	case !t.Settings.Compact:
		return nil, fault.New(fault.PolicyViolation, "topic %q is not compacted, so a tombstone would erase nothing; "+
			"add compact to its cleanup.policy, which keeps only the last value of every key, or truncate it", t.Name)
	}
	results, goals, err := b.beginCleaning(ctx, t, dryRun)
	if err == nil {
		err = b.onReplicas(ctx, t, surveyReplicas, &key, goals, results)
	}
	if err != nil || dryRun {
		return results, err
	}

	tombstone := record.Record{Key: key}
	home, _ := tombstone.Route(int32(len(t.Partitions)))
	err = forEach(ctx, PartitionsOf(t), func(ctx context.Context, i int, p Partition) error {
		if p.Index != home && results[i].Values == 0 {
			return nil
		}
		stored, err := b.Append(ctx, p, &partition.AppendRequest{Records: []record.Record{tombstone}})
		if err != nil {
			return fmt.Errorf("write the tombstone to %s: %w", p, err)
		}
		results[i].Tombstone = stored[0].Offset
		goals[i].High, goals[i].Compact = stored[0].Offset+1, stored[0].Offset+1
		return nil
	})
	if err != nil {
		return nil, err
	}
	return results, b.onReplicas(ctx, t, cleanReplicas, nil, goals, results)
}

// beginCleaning runs retention, and returns how far each replica must then have come.
func (b *Broker) beginCleaning(ctx context.Context, t *meta.Topic, dryRun bool) ([]Cleaned, []replicaGoal, error) {
	results, goals := make([]Cleaned, len(t.Partitions)), make([]replicaGoal, len(t.Partitions))
	err := forEach(ctx, PartitionsOf(t), func(ctx context.Context, i int, p Partition) error {
		trim, err := b.Trim(ctx, p, dryRun)
		if err != nil {
			return err
		}
		ends, err := b.Tell(ctx, p)
		if err != nil {
			return err
		}
		results[i] = Cleaned{Partition: p.Index, Start: max(trim.Start, ends.Start), BytesFreed: trim.Bytes, HeldBy: trim.HeldBy, Tombstone: -1}
		goals[i] = replicaGoal{Shard: p.Shard, Index: p.Index, Version: t.Version, Start: ends.Start, High: ends.High}
		return nil
	})
	return results, goals, err
}

// onReplicas sends each node the goals of the partitions that it has or is being given,
// and adds the replies to results.
func (b *Broker) onReplicas(ctx context.Context, t *meta.Topic, m *shard.Message[replicaRequest, replicaReply], key *[]byte, goals []replicaGoal, results []Cleaned) error {
	v, err := b.FreshView(ctx)
	if err != nil {
		return err
	}
	byNode := map[shard.NodeID][]replicaGoal{}
	for _, goal := range goals {
		if v.Shards[goal.Shard] == nil {
			return Partition{Topic: t.Name}.deleted()
		}
		for _, node := range holders(v, v.Shards[goal.Shard]) {
			byNode[node] = append(byNode[node], goal)
		}
	}
	nodes := slices.Sorted(maps.Keys(byNode))
	replies := make([]*replicaReply, len(nodes))
	err = forEach(ctx, nodes, func(ctx context.Context, i int, node shard.NodeID) (err error) {
		replies[i], err = callNode(ctx, b, node, m, &replicaRequest{Topic: t.Name, Goals: byNode[node], Key: key})
		return err
	})
	if err != nil {
		return err
	}
	freed := make([]int64, len(results))
	for _, reply := range replies {
		for _, got := range reply.Replicas {
			r := &results[got.Index]
			freed[got.Index] = max(freed[got.Index], got.BytesFreed)
			r.RecordsRemoved = max(r.RecordsRemoved, got.RecordsRemoved)
			r.DirtyBytes, r.Values = max(r.DirtyBytes, got.DirtyBytes), max(r.Values, got.Values)
		}
	}
	for i := range results {
		results[i].BytesFreed += freed[i]
	}
	return nil
}

// holders returns every node that has a copy of a shard, or is being given one.
func holders(v *meta.View, p *meta.Placement) []shard.NodeID {
	nodes := slices.Concat(p.Replicas, p.Target)
	for _, n := range v.Nodes {
		if n.ReadOnly {
			nodes = append(nodes, n.ID)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
