package node

import (
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/ref"
	"github.com/oncelog/oncelog/internal/shard"
)

// LocalPartitions returns this node's replicas of partitions, with their machines.
func (n *Node) LocalPartitions() []LocalPartition {
	return slices.AppendSeq(make([]LocalPartition, 0, n.View().Shards.Len()), n.eachPartition)
}

// eachPartition is LocalPartitions without the list, for work that runs often and wants few of them.
func (n *Node) eachPartition(yield func(LocalPartition) bool) {
	for _, r := range n.driver.Replicas() {
		if machine, _ := r.Machine().(*partition.Partition); machine != nil {
			spec := r.Spec()
			if !yield(LocalPartition{ref.Partition{Topic: spec.Name, Index: spec.Index, Shard: spec.ID}, machine, r}) {
				return
			}
		}
	}
}

// LocalPartition is a partition's replica on this node.
type LocalPartition struct {
	ref.Partition
	Machine *partition.Partition
	Replica shard.Replica
}

// Replica returns this node's replica of a partition, leading or not. It fails with
// fault.NotLeader if there is none that is ready.
func (n *Node) Replica(p ref.Partition) (*partition.Partition, shard.Replica, error) {
	if r := n.driver.Replica(p.Shard); r != nil {
		if machine, _ := r.Machine().(*partition.Partition); machine != nil && machine.Config() != nil {
			return machine, r, nil
		}
		if err := r.Status().Err; err != nil && !n.Clustered() {
			return nil, nil, err
		}
	}
	if n.View().Removed(p.Shard) {
		return nil, nil, ErrDeleted(p.Topic)
	}
	return nil, nil, fault.New(fault.NotLeader, "node %d has no replica of %s that is ready", n.NodeID(), p)
}

// ErrDeleted says that a topic has been deleted.
func ErrDeleted(topic string) error {
	return fault.New(fault.UnknownTopic, "topic %q has been deleted", topic)
}

// Explain turns the errors of a removed shard into those of a deleted topic.
func (n *Node) Explain(p ref.Partition, err error) error {
	if err != nil && (errors.Is(err, fault.UnknownShard) || fault.Retriable(err)) && n.View().Removed(p.Shard) {
		return ErrDeleted(p.Topic)
	}
	return err
}
