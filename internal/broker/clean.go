package broker

import (
	"context"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Cleaned says what Clean or Erase did to a partition.
type Cleaned = node.Cleaned

// Clean runs retention and compaction on every replica of a topic. It returns once no file
// of any replica, the journal included, holds a record that they removed, or else fails and
// names what is in the way.
func (b *partitionOps) Clean(ctx context.Context, t *meta.Topic, dryRun bool) ([]Cleaned, error) {
	results, goals, err := b.beginCleaning(ctx, t, dryRun)
	if err != nil {
		return nil, err
	}
	if dryRun {
		return results, b.node.SurveyReplicas(ctx, t, nil, goals, results)
	}
	for i := range goals {
		goals[i].Compact = goals[i].High
	}
	return results, b.node.CleanReplicas(ctx, t, goals, results)
}

// Erase writes a tombstone for key in its own partition and in any other that has a value
// for it, then cleans as Clean does. The tombstones, which hold the key, stay for delete.retention.ms.
func (b *partitionOps) Erase(ctx context.Context, t *meta.Topic, key []byte, dryRun bool) ([]Cleaned, error) {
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
		err = b.node.SurveyReplicas(ctx, t, &key, goals, results)
	}
	if err != nil || dryRun {
		return results, err
	}

	tombstone := record.Record{Key: key}
	home, _ := tombstone.Route(int32(len(t.Partitions)))
	err = fanout.Each(ctx, PartitionsOf(t), func(ctx context.Context, i int, p Partition) error {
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
	return results, b.node.CleanReplicas(ctx, t, goals, results)
}

// beginCleaning runs retention, and returns how far each replica must then have come.
func (b *partitionOps) beginCleaning(ctx context.Context, t *meta.Topic, dryRun bool) ([]Cleaned, []node.ReplicaGoal, error) {
	results, goals := make([]Cleaned, len(t.Partitions)), make([]node.ReplicaGoal, len(t.Partitions))
	err := fanout.Each(ctx, PartitionsOf(t), func(ctx context.Context, i int, p Partition) error {
		trim, err := b.Trim(ctx, p, dryRun)
		if err != nil {
			return err
		}
		ends, err := b.Tell(ctx, p)
		if err != nil {
			return err
		}
		results[i] = Cleaned{Partition: p.Index, Start: max(trim.Start, ends.Start), BytesFreed: trim.Bytes, HeldBy: trim.HeldBy, Tombstone: -1}
		goals[i] = node.ReplicaGoal{Shard: p.Shard, Index: p.Index, Version: t.Version, Start: ends.Start, High: ends.High}
		return nil
	})
	return results, goals, err
}
