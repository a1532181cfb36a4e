package node

import (
	"context"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/machine/meta"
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

// SurveyReplicas adds to results what each replica of a topic has yet to compact, and how
// many values it has for key, unless that is nil.
func (n *Node) SurveyReplicas(ctx context.Context, t *meta.Topic, key *[]byte, goals []ReplicaGoal, results []Cleaned) error {
	return n.onReplicas(ctx, t, surveyReplicas, key, goals, results)
}

// CleanReplicas compacts each replica of a topic to its goal, wipes the old copies, and adds what it did to results.
func (n *Node) CleanReplicas(ctx context.Context, t *meta.Topic, goals []ReplicaGoal, results []Cleaned) error {
	return n.onReplicas(ctx, t, cleanReplicas, nil, goals, results)
}

// onReplicas sends each node the goals of the partitions that it has or is being given,
// and adds the replies to results.
func (n *Node) onReplicas(ctx context.Context, t *meta.Topic, m *shard.Message[replicaRequest, replicaReply], key *[]byte, goals []ReplicaGoal, results []Cleaned) error {
	v, err := n.FreshView(ctx)
	if err != nil {
		return err
	}
	byNode := map[shard.NodeID][]ReplicaGoal{}
	for _, goal := range goals {
		if v.Shards.Get(goal.Shard) == nil {
			return ErrDeleted(t.Name)
		}
		for _, node := range holders(v, v.Shards.Get(goal.Shard)) {
			byNode[node] = append(byNode[node], goal)
		}
	}
	nodes := slices.Sorted(maps.Keys(byNode))
	replies := make([]*replicaReply, len(nodes))
	err = fanout.Each(ctx, nodes, func(ctx context.Context, i int, node shard.NodeID) (err error) {
		replies[i], err = callNode(ctx, n, node, m, &replicaRequest{Topic: t.Name, Goals: byNode[node], Key: key})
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
